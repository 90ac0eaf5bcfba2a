//! What `run` and `logs` print.

use muster_testkit::{has_program, json, skip, wait_for};

use crate::{local, remote, shell, sorted_lines, words};

#[test]
fn one_task_is_passed_through_unchanged() {
    let cluster = local();
    for pause in ["true", "sleep 0.3"] {
        let script = format!(r"printf 'a\377\0'; printf 'no newline' >&2; {pause}; printf b");
        let run = cluster.muster(&["run", "--command", &script]).success();
        assert_eq!((&run.stdout[..], &run.stderr[..]), (&b"a\xff\0b"[..], &b"no newline"[..]));
    }
    let pieces = cluster.json(&words("logs 1"));
    assert_eq!((&pieces[0]["base64"], &pieces[1]["text"]), (&json!("Yf8AYg=="), &json!("no newline")));
}

#[test]
fn one_task_is_followed_through_its_attempts() {
    let cluster = local();
    let script = "echo attempt $MUSTER_ATTEMPT; [ $MUSTER_ATTEMPT = 3 ]";
    let run = cluster.muster(&["run", "--array", "7", "--retries", "2", "--command", script]).success();

    assert_eq!((run.text().as_str(), run.errors().as_str()), ("attempt 1\nattempt 2\nattempt 3\n", ""));
    assert_eq!(cluster.muster(&words("logs 1")).text(), "attempt 3\n");
    assert_eq!(cluster.muster(&words("logs 1 --follow")).text(), "attempt 3\n");
    assert_eq!(cluster.muster(&words("logs 1 --attempt 2")).text(), "attempt 2\n");
}

#[test]
fn many_tasks_are_printed_whole_as_they_end_and_by_index_afterwards() {
    let cluster = remote();
    let gate = cluster.gate("go");
    let script = format!("echo start {{{{index}}}}; {}; seq $(({{{{index}}}} * 5000))", gate.wait());
    let whole =
        |index: u32| (1..=index * 5000).fold(format!("start {index}\n"), |text, line| text + &format!("{line}\n"));
    let run = cluster.muster_in_background(&["run", "--array", "0-2", "--command", &script]);

    gate.open_for(2);
    wait_for("the last task's output", || run.stdout() == whole(2));
    let so_far = format!("start 0\nstart 1\n{}", whole(2));
    wait_for("the running tasks' first lines", || cluster.muster(&words("logs 1")).text() == so_far);
    gate.open_for(0);
    wait_for("the first task's output", || run.stdout().ends_with("start 0\n"));
    gate.open();

    assert_eq!(run.finish().success().text(), [2, 0, 1].map(whole).concat());
    assert_eq!(cluster.muster(&words("logs 1 --follow")).text(), [2, 0, 1].map(whole).concat());
    assert_eq!(cluster.muster(&words("logs 1")).text(), [0, 1, 2].map(whole).concat());
}

#[test]
fn lists_and_logs_go_on_past_one_page() {
    let cluster = remote();
    let expected: String = (1..=2100).map(|index| format!("{index}\n")).collect();

    let run = cluster.muster(&words("run --array 1-2100 -- echo {{index}}")).success();

    assert_eq!(sorted_lines(&run.text()), sorted_lines(&expected));
    assert_eq!(cluster.muster(&words("logs 1")).text(), expected);
    assert_eq!(cluster.tasks("1").len(), 2100);
    assert_eq!(cluster.muster(&words("job tasks 1")).text().lines().count(), 2101);
}

#[test]
fn the_summary_names_the_failures() {
    let run = local().muster(&["run", "--array", "0-3", "--command", "exit $(({{index}} / 2 * 7))"]).exits_with(1);
    let summary = run.errors();
    assert!(summary.starts_with("job 1 failed: 2 succeeded, 2 failed in "), "{summary}");
    assert!(
        summary.contains("2 attempts: ") && summary.contains(" 7") && summary.contains("muster logs 1 --task "),
        "{summary}"
    );
}

#[test]
fn on_a_terminal_the_progress_line_gives_way_to_output() {
    if !has_program("script") {
        return skip("it needs `script`, from util-linux, for a terminal");
    }
    let run = "muster run --array 1-3 --max-parallel 1 --command 'sleep 0.3; printf out{{index}}'";
    let screen = shell(&local(), &format!(r#"script -qec "{run}" /dev/null"#)).success().text();

    assert!(screen.contains("/3, "), "{screen:?}");
    let last_drawn = screen.lines().filter_map(|line| line.rsplit("\r\x1b[K").next());
    let visible: Vec<_> = last_drawn.filter(|line| !line.contains("is pending")).collect();
    assert!(
        matches!(visible[..], ["out1", "out2", "out3", summary] if summary.starts_with("job 1 succeeded")),
        "{screen:?}"
    );
}

#[test]
fn a_closed_pipe_ends_quietly() {
    let script = "
        { muster run -- seq 200000; echo $? > run; } | head -n 1
        muster wait 1
        { muster logs 1; echo $? > logs; } | head -n 1
        cat run logs";
    let finished = shell(&local(), script).success();
    assert_eq!((finished.text().as_str(), finished.errors().as_str()), ("1\n1\n141\n0\n", ""));
}

#[test]
fn no_table_passes_on_a_control_character() {
    let cluster = local();
    cluster.write("rows.txt", "\x1b[2J\n");
    let run = cluster.muster(&["run", "--each", "rows.txt", "--", "\x1b[2Jmissing"]).exits_with(1);

    let shown = ["job list", "job show 1", "job tasks 1", "events"].map(|line| cluster.muster(&words(line)).success());
    assert!(shown.iter().all(|shown| !shown.stdout.is_empty() && !shown.stdout.contains(&0x1b)), "{shown:?}");
    assert!(run.errors().contains("missing"), "{run:?}");
}

#[test]
fn completions_offer_the_public_commands() {
    let script = local().muster(&words("completions bash")).success().text();
    assert!(script.contains("--max-parallel") && !script.contains("local-cluster"));
}
