//! What commands do on a terminal, and at a pipe that has closed.

use std::{io, process::Stdio};

use muster_testkit::{Cluster, Launch, wait_for_some};

use crate::{local, remote, shell, words};

const TABLES: [&str; 8] =
    ["job list", "job show 1", "job tasks 1", "node list", "node show a", "pool list", "token list", "status"];

/// Job 1 has failed, and has long words in every column.
fn with_a_job() -> Cluster {
    let cluster = remote();
    cluster.write("rows.txt", format!("{}\n宽字符 {}\n", "a-long-word-".repeat(9), "many words ".repeat(9)));
    let name = "a-name-that-is-longer-than-a-narrow-terminal-is-wide";
    cluster.muster(&["run", "--name", name, "--each", "rows.txt", "--command", "exit {{index}}"]).exits_with(1);
    cluster
}

#[test]
fn every_table_fits_its_terminal_and_has_colour_unless_told_not_to() {
    let cluster = with_a_job();
    let show = |line, no_color, columns| {
        let launch = Launch::flags(&words(line)).env("TERM", "xterm").env("NO_COLOR", no_color);
        cluster.on_terminal(launch, 24, columns).exits_with(0)
    };
    let width = |line: &str| line.chars().map(|character| if character.is_ascii() { 1 } else { 2 }).sum::<u16>();

    for (line, columns) in TABLES.into_iter().flat_map(|line| [32, 60, 80].map(|columns| (line, columns))) {
        let screen = show(line, "1", columns);
        let fits = screen.lines().all(|line| width(line) <= columns);
        assert!(fits && !screen.is_empty() && !screen.contains('\x1b'), "{line} in {columns} columns:\n{screen}");
    }

    assert!(show("job tasks 1", "1", 80).starts_with("TASK  STATE  "));
    assert!(show("job tasks 1", "1", 32).starts_with("TASK      0\nSTATE     succeeded\n"));
    assert!(show("job tasks 1", "", 80).contains("mfailed\x1b["));
    assert!(show("--help", "", 80).contains('\x1b') && !show("--help", "1", 80).contains('\x1b'));
}

#[test]
fn a_watched_status_is_drawn_afresh_at_each_change() {
    let cluster = remote();
    let terminal = cluster.on_terminal(Launch::flags(&words("status --watch")), 24, 80);
    terminal.wait_to_show("0 of 4 in use");

    cluster.submit_script(&["--name", "the-watched"], &cluster.gate("never").wait());

    terminal.wait_to_show("1 of 4 in use");
    terminal.wait_to_show("the-watched");
    let screen = terminal.screen();
    assert!(screen.starts_with("\x1b[H\x1b[Jserver ") && screen.matches("\x1b[H\x1b[J").count() > 1, "{screen:?}");
}

#[test]
fn every_command_that_prints_ends_quietly_at_a_closed_pipe() {
    let cluster = with_a_job();
    cluster.muster(&["run", "--output", "kept", "--command", "echo output | tee kept"]).success();
    cluster.write("pool.yaml", "name: lab");
    let readers = ["logs 2", "why", "why 1", "events", "node logs a", "pool show default", "job results 1"];
    let json = TABLES.iter().chain(&readers).map(|line| format!("{line} --json"));
    let others = "--help,--version,job --help,completions bash,submit -- true,submit --dry-run -- true,wait 2 --json,\
        fetch 2 out --json,job retry 1,node drain a,pool apply -f pool.yaml,token create ada --role user,job delete 2";

    for line in json.chain(TABLES.into_iter().chain(readers).chain(others.split(',')).map(String::from)) {
        let (_, closed) = io::pipe().unwrap();
        let mut child = cluster.command(&words(&line)).stdout(closed).stderr(Stdio::piped()).spawn().unwrap();
        let status = wait_for_some(&line, || child.try_wait().unwrap());
        let errors = io::read_to_string(child.stderr.take().unwrap()).unwrap();
        assert_eq!((status.code(), errors.as_str()), (Some(0), ""), "{line}");
    }
}

#[test]
fn a_follower_with_nothing_more_to_say_ends_with_its_reader() {
    let cluster = local();
    let job = cluster.submit_script(&[], &format!("echo first; {}", cluster.gate("never").wait()));
    cluster.wait_for_tasks(&job, "running", 1);

    for line in ["status --watch", "events --follow", "logs 1 --follow"] {
        let piped = shell(&cluster, &format!("{{ muster {line}; echo $? > code; }} | head -n 1 | wc -l; cat code"));
        assert_eq!((piped.text().as_str(), piped.errors().as_str()), ("1\n0\n", ""), "{line}");
    }
}
