//! The web pages in a real Chromium. Each test sets the scene here, and the function of its name in `stories.py` browses.

mod summaries;

use std::{fs, time::Duration};

use muster_testkit::{Cluster, Launch, has_program, installed, require, wait_for};

const MUSTER: &str = env!("CARGO_BIN_EXE_muster");
const STORIES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/web/stories.py");
const HOSTILE: &str = "<img src=x onerror=alert(1)></title><script>alert(2)</script>";

macro_rules! require_browser {
    () => {
        require!(has_program("chromium"), "it needs chromium, which scripts/test installs");
        require!(installed("browser/bin/playwright").is_some(), "it needs Playwright, which scripts/tools installs");
    };
}

/// The story's own `muster` commands reach the same cluster, as its admin.
#[track_caller]
fn browse(cluster: &Cluster, story: &str, args: &[&str]) {
    let mut python = cluster.program(installed("browser/bin/python").unwrap());
    python.envs(cluster.command(&[]).get_envs().filter_map(|(name, value)| Some((name, value?))));
    python.args(["-B", STORIES, MUSTER, story]).args(args).env("TMPDIR", cluster.work());
    cluster.spawn(&mut python).finish_within(Duration::from_secs(400)).success();
}

/// A server, and the node `a` with four CPUs.
fn remote() -> Cluster {
    let cluster = Cluster::start(MUSTER, &[]);
    cluster.agent("a", &["--cpus", "4"]);
    cluster
}

#[test]
fn the_overview_tells_of_the_night_and_follows_the_repair() {
    require_browser!();
    let cluster = Cluster::start(MUSTER, &[]);
    let broken = cluster.work().join("broken").display().to_string();
    let pool = format!(
        "name: lab\nprepare: [{{name: mount, run: echo mounted it}}]\n\
         checks: [{{name: data, run: 'test ! -e {broken}', every: 1s}}]"
    );
    cluster.apply_pool(pool).success();
    cluster.agent("a", &["--cpus", "4", "--gpus", "1", "--pool", "lab"]);
    let failed = cluster.submit_script(&["--name", "export", "--array", "1-4"], "[ {{index}} != 3 ] || cat no-such");
    cluster.wait(&failed).exits_with(1);
    fs::write(&broken, "").unwrap();
    cluster.wait_for_node("a", "quarantined");
    cluster.restart_server();

    browse(&cluster, "night", &[&broken]);
}

#[test]
fn no_job_or_node_in_trouble_hides_behind_others() {
    require_browser!();
    let cluster = remote();
    let script = format!("case {{{{index}}}} in 2) exit 1;; 3) {};; esac", cluster.gate("never").wait());
    cluster.submit_script(&["--name", "partly", "--array", "1-3"], &script);
    let pool = "name: lab\nprepare: [{name: mount, run: 'false'}]";
    cluster.apply_pool(pool).success();
    cluster.spawn_agent("b", Launch::flags(&["--pool", "lab"]));

    browse(&cluster, "crowd", &[]);
}

#[test]
fn five_hundred_broken_nodes_are_all_shown_and_all_escalate() {
    require_browser!();
    browse(&remote(), "five_hundred", &[]);
}

#[test]
fn diverged_trials_and_stragglers_are_told_truly() {
    require_browser!();
    let cluster = remote();
    let script = r#"printf '{"step": 1, "loss": 5}\n{"step": 2, "loss": 4}\n{"step": 3, "loss": %s}\n' \
        $MUSTER_PARAM_LAST >>"$MUSTER_METRICS_FILE""#;
    for last in [["1", "NaN", "Infinity"].as_slice(), &["NaN"]] {
        let job = muster_testkit::json!({"grid": {"last": last}, "command": script});
        cluster.wait(&cluster.submit(&["-f", &cluster.write("job.json", job.to_string())])).success();
    }
    cluster.submit_script(
        &["--array", "1-20"],
        &format!("[ {{{{index}}}} != 1 ] || {{ {}; }}", cluster.gate("never").wait()),
    );

    browse(&cluster, "diverged", &[]);
}

#[test]
fn a_job_and_its_log_update_live_and_keep_the_local_cluster() {
    require_browser!();
    let cluster = Cluster::new(MUSTER);
    let go = cluster.work().join("go").display().to_string();
    let script = format!("echo first line; until [ -e {go} ]; do sleep 0.05; done; seq 3000; printf 'last \\377'");
    cluster.spawn(cluster.command(&["submit", "--command", &script]).env("MUSTER_LOCAL_IDLE", "2s")).finish().success();

    browse(&cluster, "live", &[&go]);

    wait_for("the local cluster to leave, now that no page is open", || cluster.local_pid().is_none());
}

#[test]
fn every_page_keeps_text_as_text_and_fits_a_phone_in_both_themes() {
    require_browser!();
    let cluster = remote();
    let job = muster_testkit::json!({
        "name": HOSTILE,
        "grid": {"lr": [1, 2, 3], "note": [HOSTILE]},
        "env": {"TEXT": HOSTILE},
        "command": r#"for step in 1 2; do echo "{\"step\": $step, \"$TEXT\": $((9 - step * $MUSTER_PARAM_LR))}"; done \
            >>"$MUSTER_METRICS_FILE"; echo "$TEXT" >&2; [ $MUSTER_PARAM_LR != 1 ]"#,
    });
    let job = cluster.submit(&["-f", &cluster.write("job.json", job.to_string())]);
    cluster.wait(&job).exits_with(1);

    browse(&cluster, "hostile", &[HOSTILE]);
}

#[test]
fn a_million_tasks_are_walked_by_keyboard() {
    require_browser!();
    let cluster = Cluster::start(MUSTER, &[]);
    cluster.submit(&["--array", "1-1000000", "--", "true"]);

    browse(&cluster, "keyboard", &[]);
}

#[test]
fn actions_obey_the_role_and_end_with_the_token() {
    require_browser!();
    browse(&remote(), "roles", &[]);
}

#[test]
fn another_site_gets_nothing_from_the_local_cluster() {
    require_browser!();
    let cluster = Cluster::new(MUSTER);
    cluster.submit(&["--pool", "nowhere", "--", "true"]);

    browse(&cluster, "other_site", &[]);

    assert_eq!(cluster.job("1")["state"], "pending");
}

#[test]
fn ui_hands_the_browser_a_ticket_and_never_the_token() {
    let cluster = Cluster::start(MUSTER, &[]);
    let browser =
        cluster.executable("browser", "#!/bin/sh\necho \"$* $MUSTER_TOKEN\" >opened.new && mv opened.new opened\n");
    let ui = |browser: &str| cluster.spawn(cluster.command(&["ui", "7"]).env("BROWSER", browser)).finish().success();
    let page = format!("{}/ui/jobs/7", cluster.url());

    assert_eq!(ui(&browser).text(), format!("opened {page}\n"));
    wait_for("the browser to start", || cluster.work().join("opened").exists());
    let opened = fs::read_to_string(cluster.work().join("opened")).unwrap();
    assert!(opened.starts_with(&format!("{page}#ticket1_")) && !opened.contains("muster1_"), "{opened}");
    assert!(ui("no-such-browser").text().starts_with(&format!("{page}#ticket1_")));
}
