//! `grid` and `random`, from the file to the task.

use muster_testkit::{Value, has_program, json, require};

use crate::{api, cluster_with, results};

#[test]
fn tasks_get_the_values_that_a_dry_run_shows_as_they_were_typed() {
    let (cluster, _agent) = cluster_with("2");
    let file = cluster.write(
        "job.yaml",
        "command: printf '%s|' {{word}} {{id}} $MUSTER_PARAM_LR\n\
         grid: {word: [no, 'a $b'], id: [007, 1.10]}\n\
         random: {samples: 2, seed: 5, lr: {log_uniform: [1e-4, 1]}}",
    );
    let preview = cluster.json(&["submit", "-f", &file, "--dry-run"]);

    let job = cluster.submit(&["-f", &file]);

    cluster.wait(&job).success();
    let tasks = cluster.tasks(&job);
    let [first, second] = [0, 4].map(|index| tasks[index]["params"]["lr"].as_str().unwrap());
    let expected = [first, second].map(|lr| format!("no|007|{lr}|a $b|007|{lr}|no|1.10|{lr}|a $b|1.10|{lr}|"));
    assert_eq!(cluster.muster(&["logs", &job]).success().text(), expected.concat());
    assert!(first != second && preview["tasks"] == 8);
    (0..5).for_each(|index| assert_eq!(preview["first"][index]["params"], tasks[index]["params"]));
}

#[test]
fn the_api_takes_a_sweep_of_ten_million_and_refuses_a_bad_one_by_its_line() {
    require!(has_program("curl"), "it needs `curl`");
    let (cluster, _agent) = cluster_with("1");
    let digits: Vec<_> = (0..10).collect();
    let grid: Value = ["a", "b", "c", "d", "e", "f", "g"].map(|name| (name, digits.clone())).into_iter().collect();

    let largest = api(&cluster, "jobs", Some(&json!({"command": "x", "pool": "none", "grid": grid}).to_string()));
    api(&cluster, "jobs", Some(r#"{"command": "true", "grid": {"v": [1.10]}}"#));
    let refusal = api(&cluster, "jobs", Some("{\"command\": \"x\",\n\"grid\": {\"v\": []}}"));

    assert_eq!(largest["tasks"]["pending"], 10_000_000);
    let last = api(&cluster, "jobs/1/results?after=9999998", None);
    assert_eq!((&last["rows"][0]["params"]["a"], &last["more"]), (&json!("9"), &json!(false)));
    assert_eq!(results(&cluster, "2")[0]["params"], json!({"v": "1.10"}));
    assert!(refusal["message"].as_str().unwrap().contains(r#":2: grid: "v" needs a list"#), "{refusal}");
}
