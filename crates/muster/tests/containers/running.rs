//! What a container is given, what it prints, and how it ends.

use muster_testkit::{json, wait_for};

use crate::yard::Yard;

#[test]
fn a_container_gets_its_secrets() {
    require_docker!();
    let (yard, image) = Yard::ready(1);
    yard.muster_with_input(&["secret", "set", "KEY"], b"{{index}} a").success();

    let printed = yard.muster(&["run", "--image", &image, "--secret", "KEY", "--command", "echo $KEY"]).success();

    assert_eq!(printed.text(), "{{index}} a\n");
}

#[test]
fn a_container_gets_the_command_and_the_variables_of_its_task_alone() {
    require_docker!();
    let yard = Yard::new(&[]);
    yard.agent_with("a", yard.launch(1).env("OF_THE_AGENT", "1"));
    let image = yard.image("app", &[r#"ENTRYPOINT ["echo", "entry"]"#, r#"CMD ["command"]"#, "ENV OWN=1 BOTH=image"]);
    let run = |words: &[&str]| yard.muster(&[&["run", "--image", &image], words].concat());

    let printed = run(&["--", "printf", "[%s]", "a b", "", "$HOME", "'\"\n", "é"]).success().text();
    let seen = run(&["--array", "5", "--env", "BOTH=job {{index}}", "--", "env"]).success().text();
    let failed = yard.submit_in(&image, &[], "exit 125");

    assert_eq!(printed, "[a b][][$HOME]['\"\n][é]");
    for variable in ["OWN=1", "BOTH=job 5", "MUSTER_TASK_INDEX=5", "MUSTER_NODE=a", "PWD=/muster/work"] {
        assert!(seen.lines().any(|line| line == variable), "no {variable} in {seen}");
    }
    assert!(!seen.contains("OF_THE_AGENT") && !seen.contains("muster1_"), "{seen}");
    yard.wait(&failed).exits_with(1);
    let attempt = &yard.attempts(&failed)[0];
    assert_eq!([&attempt["exit_code"], &attempt["charged"]], [&json!(125), &json!(true)]);
    assert_eq!(yard.containers(), [""; 0]);
}

#[test]
fn own_memory_and_cpus() {
    require_docker!();
    let (yard, image) = Yard::ready(64);
    let fill = |limit, target| {
        yard.submit_in(&image, &["--memory", limit], &format!("dd if=/dev/zero of={target} bs=100M count=1"))
    };
    let quota = |cpus| {
        let script =
            "cd /sys/fs/cgroup; cat cpu.max 2>/dev/null || echo $(cat cpu/cpu.cfs_quota_us cpu/cpu.cfs_period_us)";
        yard.muster(&["run", "--image", &image, "--cpus", cpus, "--command", script]).success().text()
    };

    let greedy = fill("32MiB", "/dev/null");

    yard.wait(&greedy).exits_with(1);
    assert_eq!(yard.outcomes(&greedy), [["out_of_memory"]]);
    // Docker's own default would hold 64 MB.
    yard.wait(&fill("512MiB", "/dev/shm/batch")).success();
    yard.wait(&yard.submit_in(&image, &[], "dd if=/dev/zero of=/dev/shm/batch bs=1M count=100")).success();
    assert_eq!([quota("0.5"), quota("64")], ["50000 100000\n", "6400000 100000\n"]);
}

#[test]
fn logs_are_bytes_within_the_limit() {
    require_docker!();
    let yard = Yard::new(&["--output-limit", "32MiB"]);
    yard.join("a", 1);
    let image = yard.image("plain", &[]);
    let small = b"caf\xe9 \xff\xfe\0\0\r\n\x1b[31mno last newline".to_vec();
    let large = [&small[..], b"\n", &vec![b'x'; 10_000_000], b"\n", &small].concat();

    for (stdout, stderr) in [(&small, &small), (&large, &small), (&small, &large)] {
        let script = format!("cat {}; cat {} >&2", yard.write("out", stdout), yard.write("err", stderr));
        let job = yard.submit_in(&image, &[], &script);
        yard.wait(&job).success();
        let shown = yard.logs(&job, 0);
        assert!(shown.stdout == *stdout && shown.stderr == *stderr, "{shown:?}");
    }

    let gate = yard.gate("go");
    let flood =
        yard.submit_in(&image, &[], &format!("printf first; {}; yes | head -c 100000000; echo last", gate.wait()));
    wait_for("an unfinished line of a running task", || yard.muster(&["logs", &flood]).text() == "first");
    gate.open();
    yard.wait(&flood).success();
    let log = yard.logs(&flood, 0).text();
    assert!(log.len() <= 32 << 20 && log.contains("bytes dropped") && log.ends_with("y\nlast\n"), "{}", log.len());
}

#[test]
fn cannot_start() {
    require_docker!();
    let (yard, image) = Yard::ready(1);
    let nobodys = yard.image("nobodys", &["USER nemo"]);
    let failure = |image, program| yard.failure(&yard.submit(&["--image", image, "--", program]));

    let reasons = [failure(&image, "absent"), failure(&image, "/maker"), failure(&nobodys, "true")];

    for (reason, words) in
        reasons.iter().zip(["\"absent\", or its interpreter, was not found", "not executable", "nemo"])
    {
        assert!(reason.contains(words), "{reason}");
    }
    assert!(yard.failure(&yard.submit_in(&image, &[], "exit 127")).contains("127"));
    assert_eq!(yard.containers(), [""; 0]);
    assert_eq!(yard.node_state("a"), "ready");
}

#[test]
fn sigterm_comes_first_and_sigkill_after_the_grace() {
    require_docker!();
    let (yard, image) = Yard::ready(3);
    let ledger = yard.ledger("starts");
    // With no handler, and a grace that the test does not wait out.
    let plain = yard.submit(&["--image", &image, "--timeout", "1s", "--grace", "1h", "--", "sleep", "600"]);
    let saving = yard.submit_in(
        &image,
        &["--grace", "1h"],
        &format!("trap 'echo saved; exit 0' TERM; {}; while sleep 0.1; do :; done", ledger.record()),
    );
    let deaf = yard.submit_in(&image, &["--grace", "1s"], &format!("trap '' TERM; {}; sleep 600", ledger.record()));
    wait_for("the tasks to start", || ledger.len() == 2);

    [&saving, &deaf].iter().for_each(|job| drop(yard.muster(&["job", "cancel", job]).success()));

    let ends = [&plain, &saving, &deaf].map(|job| {
        yard.wait(job).exits_with(1);
        let attempt = &yard.attempts(job)[0];
        json!([attempt["outcome"], attempt["signal"], attempt["exit_code"]])
    });
    assert_eq!(ends, [json!(["timed_out", 15, null]), json!(["canceled", null, 0]), json!(["canceled", 9, null])]);
    assert_eq!(yard.logs(&saving, 0).text(), "saved\n");
    assert_eq!(yard.containers(), [""; 0]);
}

#[test]
fn a_containers_peak_and_cpu_time_are_measured() {
    require_docker!();
    let (yard, image) = Yard::ready(1);

    let job = yard.submit_in(&image, &["--timeout", "3s", "--grace", "0s"], "dd if=/dev/zero of=/dev/null bs=60M");

    yard.wait(&job).exits_with(1);
    let attempt = &yard.attempts(&job)[0];
    assert!((58..90).contains(&(attempt["peak_memory_bytes"].as_u64().unwrap() >> 20)), "{attempt}");
    assert!(attempt["cpu_seconds"].as_f64().unwrap() > 0.0, "{attempt}");
}
