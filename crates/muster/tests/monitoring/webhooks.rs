//! `notify`, against a receiver on loopback.

use std::{
    fs,
    sync::{Arc, Mutex},
};

use muster_testkit::{Cluster, Launch, Value, json, wait_for, wait_for_some};

use crate::{
    MUSTER, get,
    http::{Request, Response, Server},
    json_of,
};

const SECRET: &str = "T0P-SECRET";

struct Receiver {
    server: Server,
    calls: Arc<Mutex<Vec<Request>>>,
}

impl Receiver {
    /// `answer` is told how many calls came before.
    fn start(answer: impl Fn(usize) -> Option<Response> + Send + Sync + 'static) -> Self {
        let calls = Arc::<Mutex<Vec<Request>>>::default();
        let seen = calls.clone();
        let server = Server::start(move |request| {
            let mut calls = seen.lock().unwrap();
            let before = calls.len();
            calls.push(request);
            drop(calls);
            answer(before)
        });
        Self { server, calls }
    }

    fn willing() -> Self {
        Self::start(|_| Some(Response::new(200, "ok")))
    }

    fn url(&self) -> String {
        format!("{}/hooks/{SECRET}", self.server.url())
    }

    fn bodies(&self) -> Vec<Value> {
        self.calls.lock().unwrap().iter().map(|call| json_of(&String::from_utf8_lossy(&call.body))).collect()
    }

    #[track_caller]
    fn wait_for(&self, count: usize) -> Vec<Value> {
        wait_for_some(&format!("{count} calls"), || Some(self.bodies()).filter(|bodies| bodies.len() >= count))
    }
}

fn wait_until_done(cluster: &Cluster, result: &str, count: u32) {
    let line = format!("muster_notifications_total{{result=\"{result}\"}} {count}\n");
    wait_for(&line, || {
        let metrics = get(cluster, "/metrics");
        metrics.contains(&line) && metrics.contains("muster_notifications_waiting 0\n")
    });
}

fn assert_secret_kept(cluster: &Cluster) {
    let read = ["/v1/jobs", "/v1/jobs/1", "/v1/jobs/1/why", "/v1/events", "/metrics"].map(|path| get(cluster, path));
    for text in read.into_iter().chain([cluster.server().log()]) {
        assert!(!text.contains(SECRET), "{text}");
    }
}

#[test]
fn a_job_tells_of_its_hold_and_its_end_and_its_name_stays_text() {
    let (cluster, receiver) = (Cluster::start(MUSTER, &[]), Receiver::willing());
    let name = "<!channel> & \"<http://a|b>\"";
    let job = cluster.submit_script(&["--notify", &receiver.url(), "--name", name, "--array", "1-2"], "true");
    cluster.muster(&["job", "hold", &job]).success();
    let held = receiver.wait_for(1).remove(0);
    assert_eq!([&held["event"], &held["job"]["state"]], ["job_held", "held"]);

    cluster.muster(&["job", "resume", &job]).success();
    cluster.agent("a", &[]);
    let ended = receiver.wait_for(2).remove(1);
    assert_eq!(cluster.job(&job)["state"], "succeeded");
    assert_eq!([&ended["event"], &ended["job"]["name"]], ["job_succeeded", name]);
    assert_eq!(ended["job"]["tasks"]["succeeded"], 2);
    assert_eq!(ended["text"], "&lt;!channel&gt; &amp; \"&lt;http://a|b&gt;\" (admin): job 1 succeeded, with 2 tasks");
    assert_ne!(ended["id"], held["id"]);
    let call = receiver.calls.lock().unwrap()[1].clone();
    assert_eq!((call.method.as_str(), call.target.as_str()), ("POST", "/hooks/T0P-SECRET"));
    assert_eq!(call.header("content-type"), Some("application/json"));
    assert_eq!(call.header("idempotency-key"), ended["id"].as_str());

    wait_until_done(&cluster, "delivered", 2);
    assert_eq!(cluster.job(&job)["spec"]["notify"], "(hidden)");
    assert_secret_kept(&cluster);
}

#[test]
fn a_call_is_repeated_unchanged_through_refusals_and_a_crash_and_not_once_it_is_taken() {
    let cluster = Cluster::start(MUSTER, &[]);
    let is_up = Arc::new(Mutex::new(false));
    let switch = is_up.clone();
    let receiver = Receiver::start(move |before| match (*is_up.lock().unwrap(), before) {
        (true, _) => Some(Response::new(204, "")),
        (false, 0) => None,
        (false, _) => Some(Response::new(503, "").header("retry-after", 600)),
    });
    let job = cluster.submit_script(&["--notify", &receiver.url()], "true");
    cluster.muster(&["job", "cancel", &job]).success();
    receiver.wait_for(2);
    assert_secret_kept(&cluster);
    cluster.muster(&["job", "delete", &job]).success();

    cluster.server().kill();
    *switch.lock().unwrap() = true;
    cluster.restart_server();
    wait_until_done(&cluster, "delivered", 1);
    let bodies = receiver.bodies();
    assert_eq!(bodies, vec![bodies[0].clone(); 3]);
    assert_eq!(bodies[0]["event"], "job_canceled");

    cluster.restart_server();
    cluster.muster(&["job", "cancel", &cluster.submit_script(&["--notify", &receiver.url()], "true")]).success();
    wait_until_done(&cluster, "delivered", 1);
    assert_eq!(receiver.bodies()[3..].iter().map(|body| &body["job"]["id"]).collect::<Vec<_>>(), [2]);
}

#[test]
fn a_receiver_that_hangs_holds_up_no_job_and_no_other_host() {
    let cluster = Cluster::start(MUSTER, &[]);
    cluster.agent("a", &[]);
    let held = Arc::new(Mutex::new(()));
    let (latch, _hanging) = (held.clone(), held.lock().unwrap());
    let (hung, other) = (Receiver::start(move |_| latch.lock().ok().and(None)), Receiver::willing());
    for _ in 0..6 {
        cluster.wait(&cluster.submit_script(&["--notify", &hung.url()], "true")).success();
    }
    hung.wait_for(4);

    let url = other.url().replace("127.0.0.1", "localhost");
    cluster.wait(&cluster.submit_script(&["--notify", &url], "true")).success();
    assert_eq!(other.wait_for(1)[0]["job"]["id"], 7);
}

#[test]
fn a_redirect_is_not_followed_and_giving_up_is_an_event() {
    let (cluster, elsewhere) = (Cluster::start(MUSTER, &[]), Receiver::willing());
    let location = elsewhere.url();
    let receiver = Receiver::start(move |_| Some(Response::new(307, SECRET).header("location", &location)));
    let job = cluster.submit_script(&["--notify", &receiver.url()], "true");
    cluster.muster(&["job", "cancel", &job]).success();

    wait_until_done(&cluster, "given_up", 1);
    let events = cluster.json(&["events", "--job", &job]);
    let last = events.as_array().unwrap().last().unwrap();
    assert_eq!(last["kind"], "notify_failed");
    assert!(last["message"].as_str().unwrap().contains("it answered 307"), "{last}");
    assert_eq!((receiver.bodies().len(), elsewhere.bodies().len()), (1, 0));
    assert_secret_kept(&cluster);
}

#[test]
fn the_servers_webhook_hears_of_quarantined_nodes_and_of_jobs_that_need_a_person() {
    let (cluster, receiver) = (Cluster::new(MUSTER), Receiver::willing());
    cluster.start_server(Launch::flags(&[]).env("MUSTER_NOTIFY", &receiver.url()));
    let ready = cluster.write("READY", "");
    let pool = json!({"name": "lab", "checks": [{"name": "data", "run": format!("test -e {ready}"), "every": "1s"}]});
    cluster.apply_pool(pool).success();
    for name in ["a", "b", "c"] {
        cluster.agent(name, &["--pool", "lab"]);
    }
    let by_hand = cluster.submit_script(&["--pool", "none"], "true");
    cluster.muster(&["job", "hold", &by_hand]).success();
    cluster.muster(&["job", "cancel", &by_hand]).success();
    cluster.wait(&cluster.submit_script(&["--array", "1-1000"], "exit 9")).exits_with(3);
    let held = || receiver.bodies().into_iter().filter(|body| body["job"].is_object()).collect::<Vec<_>>();
    wait_for("the hold", || !held().is_empty());

    fs::remove_file(ready).unwrap();
    wait_for("all three nodes", || {
        let told = receiver.bodies().into_iter().filter(|it| it["event"] == "node_quarantined" && it["pool"] == "lab");
        let names: Vec<_> = told.flat_map(|body| body["nodes"].as_array().unwrap().clone()).collect();
        ["a", "b", "c"].iter().all(|name| names.contains(&json!(name)))
    });
    assert!(held().iter().all(|body| body["job"]["id"] == 2 && body["event"] == "job_held"), "{:?}", held());
    assert_secret_kept(&cluster);
}

/// The receiver is the server itself, which has no such route.
#[test]
fn https_is_checked_against_the_systems_authorities() {
    let (cluster, stranger) = (Cluster::start(MUSTER, &[]), Cluster::start(MUSTER, &[]));
    cluster.server().kill();
    let authorities = cluster.server().data_dir().join("ca.pem");
    cluster.start_server(Launch::flags(&[]).env("SSL_CERT_FILE", &authorities.to_string_lossy()));
    for receiver in [&cluster, &stranger] {
        let job = cluster.submit_script(&["--notify", &format!("{}/{SECRET}", receiver.url())], "true");
        cluster.muster(&["job", "cancel", &job]).success();
    }

    for line in ["job 1 (canceled): it answered 404", "job 2 (canceled) for now: invalid peer certificate"] {
        wait_for(line, || cluster.server().log().contains(line));
    }
    assert_secret_kept(&cluster);
}

#[test]
fn a_bad_url_is_refused_and_not_repeated() {
    let cluster = Cluster::start(MUSTER, &[]);
    let url = format!("ftp://localhost/{SECRET}");
    for words in [&["submit", "--notify", &url, "--", "true"][..], &["server", "--notify", &url]] {
        let errors = cluster.muster(words).exits_with(2).errors();
        assert!(errors.contains("--notify: a webhook speaks http or https") && !errors.contains(SECRET), "{errors}");
    }
}
