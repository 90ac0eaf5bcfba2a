//! Wall clocks that are wrong, and jump.

use jiff::Timestamp;
use muster_testkit::{Clock, Cluster, has_program, require};

use crate::{
    MUSTER, SHORT,
    scene::{HeldJob, assert_no_event, attempts, wait_for_events},
};

const DAY: i64 = 86_400;

fn days_ahead(seconds: i64) -> i64 {
    (seconds - Timestamp::now().as_second() + DAY / 2).div_euclid(DAY)
}

#[test]
fn clock_step() {
    require!(has_program("faketime"), "it needs `faketime`");
    let cluster = Cluster::new(MUSTER);
    let [server_clock, node_clock] = ["server.clock", "node.clock"].map(|name| Clock::new(&cluster, name));
    cluster.start_server(server_clock.launch(SHORT));
    let agent = cluster.agent_with("a", node_clock.launch(&["--cpus", "3"]));
    let job = HeldJob::start(&cluster, "held", 2, &["--timeout", "1h"]);

    for (round, (server_days, node_days)) in [(400, -400), (-400, 400), (0, 0)].into_iter().enumerate() {
        server_clock.set(server_days);
        node_clock.set(node_days);

        // Work goes on, and shows that both clocks have moved.
        let probe = cluster.submit_script(&[], "date +%s");
        cluster.wait(&probe).success();
        let submitted: Timestamp = cluster.job(&probe)["submitted"].as_str().unwrap().parse().unwrap();
        let on_the_node = cluster.logs(&probe, 0).text().trim().parse().unwrap();
        assert_eq!([submitted.as_second(), on_the_node].map(days_ahead), [server_days, node_days]);
        // So does a new connection, whose certificate is judged by the wrong clock.
        agent.restart();
        wait_for_events(&cluster, "agent_restarted", round + 1);
    }

    job.finish_unharmed();
    assert_no_event(&cluster, "node_lost");
}

#[test]
fn clock_step_back_delays_no_deadline() {
    require!(has_program("faketime"), "it needs `faketime`");
    let cluster = Cluster::new(MUSTER);
    let clock = Clock::new(&cluster, "clock");
    cluster.start_server(clock.launch(SHORT));
    let agent = cluster.agent_with("a", clock.launch(&[]));

    let job = cluster.submit_script(&["--timeout", "2s"], &format!("{}; sleep 600", clock.setting(-1)));
    cluster.wait(&job).exits_with(1);
    let attempt = &attempts(&cluster, &job, 0)[0];
    assert_eq!(attempt["outcome"], "timed_out");
    assert!((2.0..600.0).contains(&attempt["elapsed_seconds"].as_f64().unwrap()), "{attempt}");

    agent.freeze();
    clock.set(-2);
    cluster.wait_for_node("a", "lost");
}
