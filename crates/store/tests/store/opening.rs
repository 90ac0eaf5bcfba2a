use std::{fs, os::unix::fs::PermissionsExt};

use muster_model::{IndexSet, JobState};
use muster_store::{OpenError, Store};
use rusqlite::Connection;

use crate::samples::*;

fn used_folder() -> Folder {
    let folder = Folder::new();
    folder.open().commit(&submit(JOB, IndexSet::counting(1), progress(JobState::Pending, 0))).unwrap();
    folder
}

fn refusal(folder: &Folder) -> OpenError {
    let before = fs::read(folder.path()).ok();
    let error = Store::open(&folder.path()).err().expect("a refusal");
    assert!(before == fs::read(folder.path()).ok(), "the file was changed");
    assert_eq!(error.to_string().lines().count(), 1);
    error
}

#[test]
fn a_newer_database_is_refused() {
    let folder = used_folder();
    Connection::open(folder.path()).unwrap().execute_batch("PRAGMA user_version = 99").unwrap();
    assert!(matches!(refusal(&folder), OpenError::Newer(99)));
}

#[test]
fn the_log_of_a_refused_database_stays_out_of_it() {
    let folder = used_folder();
    let crashed = Connection::open(folder.path()).unwrap();
    crashed.set_db_config(rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true).unwrap();
    crashed.execute_batch("PRAGMA user_version = 99").unwrap();
    drop(crashed);
    assert!(matches!(refusal(&folder), OpenError::Newer(99)));

    fs::remove_file(folder.path()).unwrap();
    assert!(refusal(&folder).to_string().contains("only its log"));
}

#[test]
fn another_programs_database_is_refused() {
    let folder = Folder::new();
    Connection::open(folder.path()).unwrap().execute_batch("CREATE TABLE recipes (name)").unwrap();
    assert!(matches!(refusal(&folder), OpenError::Foreign));
}

#[test]
fn a_damaged_database_is_refused() {
    let damages: [fn(&mut Vec<u8>); 4] = [
        |bytes| bytes.clear(),
        |bytes| bytes.truncate(bytes.len() / 2),
        |bytes| bytes[..100].fill(b'x'),
        |bytes| bytes[5 * 4096..6 * 4096].fill(0xff),
    ];
    for damage in damages {
        let folder = used_folder();
        let mut bytes = fs::read(folder.path()).unwrap();
        damage(&mut bytes);
        fs::write(folder.path(), bytes).unwrap();
        assert!(matches!(refusal(&folder), OpenError::Damaged(_)));
    }
}

#[test]
fn a_database_has_one_server() {
    let folder = Folder::new();
    let _first = folder.open();
    assert!(matches!(Store::open(&folder.path()), Err(OpenError::InUse)));
}

#[test]
fn a_crash_while_creating_leaves_no_obstacle() {
    let folder = Folder::new();
    fs::write(folder.0.path().join("muster.db-new"), b"SQLite format 3\0 and no more").unwrap();
    assert!(folder.open().snapshot().unwrap().jobs.is_empty());
}

#[test]
fn only_its_owner_reads_a_database() {
    let folder = used_folder();
    assert_eq!(fs::metadata(folder.path()).unwrap().permissions().mode() & 0o777, 0o600);
}
