use muster_model::FileId;
use muster_protocol::wire;
use serde_json::json;
use tar::EntryType::{self, Fifo, Link, Regular, Symlink};

use crate::{agent::Agent, cluster::*};

/// Entries are a kind, a path and a link's target. The names are written raw, as the library refuses bad ones.
fn archive(entries: &[(EntryType, &str, &str)]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for &(kind, path, target) in entries {
        let content = if kind == Regular { &[7; 2000][..] } else { &[] };
        let mut header = tar::Header::new_gnu();
        header.set_entry_type(kind);
        header.set_size(content.len() as u64);
        header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
        header.as_old_mut().linkname[..target.len()].copy_from_slice(target.as_bytes());
        header.set_cksum();
        archive.append(&header, content).unwrap();
    }
    archive.into_inner().unwrap()
}

#[tokio::test]
async fn a_table_gives_each_task_its_row() {
    let cluster = Cluster::start().await;
    let table = succeeds(cluster.request("POST /v1/tables?name=runs.csv").body("n,text\n007,\"a,b\"\n2,c\n")).await;
    assert_eq!((&table["rows"], &table["columns"]), (&json!(2), &json!(["n", "text"])));
    cluster.submit(json!({"command": "echo {{n}}", "each": {"table": table["id"]}})).await;

    let cluster = cluster.restart().await;
    let params = column(&cluster.ok("GET /v1/jobs/1/tasks").await, "params");
    assert_eq!(params, json!([{"n": "007", "text": "a,b"}, {"n": "2", "text": "c"}]));
    assert_eq!(cluster.ok("GET /v1/jobs/1/tasks/1").await["params"], params[1]);
    let order = Agent::join(&cluster, "n1").await.order().await;
    assert_eq!(order.params, Ok(vec![("n".into(), "007".into()), ("text".into(), "a,b".into())]));
}

#[tokio::test]
async fn a_bad_table_is_refused_with_its_line_and_leaves_nothing() {
    let cluster = Cluster::start().await;
    let body = format!("a,b\n1,2\n1,2,3\n{}", "1,2\n".repeat(5 << 20));
    is_refused(cluster.request("POST /v1/tables?name=runs.csv").body(body), 400, "runs.csv:3").await;
    assert_eq!((cluster.files_in("tables"), cluster.files_in("incoming")), (0, 0));
}

#[tokio::test]
async fn an_upload_reaches_nodes_and_nobody_else() {
    let cluster = Cluster::start().await;
    let sent = archive(&[(Regular, "./a/b", ""), (Symlink, "python", "/usr/bin/python3"), (Link, "c", "a/b")]);
    let upload = succeeds(cluster.request("POST /v1/uploads").body(sent.clone())).await;
    assert_eq!(upload, json!({"id": hex::encode(muster_trust::sha256(&sent)), "bytes": sent.len()}));

    let route = format!("GET {}", wire::upload_path(&serde_json::from_value::<FileId>(upload["id"].clone()).unwrap()));
    let agent = Agent::join(&cluster, "n1").await;
    assert_eq!(cluster.request_as(&agent.credential, &route).send().await.unwrap().bytes().await.unwrap(), sent);
    is_refused(cluster.request_as(&cluster.join_token(), &route), 401, "credential").await;
    is_refused(cluster.request_as(&agent.credential, "GET /agent/v1/uploads/..%2Fca.key"), 400, "bad id").await;
}

#[tokio::test]
async fn a_bad_upload_is_refused_and_leaves_nothing() {
    let cluster = Cluster::start().await;
    for (bytes, status, words) in [
        (archive(&[(Regular, "a/../../b", "")]), 400, "outside"),
        (archive(&[(Regular, "/b", "")]), 400, "outside"),
        (archive(&[(Symlink, "up", ".."), (Regular, "./up/b", "")]), 400, "outside"),
        (archive(&[(Link, "b", "../b")]), 400, "outside"),
        (archive(&[(Fifo, "b", "")]), 400, "not a file"),
        (archive(&[(Regular, "b", "")])[..1024].to_vec(), 400, "cut short"),
        (vec![b'\n'; 4096], 400, "tar archive"),
        (Vec::new(), 400, "empty"),
        (vec![0; 20 << 20], 413, "1 MiB"),
    ] {
        is_refused(cluster.request("POST /v1/uploads").body(bytes), status, words).await;
    }
    let unannounced = futures_util::stream::iter((0..300).map(|_| std::io::Result::Ok(vec![0; 64 << 10])));
    is_refused(cluster.request("POST /v1/uploads").body(reqwest::Body::wrap_stream(unannounced)), 413, "1 MiB").await;
    assert_eq!((cluster.files_in("uploads"), cluster.files_in("incoming")), (0, 0));
}

#[tokio::test]
async fn a_file_goes_with_its_last_job_unless_it_was_just_sent_again() {
    let cluster = Cluster::start().await;
    let send = async || succeeds(cluster.request("POST /v1/tables").body("a\n")).await["id"].take();
    let delete = async |job: u32| {
        cluster.ok(&format!("POST /v1/jobs/{job}/cancel")).await;
        cluster.ok(&format!("DELETE /v1/jobs/{job}")).await;
    };
    let upload = succeeds(cluster.request("POST /v1/uploads").body(archive(&[(Regular, "a", "")]))).await;
    let job = json!({"command": "true", "each": {"table": send().await}, "upload": {"archive": upload["id"]}});
    cluster.submit(job).await;

    let job = json!({"command": "true", "each": {"table": send().await}});
    delete(1).await;
    eventually(async || (cluster.files_in("uploads") == 0).then_some(())).await;
    cluster.submit(job).await;
    delete(2).await;
    eventually(async || (cluster.files_in("tables") == 0).then_some(())).await;
}
