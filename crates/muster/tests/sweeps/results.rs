//! `muster job results`.

use crate::{cluster_with, submit};

#[test]
fn results_are_sorted_and_their_text_stays_text() {
    let (cluster, _agent) = cluster_with("2");
    let keys = r#"each: [{state: '=1+1', v: 10}, {state: 'a,"b"', v: NaN}, {state: '-1', v: 0.123456789}, {state: "\e[2J", v: 9}]"#;
    let job = submit(&cluster, keys, r#"report "{\"v\": {{v}}, \"@at\": \"+x\"}""#);
    cluster.wait(&job).success();
    let results = |flags: &[&str]| cluster.muster(&[&["job", "results", &job], flags].concat());

    assert_eq!(
        results(&["--csv", "--sort", "metrics.v"]).success().text(),
        "index,state,params.state,v,'@at,metrics.v\n\
         2,succeeded,-1,0.123456789,'+x,0.123456789\n\
         3,succeeded,\x1b[2J,9,'+x,9\n\
         0,succeeded,'=1+1,10,'+x,10\n\
         1,succeeded,\"a,\"\"b\"\"\",NaN,'+x,NaN\n"
    );
    let table = results(&["--sort", "-v"]).success().text();
    assert_eq!(table.lines().map(|line| &line[..1]).collect::<String>(), "i0321");
    assert!(table.contains("  0.123457\n") && !table.contains('\x1b'), "{table}");
    assert!(results(&["--sort", "loss"]).exits_with(2).errors().contains("there are index, state, params.state, v"));
}

#[test]
fn results_have_every_task_of_a_job_of_several_pages() {
    let (cluster, _agent) = cluster_with("1");
    let job = submit(&cluster, "array: 1-5000:2\npool: none", "true");

    let csv = cluster.muster(&["job", "results", &job, "--csv", "--sort", "-index"]).success().text();

    assert!(csv.starts_with("index,state\n4999,pending\n") && csv.ends_with("\n1,pending\n"));
    assert_eq!((csv.lines().count(), crate::results(&cluster, &job).len()), (2501, 2500));
}
