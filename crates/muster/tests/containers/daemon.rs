//! A daemon of the test's own, which it stops and starts.

use std::process::Command;

use muster_testkit::{Running, Signal, json, wait_for};

use crate::yard::Yard;

struct Dockerd<'a> {
    yard: &'a Yard,
    config: String,
    process: Option<Running>,
}

impl<'a> Dockerd<'a> {
    fn new(yard: &'a Yard, live_restore: bool) -> Self {
        let at = |name: &str| yard.scratch().join(name);
        let namespace = yard.scratch().file_name().unwrap().to_str().unwrap();
        let config = json!({
            "hosts": [yard.docker_host()], "data-root": at("data"), "exec-root": at("run"), "pidfile": at("pid"),
            "containerd-namespace": namespace,
            "storage-driver": "vfs", "bridge": "none", "iptables": false, "live-restore": live_restore,
        });
        let mut daemon = Self { yard, config: yard.write("daemon.json", config.to_string()), process: None };
        daemon.start();
        daemon
    }

    fn start(&mut self) {
        // In the machine's own network namespace, it would remove the bridge of the machine's daemon.
        let mut command = self.yard.program("unshare");
        let process =
            self.process.insert(self.yard.spawn(command.args(["--net", "dockerd", "--config-file", &self.config])));
        wait_for("the daemon to answer", || {
            assert!(process.is_running(), "{}", process.stderr());
            let answer = Command::new("docker").args(["--host", self.yard.docker_host(), "ps"]).output();
            answer.unwrap().status.success()
        });
    }

    fn stop(&mut self) {
        if let Some(process) = self.process.take() {
            process.signal(Signal::TERM);
            process.finish();
        }
    }
}

impl Drop for Dockerd<'_> {
    fn drop(&mut self) {
        for id in self.yard.containers() {
            let _ = Command::new("docker").args(["--host", self.yard.docker_host(), "rm", "--force", &id]).output();
        }
        self.stop();
    }
}

#[test]
fn docker_restart() {
    require_docker!("dockerd", "unshare");
    let yard = Yard::with_own_daemon();
    let mut docker = Dockerd::new(&yard, false);
    yard.join("a", 2);
    let (starts, done, gate) = (yard.ledger("starts"), yard.ledger("done"), yard.gate("go"));
    // Told to stop, the first task claims success, and the second failure.
    let script = format!("trap 'exit {{{{index}}}}' TERM; {}; {}; {}", starts.record(), gate.wait(), done.record());
    let job = yard.submit_in(&yard.image("plain", &[]), &["--array", "0-3"], &script);
    wait_for("two tasks to start", || starts.len() == 2);

    docker.stop();
    gate.open();

    yard.wait_for_why(&job, "Docker");
    wait_for("a start to find no daemon", || {
        yard.attempts(&job).iter().any(|it| it["reason"].to_string().contains("does not answer"))
    });
    docker.start();
    yard.wait(&job).success();
    done.assert_once_each(4);
    assert_eq!([&yard.outcomes(&job)[0][0], &yard.outcomes(&job)[1][0]], ["node_fault"; 2]);
    for attempt in yard.attempts(&job).iter().filter(|attempt| attempt["outcome"] != "succeeded") {
        assert_eq!([&attempt["outcome"], &attempt["charged"]], [&json!("node_fault"), &json!(false)]);
    }
    yard.wait_for_no_container();
    yard.wait_for_node("a", "ready");
}

#[test]
fn docker_restart_with_live_restore() {
    require_docker!("dockerd", "unshare");
    let yard = Yard::with_own_daemon();
    let mut docker = Dockerd::new(&yard, true);
    let (agent, image) = (yard.join("a", 3), yard.image("plain", &[]));
    let (starts, done, gate) = (yard.ledger("starts"), yard.ledger("done"), yard.gate("go"));
    let script = format!(
        "echo before; {}; {}; echo after; {}; exit 1{{{{index}}}}",
        starts.record(),
        gate.wait(),
        done.record()
    );
    let job = yard.submit_in(&image, &["--array", "0-1", "--ok-codes", "10,11"], &script);
    let canceled = yard.submit_in(&image, &[], "echo before; sleep 600");
    let has_printed = |job, index| yard.muster(&["logs", job, "--task", index]).text() == "before\n";
    wait_for("the tasks to start", || has_printed(&job, "0") && has_printed(&job, "1") && has_printed(&canceled, "0"));

    docker.stop();
    gate.open_for(0);
    wait_for("one task to end meanwhile", || done.len() == 1);
    agent.restart();
    yard.muster(&["job", "cancel", &canceled]).success();
    yard.wait(&canceled).exits_with(1);
    docker.start();
    wait_for("the survivor to be attached to", || yard.logs(&job, 1).errors().contains("Docker was away"));
    gate.open();

    yard.wait(&job).success();
    starts.assert_once_each(2);
    assert_eq!(yard.attempts(&job).iter().map(|it| it["exit_code"].clone()).collect::<Vec<_>>(), [10, 11]);
    assert_eq!(yard.logs(&job, 1).text(), "before\nafter\n");
    assert!(yard.logs(&job, 0).errors().contains("output from that time may be missing"));
    yard.wait_for_no_container();
}
