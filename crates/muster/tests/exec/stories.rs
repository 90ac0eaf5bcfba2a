//! What holds for a session beside any task, be it a process or a container. Each takes a job with one running task.

use std::{
    io::Read,
    process::Stdio,
    sync::atomic::{AtomicU32, Ordering},
};

use muster_testkit::{Cluster, Launch, Running, Signal, process, wait_for, wait_for_some};

/// A `sleep` that no other test runs, by which a session's processes are found, in a container too.
pub struct Sleepers(pub String);

impl Sleepers {
    pub fn new() -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(100);
        Self(format!("sleep 600.{}{}", std::process::id(), NEXT.fetch_add(1, Ordering::Relaxed)))
    }

    pub fn pids(&self) -> Vec<u32> {
        process::all().into_iter().filter(|pid| process::arguments(*pid).join(" ") == self.0).collect()
    }

    #[track_caller]
    pub fn wait_for(&self, count: usize) {
        wait_for(&format!("{count} of `{}`", self.0), || self.pids().len() == count);
    }

    /// A session with three, which are deaf to gentle signals. One has left for a session of its own, and lost its parent.
    pub fn start(&self, cluster: &Cluster, job: &str) -> Running {
        let script = format!("trap '' HUP TERM; (setsid {0} &); {0} & {0}; true", self.0);
        let session = cluster.muster_in_background(&["exec", job, "--", "sh", "-c", &script]);
        self.wait_for(3);
        session
    }
}

pub fn bytes_and_codes_pass_unchanged(cluster: &Cluster, job: &str) {
    let input: Vec<u8> = (0..5_000_000_u32).map(|at| (at % 251 + at / 1000) as u8).collect();
    let script = r"cat; printf 'e\377\0\r\n' >&2; exit 7";

    let copied = cluster.muster_with_input(&["exec", job, "--", "sh", "-c", script], &input).exits_with(7);

    assert!(copied.stdout == input && copied.stderr == b"e\xff\0\r\n", "{} bytes: {copied:?}", copied.stdout.len());
    let words = cluster.muster(&["exec", job, "--", "printf", "[%s]", "a b", "", "$HOME", "--task"]).success();
    assert_eq!(words.text(), "[a b][][$HOME][--task]");
    assert_eq!(cluster.muster_with_input(&["exec", job], b"echo $((6 * 7))\nexit 3\n").exits_with(3).text(), "42\n");
    cluster.muster(&["exec", job, "--", "sh", "-c", "kill -TERM $$"]).exits_with(143);
    let missing = cluster.muster(&["exec", job, "--", "no-such-program"]).exits_with(127);
    assert!(missing.stdout.is_empty() && missing.errors().contains("not found"), "{missing:?}");
    let mut endless = cluster.command(&["exec", job, "--", "head", "-c", "3"]);
    assert_eq!(
        cluster.spawn(endless.stdin(std::fs::File::open("/dev/zero").unwrap())).finish().success().stdout,
        [0; 3]
    );
}

pub fn a_slow_reader_holds_the_command_back_and_loses_nothing(cluster: &Cluster, job: &str) {
    let bytes = 20_000_000 + u64::from(std::process::id());
    let words = ["head", "-c", &bytes.to_string(), "/dev/zero"];
    let mut command = cluster.command(&[&["exec", job, "--"], &words[..]].concat());
    let mut session = command.stdout(Stdio::piped()).spawn().unwrap();
    // Busybox runs it under the name of the shell.
    let is_writer = |pid: &u32| *pid != session.id() && process::arguments(*pid).contains(&bytes.to_string());
    let writer = wait_for_some("the writer", || process::all().into_iter().find(is_writer));
    let written = || {
        let counts = std::fs::read_to_string(format!("/proc/{writer}/io")).expect("the writer is held back");
        counts.lines().find_map(|line| line.strip_prefix("wchar: ")?.parse::<u64>().ok()).unwrap()
    };

    // Another session comes and goes between two looks.
    let mut last = 0;
    wait_for("the writer to stand still", || {
        cluster.muster(&["exec", job, "--", "true"]).success();
        std::mem::replace(&mut last, written()) == last && last > 1_000_000
    });

    assert!(last < bytes / 3, "{last}");
    let mut output = Vec::new();
    session.stdout.take().unwrap().read_to_end(&mut output).unwrap();
    assert_eq!((output.len() as u64, session.wait().unwrap().code()), (bytes, Some(0)));
}

pub fn a_terminal_has_its_size_and_its_keys(cluster: &Cluster, job: &str) {
    let sleepers = Sleepers::new();
    let mut terminal = cluster.on_terminal(Launch::flags(&["exec", job]).env("TERM", "vt220"), 31, 97);
    wait_for("raw mode", || !terminal.has_its_first_modes());

    terminal.press("echo \"[$TERM $(stty size)]\"\n");
    terminal.wait_to_show("[vt220 31 97]");
    terminal.resize(40, 120);
    terminal.press(&format!("{}\n", sleepers.0));
    sleepers.wait_for(1);
    terminal.press("\x03");
    sleepers.wait_for(0);
    terminal.press("echo \"[$? $(stty size)]\"; exit 9\n");

    let screen = terminal.exits_with(9);
    assert!(screen.contains("[130 40 120]") && terminal.has_its_first_modes(), "{screen:?}");
}

pub fn no_process_outlives_its_command_or_its_client(cluster: &Cluster, job: &str) {
    let sleepers = Sleepers::new();
    let script = format!("{} & echo left", sleepers.0);
    assert_eq!(cluster.muster(&["exec", job, "--", "sh", "-c", &script]).success().text(), "left\n");
    assert_eq!(sleepers.pids(), [0; 0]);

    sleepers.start(cluster, job).signal(Signal::KILL);
    sleepers.wait_for(0);
}

/// `end` lets the task succeed.
pub fn a_session_ends_with_its_task_which_took_no_harm(cluster: &Cluster, job: &str, end: impl FnOnce()) {
    cluster.muster(&["exec", job, "--", "sh", "-c", "echo noise; kill -KILL 0"]).exits_with(137);
    let sleepers = Sleepers::new();
    let session = sleepers.start(cluster, job);

    end();

    let ended = session.finish().exits_with(125);
    assert_eq!(ended.errors(), "muster: the task has ended, and the session with it\n");
    sleepers.wait_for(0);
    cluster.wait(job).success();
    assert_eq!(cluster.outcomes(job), [["succeeded"]]);
    assert_eq!(cluster.muster(&["logs", job]).text(), "");
}
