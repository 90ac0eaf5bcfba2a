//! `/metrics` and the example alerts, before the real `promtool`.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    path::Path,
};

use muster_testkit::{Cluster, installed, json, skip, wait_for};

use crate::{MUSTER, get, post_all};

fn samples(text: &str) -> BTreeMap<&str, f64> {
    let samples = text.lines().filter(|line| !line.starts_with('#')).map(|line| line.rsplit_once(' ').unwrap());
    samples.map(|(series, value)| (series, value.parse().unwrap())).collect()
}

#[test]
fn metrics_count_what_happened_and_need_a_token() {
    let cluster = Cluster::start(MUSTER, &[]);
    cluster.agent("secret-node", &["--cpus", "3"]);
    let gate = cluster.gate("go");
    cluster.wait(&cluster.submit_script(&["--array", "0-2", "--name", "secret"], "[ {{index}} != 1 ]")).exits_with(1);
    cluster.wait_for_tasks(&cluster.submit_script(&["--array", "0-4"], &gate.wait()), "running", 3);

    assert_eq!(cluster.curl("", "/metrics", &[]).0, 401);
    assert_eq!(cluster.curl(&cluster.token("join"), "/metrics", &[]).0, 403);
    let text = get(&cluster, "/metrics");
    let expected = [
        (r#"muster_jobs{state="failed"}"#, 1.0),
        (r#"muster_jobs{state="held"}"#, 0.0),
        (r#"muster_tasks{state="running"}"#, 3.0),
        (r#"muster_tasks{state="pending"}"#, 2.0),
        (r#"muster_tasks_ended_total{state="succeeded"}"#, 2.0),
        (r#"muster_tasks_ended_total{state="failed"}"#, 1.0),
        (r#"muster_attempts_ended_total{outcome="succeeded"}"#, 2.0),
        (r#"muster_pool_nodes{pool="default",state="ready"}"#, 1.0),
        (r#"muster_events_total{kind="job_submitted"}"#, 2.0),
        (r#"muster_events_total{kind="node_lost"}"#, 0.0),
        ("muster_cpus_in_use", 3.0),
    ];
    for (series, value) in expected {
        assert_eq!(samples(&text).get(series), Some(&value), "{series} in {text}");
    }
    assert!(samples(&text)[r#"muster_http_responses_total{class="4xx"}"#] >= 2.0);
    assert!(!text.contains("secret"));
}

#[test]
fn more_pools_make_no_more_series() {
    let cluster = Cluster::start(MUSTER, &[]);
    post_all(&cluster, "/v1/pools", (0..80).map(|number| json!({"name": format!("p{number}")})));
    cluster.agent("a", &["--pool", "z"]);

    let text = get(&cluster, "/metrics");
    let pools: BTreeSet<_> = text.split("pool=\"").skip(1).filter_map(|rest| rest.split('"').next()).collect();
    assert_eq!(pools.len(), 51);
    assert_eq!(samples(&text)[r#"muster_pool_nodes{pool="(other)",state="ready"}"#], 1.0);
}

#[test]
fn promtool_takes_the_metrics_and_the_alerts_and_every_name_exists() {
    let Some(promtool) = installed("prometheus/usr/bin/promtool") else {
        return skip("it needs target/tools/prometheus");
    };
    let cluster = Cluster::start(MUSTER, &[]);
    let pool = cluster.write("pool.yaml", "{name: spot, provider: {type: local}, price: 1, min: 1, max: 1}");
    cluster.muster(&["pool", "apply", "-f", &pool]).success();
    wait_for("the machine to cost something", || get(&cluster, "/metrics").contains("muster_pool_cost{"));
    let text = get(&cluster, "/metrics");

    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let promtool = |words: &[&str]| {
        let mut command = cluster.program(&promtool);
        command.args(words).current_dir(root.join("deploy/prometheus"));
        let checked = command.stdin(File::open(cluster.write("metrics", &text)).unwrap()).output().unwrap();
        assert!(checked.status.success(), "{checked:?}");
    };
    promtool(&["check", "metrics"]);
    promtool(&["check", "rules", "alerts.yml"]);
    promtool(&["test", "rules", "alerts_test.yml"]);

    let names = |text: &str| -> BTreeSet<_> {
        let words = text.split(|c: char| !c.is_ascii_lowercase() && c != '_');
        words.filter(|word| word.starts_with("muster_")).map(str::to_owned).collect()
    };
    let read = |path| fs::read_to_string(root.join(path)).unwrap();
    let (served, series) = (names(&text), samples(&text));
    let unknown: Vec<_> = names(&read("deploy/prometheus/alerts.yml")).difference(&served).cloned().collect();
    assert!(unknown.is_empty(), "the alerts name {unknown:?}");
    // So the alerts were tested on labels that exist too.
    for line in read("deploy/prometheus/alerts_test.yml").split("series: '").filter(|it| it.starts_with("muster_")) {
        let tested = line.split('\'').next().unwrap().replace("lab", "spot");
        assert!(series.contains_key(tested.as_str()), "there is no {tested}");
    }
    let families = text.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next().map(str::to_owned));
    assert_eq!(names(&read("docs/monitoring.md")), families.collect());
}
