use std::{fs, net::SocketAddr};

use muster_testkit::{
    Cluster, Daemon, Direction, Launch, Network, Postgres, Signal, files_under, json, own_address, process,
    require_root_and, wait_for, wait_for_some,
};

use crate::{
    MUSTER,
    belongings::Belongings,
    cloud::Cloud,
    minio::{Scene, authorized, require_minio},
    pair::{STEPS_DOWN, add_standby, leader_first, wait_for_lead},
    wait_for_line,
};

const TASKS: usize = 60;

/// Strikes while some tasks have ended, some run and some wait. Those that run end while no server leads.
fn every_task_runs_once(cluster: &Cluster, strike: impl FnOnce(&dyn Fn())) {
    let (starts, gate) = (cluster.ledger("starts"), cluster.gate("go"));
    let script = format!("{}; seq 2000; {}; echo task $MUSTER_TASK_INDEX", starts.record(), gate.wait());
    (0..10).for_each(|index| gate.open_for(index));
    let run = cluster.muster_in_background(&["run", "--array", &format!("0-{}", TASKS - 1), "--", "sh", "-c", &script]);
    wait_for("ten tasks to end and four more to start", || starts.len() >= 14);

    strike(&|| gate.open());

    let printed = run.finish().success().text();
    starts.assert_once_each(TASKS);
    assert_eq!(cluster.outcomes("1"), [["succeeded"]; TASKS]);
    let numbers: String = (1..=2000).map(|number| format!("{number}\n")).collect();
    assert!((0..TASKS).all(|index| printed.matches(&format!("{numbers}task {index}\n")).count() == 1));
}

/// With two agents of two CPUs.
fn pair_on(postgres: &Postgres) -> (Cluster, [Daemon; 2]) {
    let (launch, second) = (Launch::flags(&["--db", &postgres.url()]), own_address());
    let cluster = Cluster::new(MUSTER).also_at(second);
    let servers = [cluster.start_server(launch.clone()), add_standby(&cluster, second, &launch)];
    for name in ["a", "b"] {
        cluster.agent(name, &["--cpus", "2"]);
    }
    (cluster, leader_first([&servers[0], &servers[1]]))
}

#[test]
fn failover() {
    require_postgres!();
    let postgres = Postgres::start();
    let (cluster, [leader, standby]) = pair_on(&postgres);
    for file in ["admin.token", "join.token", "ca.pem"] {
        assert_eq!(fs::read(standby.data_dir().join(file)).unwrap(), fs::read(leader.data_dir().join(file)).unwrap());
    }

    every_task_runs_once(&cluster, |go_on| {
        wait_for_lead(&standby, || {
            leader.kill();
            go_on();
        })
    });

    let before = leader.log().matches("standing by").count();
    leader.start();
    wait_for_line(&leader, "standing by", before + 1);
    wait_for_lead(&leader, || assert!(standby.terminate().success()));
    assert_eq!(cluster.muster(&["run", "--", "echo", "back"]).success().text(), "back\n");
}

#[test]
fn failover_from_a_frozen_server() {
    require_postgres!();
    let postgres = Postgres::start();
    let (cluster, [leader, standby]) = pair_on(&postgres);

    every_task_runs_once(&cluster, |go_on| {
        wait_for_lead(&standby, || {
            leader.freeze();
            go_on();
        });
        for agent in cluster.agents() {
            wait_for_line(&agent, "connected as node", 2);
        }
        leader.thaw();
        wait_for_line(&leader, STEPS_DOWN, 1);
    });
}

#[test]
fn failover_from_a_server_that_is_cut_off() {
    require_postgres!();
    require_root_and!(Network::PROGRAMS);
    let network = Network::enter();
    let (hub, machine) = (Network::SERVER.ip(), network.machine());
    let _postgres = Postgres::listening_on(SocketAddr::new(hub, 5432), "");
    let flags = ["--db", &format!("postgres://muster:{}@{hub}/muster", Postgres::PASSWORD)];
    let cluster =
        Cluster::new(MUSTER).listening_on(SocketAddr::new(machine.address().into(), 7420)).also_at(Network::SERVER);
    let leader = cluster.start_server(machine.launch(&flags));
    for name in ["a", "b"] {
        cluster.agent(name, &["--cpus", "2"]);
    }
    let standby = add_standby(&cluster, Network::SERVER, &Launch::flags(&flags));

    every_task_runs_once(&cluster, |go_on| {
        machine.cut(Direction::Both);
        go_on();
        wait_for_line(&standby, "this server leads", 1);
        wait_for_line(&leader, STEPS_DOWN, 1);
        machine.heal();
        wait_for_line(&leader, "standing by", 1);
    });
    assert!(!leader.log().contains(Postgres::PASSWORD) && !standby.log().contains(Postgres::PASSWORD));
}

#[test]
fn a_restart_of_postgres_stops_no_task() {
    require_postgres!();
    let postgres = Postgres::start();
    let cluster = Cluster::start(MUSTER, &["--db", &postgres.url()]);
    cluster.agent("a", &["--cpus", "4"]);

    every_task_runs_once(&cluster, |go_on| {
        postgres.stop();
        go_on();
        wait_for_line(&cluster.server(), "waiting for the database", 1);
        postgres.start_again();
    });
}

/// The server has yet to notice its successor, as when it wakes from a freeze. Its listings need no commit.
#[test]
fn a_former_leader_calls_no_provider() {
    require_postgres!();
    let postgres = Postgres::start();
    let cloud = Cloud::with_server(Launch::flags(&["--db", &postgres.url()]));
    cloud.apply(json!({"min": 1, "max": 1}));
    cloud.wait_for_node(&cloud.wait_for_calls("launch", 1)[0].id(), "ready");
    // The agent's first lines are still to be stored, and that write would end the lead at once.
    wait_for("the node's log", || {
        postgres.sql("SELECT count(*) FROM muster.node_logs WHERE lines LIKE '%connected as%'") != "0"
    });
    cloud.wait_for_calls("list", cloud.calls("list").len() + 10);
    let pulse =
        wait_for_some("the lock", || postgres.sql("SELECT pid FROM pg_locks WHERE locktype = 'advisory'").parse().ok());
    let steps_down = cloud.server().log().matches(STEPS_DOWN).count();

    process::signal(pulse, Signal::STOP);
    postgres.sql("UPDATE muster.leader SET epoch = epoch + 1");
    let before = cloud.calls("list").len();
    wait_for_line(&cloud.server(), STEPS_DOWN, steps_down + 1);

    let after = cloud.calls("list").len();
    process::signal(pulse, Signal::CONT);
    // One may have been under way.
    assert!(after <= before + 1, "{before} calls before, and {after} after");
}

fn the_standby_has_every_file(cluster: &Cluster, second: SocketAddr, launch: &Launch) -> Belongings {
    let first = cluster.start_server(launch.clone());
    let agent = cluster.agent("a", &["--cpus", "1"]);
    let belongings = Belongings::leave(cluster);
    let standby = add_standby(cluster, second, launch);
    cluster.muster(&["node", "drain", "a"]).success();

    first.kill();
    agent.kill();
    wait_for_line(&standby, "this server leads", 1);
    cluster.agent("b", &["--cpus", "1"]);
    belongings
}

#[test]
fn the_standby_has_every_file_in_postgres() {
    require_postgres!();
    let (postgres, second) = (Postgres::start(), own_address());
    let cluster = Cluster::new(MUSTER).also_at(second);
    let belongings = the_standby_has_every_file(&cluster, second, &Launch::flags(&["--db", &postgres.url()]));
    belongings.prove(&cluster);

    for job in [&belongings.ended, &belongings.held] {
        cluster.muster(&["job", "delete", job]).success();
    }
    wait_for("the files to go", || postgres.sql("SELECT count(*) FROM muster.files") == "0");
}

#[test]
fn the_standby_has_every_file_in_object_storage_and_waits_for_it() {
    require_postgres!();
    require_minio!();
    let (postgres, second) = (Postgres::start(), own_address());
    let scene = Scene::around(Cluster::new(MUSTER).also_at(second));
    let launch = authorized(scene.store, &["--db", &postgres.url(), "--storage", "s3://data/muster"]);
    let belongings = the_standby_has_every_file(&scene, second, &launch);
    assert_eq!(postgres.sql("SELECT count(*) FROM muster.files"), "0");

    scene.stop_store();
    scene.muster(&["job", "resume", &belongings.held]).success();
    let log = scene.root().join("logs/standby.1.log");
    wait_for("the task to wait", || fs::read_to_string(&log).unwrap().contains("`each` file cannot be read for now"));
    scene.start_store();
    belongings.prove(&scene);

    for job in [&belongings.ended, &belongings.held] {
        scene.muster(&["job", "delete", job]).success();
    }
    wait_for("only the marker to be left", || files_under(&scene.root().join("minio/data")).len() == 1);
}
