//! Clients that ask for too much, or stall.

use std::{io::Read, net::TcpStream, process::Stdio};

use muster_testkit::{Cluster, Launch, wait_for, wait_for_some};
use rustix::io::ioctl_fionread;

use crate::{
    MUSTER,
    raw::{Raw, is_closed},
};

/// So that no timer does what a test expects of another mechanism.
const PATIENT: &str = "--idle-timeout=1h";
/// Of which 32 are for strangers, 8 for tokens, and 4 for one token.
const FEW: &str = "--max-connections=64";
const LARGE_LOG: &str = "GET /v1/jobs/1/tasks/0/logs/stdout";

#[track_caller]
fn assert_refused((status, body): (u16, String), expected: u16, words: &str) {
    assert!(status == expected && body.contains(words), "{status} {body:.200}");
}

fn with_a_large_log() -> Cluster {
    let cluster = Cluster::start(MUSTER, &[PATIENT]);
    cluster.agent("a", &[]);
    cluster.wait(&cluster.submit_script(&[], "head -c 4194304 /dev/zero")).success();
    cluster
}

/// It asks for more than the kernel's buffers hold.
fn reader_that_never_reads(cluster: &Cluster, token: &str) -> Raw {
    let mut reader = Raw::connect(cluster);
    for _ in 0..16 {
        reader.ask(LARGE_LOG, token, "");
    }
    reader
}

/// The server has begun to read the body.
fn stalled_upload(cluster: &Cluster, token: &str) -> Raw {
    let mut upload = Raw::connect(cluster);
    upload.ask("POST /v1/uploads", token, "Content-Length: 9000000\r\nExpect: 100-continue\r\n");
    assert_eq!(upload.answer().0, 100);
    upload
}

#[test]
fn stalled_strangers_make_way_for_nodes_and_clients() {
    let cluster = Cluster::start(MUSTER, &[PATIENT, FEW]);
    let silent = [(); 40].map(|()| TcpStream::connect(cluster.address()).unwrap());
    let mut dripping = [(); 48].map(|()| Raw::connect(&cluster));
    dripping.iter_mut().for_each(|stranger| _ = stranger.send("GET /healthz HTTP/1.1\r\nHo"));

    cluster.agent("a", &[]);
    assert_eq!(cluster.muster(&["run", "--", "echo", "through"]).success().text(), "through\n");

    let open = silent.iter().chain(dripping.iter().map(Raw::socket)).filter(|socket| !is_closed(socket));
    assert!(open.count() <= 32);
    wait_for("a warning", || cluster.server().log().contains("limit of 32 connections that have not authenticated"));
}

#[test]
fn clients_at_their_limits_are_told_so_and_keep_no_node_out() {
    let cluster = Cluster::start(MUSTER, &[PATIENT, FEW]);
    let (ada, bob) = (cluster.create_token("ada", "user"), cluster.create_token("bob", "user"));
    let seat = |token: &str| {
        let mut client = Raw::connect(&cluster);
        (client.ask("GET /v1/whoami", token, "").answer().0 == 200).then_some(client)
    };
    let four_seats = |token| [(); 4].map(|()| wait_for_some("a seat", || seat(token)));
    let refusal = |token: &str| Raw::connect(&cluster).ask("GET /v1/whoami", token, "").answer();

    let mut adas = four_seats(&ada);
    assert_refused(refusal(&ada), 503, "this token is at its limit of 4 connections");
    let bobs = four_seats(&bob);
    assert_refused(refusal(&cluster.token("admin")), 503, "limit of 8 connections of clients");

    cluster.spawn_agent("a", Launch::default());
    wait_for("the node to join", || adas[0].ask("GET /v1/nodes/a", &ada, "").answer().1.contains("\"ready\""));
    drop(bobs);
    cluster.wait_for_node("a", "ready");
}

#[test]
fn a_head_past_a_limit_is_told_which() {
    let cluster = Cluster::start(MUSTER, &[PATIENT]);
    let answer = |headers: String| Raw::connect(&cluster).ask("GET /healthz", "none", &headers).answer();
    let (long, many) = (|bytes| format!("A: {}\r\n", "a".repeat(bytes)), |count| "A: a\r\n".repeat(count));

    assert_eq!([answer(long(32_000)).0, answer(many(98)).0], [200, 200]);
    assert_refused(answer(long(33_000)), 431, "limit of 32 KiB");
    assert_refused(answer(many(99)), 431, "limit of 100 headers");
    // Nothing reads this to its end, so the refusal may be lost in the reset.
    assert!(matches!(answer(long(300_000)).0, 0 | 431));
}

#[test]
fn the_port_is_a_tunnel_to_nothing_else() {
    let cluster = Cluster::start(MUSTER, &[PATIENT]);
    let mut curl = cluster.program("curl");
    curl.args(["-sS", "--proxy", &format!("http://{}", cluster.address()), &format!("{}/healthz", cluster.url())]);
    let refused = cluster.spawn(&mut curl).finish();
    assert!(refused.code != Some(0) && refused.errors().contains("400"), "{refused:?}");
}

#[test]
fn stalled_transfers_hold_up_nobody_and_take_bounded_memory() {
    let cluster = with_a_large_log();
    let ada = cluster.create_token("ada", "user");
    let answer = |route, token: &str| Raw::connect(&cluster).ask(route, token, "").answer();
    // Each counts as 4 MiB, and so does a page of the log.
    let _uploads: Vec<_> = (0..63).map(|_| stalled_upload(&cluster, &ada)).collect();

    cluster.write("folder/note", "sent");
    assert_eq!(cluster.muster(&["run", "--upload", "folder", "--", "cat", "note"]).success().text(), "sent");

    // Between two pages the reader holds nothing, and one of ours can then get it refused. So each try has a new one.
    let reader = wait_for_some("a reader to use up the token's memory", || {
        let reader = reader_that_never_reads(&cluster, &ada);
        let mut last_unread = 0;
        wait_for("the kernel's buffers to fill", || {
            let unread = ioctl_fionread(reader.socket()).unwrap();
            unread > 0 && std::mem::replace(&mut last_unread, unread) == unread
        });
        let is_refused = |(status, body): (u16, String)| status == 503 && body.contains("its limit of 256");
        (0..5).all(|_| is_refused(answer(LARGE_LOG, &ada))).then_some(reader)
    });
    assert_eq!([answer("GET /v1/status", &ada).0, answer(LARGE_LOG, &cluster.token("admin")).0], [200, 200]);
    drop(reader);
    wait_for("the memory to be given back", || answer(LARGE_LOG, &ada).0 == 200);
}

#[test]
fn whoever_stalls_is_dropped_in_the_end() {
    let cluster = with_a_large_log();
    cluster.server().kill();
    cluster.start_server(Launch::flags(&["--idle-timeout=1s"]));
    let admin = cluster.token("admin");

    let silent = TcpStream::connect(cluster.address()).unwrap();
    let reader = reader_that_never_reads(&cluster, &admin);
    let mut idle = Raw::connect(&cluster);
    idle.ask("GET /v1/whoami", &admin, "");
    let mut dripping = Raw::connect(&cluster);
    dripping.send("GET /healthz HTTP/1.1\r\nA: ");
    wait_for("the drip of headers to be dropped", || is_closed(dripping.send("a").socket()));
    for (who, socket) in [("the silent one", &silent), ("the idle one", idle.socket()), ("the reader", reader.socket())]
    {
        wait_for(&format!("{who} to be dropped"), || is_closed(socket));
    }

    // A byte that crosses the refusal resets the connection, which may lose the refusal.
    let refusal = wait_for_some("a refusal that arrives", || {
        let mut upload = Raw::connect(&cluster);
        upload.ask("POST /v1/uploads", &admin, "Content-Length: 9000000\r\n");
        wait_for("the drip of a body to be dropped", || {
            is_closed(upload.socket()) || is_closed(upload.send("a").socket())
        });
        Some(upload.answer()).filter(|(status, _)| *status != 0)
    });
    assert_refused(refusal, 503, "fell behind 1KiB a second by more than the server's limit of 1s");
}

#[test]
fn logs_go_on_after_their_connection_was_closed_behind_a_paused_reader() {
    let cluster = Cluster::start(MUSTER, &[PATIENT]);
    cluster.agent("a", &[]);
    cluster.wait(&cluster.submit_script(&[], "head -c 2000000 /dev/zero; echo end >&2")).success();
    let mut logs = cluster.command(&["logs", "1"]).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    logs.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();

    // It closes the connection as `--idle-timeout` would.
    cluster.restart_server();

    assert_eq!(String::from_utf8_lossy(&logs.wait_with_output().unwrap().stderr), "end\n");
}
