//! Commands that wait: through outages, interrupts and holds.

use std::{
    io::{self, Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    thread,
    time::Duration,
};

use muster_testkit::{Signal, Value, wait_for, wait_for_some};

use crate::{assert_refused, local, remote, words};

#[test]
fn followers_ride_out_a_restart_and_a_freeze() {
    let cluster = remote();
    let gates = ["first", "second"].map(|name| cluster.gate(name));
    let script = format!("seq 1 50000; {}; seq 50001 90000; {}; echo end", gates[0].wait(), gates[1].wait());
    let run = cluster.muster_in_background(&["run", "--command", &script]);
    wait_for("the first part", || run.stdout().ends_with("\n50000\n"));
    let logs = cluster.muster_in_background(&words("logs 1 --follow"));
    wait_for("the first part", || logs.stdout().ends_with("\n50000\n"));

    cluster.server().kill();
    gates[0].open();
    wait_for("the note", || run.stderr().contains("trying again"));
    cluster.restart_server();
    wait_for("the second part", || run.stdout().ends_with("\n90000\n"));
    cluster.server().freeze();
    gates[1].open();
    assert_refused(cluster.muster(&words("wait 1 --timeout 1s")), 124, "does not answer");
    cluster.server().thaw();

    let expected = (1..=90_000).map(|line| format!("{line}\n")).collect::<String>() + "end\n";
    for follower in [run, logs].map(|follower| follower.finish().success()) {
        assert!(follower.text() == expected && follower.errors().lines().count() == 1, "{follower:?}");
    }
}

#[test]
fn a_command_dials_again_when_its_first_dial_gets_no_answer() {
    let cluster = remote();
    cluster.server().freeze();
    let status = cluster.muster_in_background(&["status"]);
    // The fault is a freeze that outlasts the 5 s of one dial.
    thread::sleep(Duration::from_secs(7));
    cluster.server().thaw();
    status.finish().success();
}

#[test]
fn a_submit_whose_answer_is_lost_makes_one_job() {
    let cluster = remote();
    let jobs = || cluster.json(&words("job list")).as_array().unwrap().len();
    let relay = TcpListener::bind("127.0.0.1:0").unwrap();
    relay.set_nonblocking(true).unwrap();
    let submit =
        cluster.muster_in_background(&words(&format!("submit --server {} -- true", relay.local_addr().unwrap())));

    for loses_the_answer in [true, false] {
        let (mut client, _) = wait_for_some("a connection", || relay.accept().ok());
        let mut server = TcpStream::connect(cluster.address()).unwrap();
        let (mut from, mut to) = (client.try_clone().unwrap(), server.try_clone().unwrap());
        thread::spawn(move || (io::copy(&mut from, &mut to), to.shutdown(Shutdown::Both)));
        let mut bytes = [0; 4096];
        while let Ok(length @ 1..) = server.read(&mut bytes) {
            if loses_the_answer && jobs() == 1 || client.write_all(&bytes[..length]).is_err() {
                break;
            }
        }
        let _ = client.shutdown(Shutdown::Both);
    }

    assert_eq!((submit.finish().success().text().as_str(), jobs()), ("1\n", 1));
}

#[test]
fn wait_says_why_a_job_is_pending_and_rides_out_a_restart() {
    let cluster = remote();
    let job = cluster.submit(&words("--label disk=ssd -- echo late"));
    let wait = cluster.muster_in_background(&["wait", &job, "--json"]);
    wait_for("the reason", || wait.stderr().contains("job 1 is pending: "));
    cluster.muster(&["wait", &job, "--timeout", "0s"]).exits_with(124);

    cluster.restart_server();
    let logs = cluster.muster_in_background(&["logs", &job, "--follow"]);
    cluster.agent("b", &words("--label disk=ssd"));

    let waited = wait.finish().success();
    assert_eq!(waited.json()["state"], "succeeded");
    assert_eq!(waited.errors().matches("job 1 is pending").count(), 1, "{waited:?}");
    assert_eq!(logs.finish().success().text(), "late\n");
}

#[test]
fn ctrl_c_cancels_the_job_and_waits_for_its_last_words() {
    let cluster = local();
    let script = format!("trap 'echo stopping; exit 1' TERM; echo ready; {}", cluster.gate("never").wait());
    let run = cluster.muster_in_background(&["run", "--command", &script]);
    wait_for("the task", || run.stdout() == "ready\n");

    run.signal(Signal::INT);

    assert_eq!(run.finish().exits_with(1).text(), "ready\nstopping\n");
    assert_eq!(cluster.job("1")["state"], "canceled");
}

#[test]
fn a_second_ctrl_c_leaves_at_once() {
    let cluster = local();
    let gate = cluster.gate("go");
    let script = format!("trap '' TERM; echo ready; {}", gate.wait());
    let run = cluster.muster_in_background(&["run", "--grace", "1h", "--command", &script]);
    wait_for("the task", || run.stdout() == "ready\n");

    run.signal(Signal::INT);
    wait_for("the cancel", || cluster.job("1")["reason"].as_str().is_some_and(|reason| reason.contains("cancel")));
    run.signal(Signal::INT);

    run.finish().exits_with(130);
    gate.open();
    cluster.wait("1").exits_with(1);
}

#[test]
fn run_leaves_with_3_when_its_job_is_held() {
    let cluster = local();
    for (job, array) in [("1", "0"), ("2", "0-9")] {
        let run = cluster.muster_in_background(&["run", "--array", array, "--pool", "none", "--", "true"]);
        wait_for("the job", || cluster.muster(&["job", "hold", job]).code == Some(0));
        assert!(run.finish().exits_with(3).errors().contains("muster job resume"));
    }
}

#[test]
fn events_and_status_can_be_followed_as_json_lines() {
    let cluster = local();
    let events = cluster.muster_in_background(&words("events --follow --json --job 2"));
    let status = cluster.muster_in_background(&words("status --watch --json"));
    let objects =
        |text: String| text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect::<Vec<Value>>();

    for _ in 0..2 {
        cluster.muster(&words("run -- true")).success();
    }

    wait_for("every event", || Value::from(objects(events.stdout())) == cluster.json(&words("events --job 2")));
    wait_for("both jobs", || objects(status.stdout()).last().is_some_and(|status| status["jobs"]["succeeded"] == 2));
}
