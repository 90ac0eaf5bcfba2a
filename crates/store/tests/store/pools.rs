use muster_model::{
    FileId, PoolFile, PoolSpec, Setup, WallTime,
    pool_file::PoolDraft,
    records::{Batch, Counters},
    scaling::{Machine, MachinePhase},
};
use muster_store::Store;

use crate::samples::*;

fn id(digit: &str) -> FileId {
    digit.repeat(64).try_into().unwrap()
}

fn pool(name: &str, archive: &str) -> PoolSpec {
    let files = vec![PoolFile { target: "/opt/app".into(), archive: id(archive), is_folder: true }];
    PoolSpec { name: name.into(), setup: Setup { files, ..Setup::default() }.into(), ..PoolSpec::default() }
}

fn put(store: &Store, name: &str, archive: Option<&str>) {
    let pools = [(name.to_owned(), archive.map(|archive| pool(name, archive)))].into();
    store.commit(&Batch { pools, ..Batch::default() }).unwrap();
}

#[test]
fn pools_are_replaced_and_removed_by_name() {
    let folder = Folder::new();
    let store = folder.open();
    for (name, archive) in [("spot", Some("a")), ("gpu", Some("a")), ("spot", Some("b")), ("gpu", None)] {
        put(&store, name, archive);
    }
    drop(store);
    assert_eq!(folder.open().snapshot().unwrap().pools, [pool("spot", "b")]);
}

#[test]
fn a_pools_file_is_used_until_it_is_both_replaced_and_released() {
    let folder = Folder::new();
    let store = folder.open();
    let used = || ["a", "b"].map(|archive| store.read(|view| view.is_file_used(&id(archive))).unwrap());
    put(&store, "spot", Some("a"));
    assert_eq!(used(), [true, false]);
    put(&store, "spot", Some("b"));
    let former = store.read(|view| view.former_files()).unwrap();
    assert_eq!((former.len(), &former[0].file, used()), (1, &id("a"), [true, true]));

    put(&store, "spot", Some("a"));
    store.release_former_file(&former[0]).unwrap();
    assert_eq!(used(), [true, true]);
    store.release_former_file(&store.read(|view| view.former_files()).unwrap()[0]).unwrap();
    assert_eq!(used(), [true, false]);
}

#[test]
fn machines_their_counter_and_their_agent_outlast_a_restart() {
    let folder = Folder::new();
    let store = folder.open();
    let file = format!("name: spot\nprovider: {{type: local}}\nmax: 2\nagent: {{file: {}}}", id("a"));
    let spec = PoolDraft::parse("pool.yaml", file.as_bytes()).unwrap().spec;
    let machine = |number, phase| Machine {
        name: format!("m{number}"),
        number,
        pool: "spot".into(),
        shape: Default::default(),
        agent: Some(id("a")),
        launched: WallTime(7),
        phase,
    };
    let launched = [1, 2].map(|number| (format!("m{number}"), Some(machine(number, MachinePhase::Launching))));
    let (pools, counters) =
        ([("spot".into(), Some(spec.clone()))].into(), Counters { machine: 2, ..Counters::default() });
    store.commit(&Batch { pools, machines: launched.into(), counters: Some(counters), ..Batch::default() }).unwrap();
    let machines = [("m1".into(), None), ("m2".into(), Some(machine(2, MachinePhase::Joined)))].into();
    store.commit(&Batch { machines, ..Batch::default() }).unwrap();
    drop(store);

    let store = folder.open();
    let snapshot = store.snapshot().unwrap();
    assert_eq!((snapshot.counters.machine, snapshot.pools), (2, vec![spec]));
    assert_eq!(snapshot.machines, [machine(2, MachinePhase::Joined)]);
    assert!(store.read(|view| view.is_file_used(&id("a"))).unwrap());
}
