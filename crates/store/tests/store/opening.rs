use std::{fs, os::unix::fs::PermissionsExt};

use muster_model::{IndexSet, JobState};
use muster_store::{OpenError, Store};
use rusqlite::Connection;

use crate::samples::*;

fn used_folder() -> Folder {
    let folder = Folder::sqlite();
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
    let folder = Folder::sqlite();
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
    let folder = Folder::sqlite();
    let _first = folder.open();
    assert!(matches!(Store::open(&folder.path()), Err(OpenError::InUse)));
}

#[test]
fn a_crash_while_creating_leaves_no_obstacle() {
    let folder = Folder::sqlite();
    fs::write(folder.0.path().join("muster.db-new"), b"SQLite format 3\0 and no more").unwrap();
    assert!(folder.open().snapshot().unwrap().jobs.is_empty());
}

#[test]
fn only_its_owner_reads_a_database() {
    let folder = used_folder();
    assert_eq!(fs::metadata(folder.path()).unwrap().permissions().mode() & 0o777, 0o600);
}

/// With one event, and in the way of the next format's last table if `is_blocked`.
fn first_format(is_blocked: bool) -> Folder {
    let folder = Folder::sqlite();
    let old = Connection::open(folder.path()).unwrap();
    old.execute_batch(include_str!("../../migrations/sqlite/001_first.sql")).unwrap();
    old.pragma_update(None, "application_id", i32::from_be_bytes(*b"Mstr")).unwrap();
    old.execute_batch("PRAGMA user_version = 1; INSERT INTO events VALUES (1, 0, 'old', '', NULL, NULL, NULL)")
        .unwrap();
    old.execute_batch(if is_blocked { "CREATE TABLE job_sizes (x)" } else { "" }).unwrap();
    folder
}

fn format_and_event_columns(path: &std::path::Path) -> (u32, u32) {
    let sql =
        "SELECT user_version, (SELECT count(*) FROM pragma_table_info('events')) FROM pragma_user_version, events";
    Connection::open(path).unwrap().query_row(sql, [], |row| Ok((row.get(0)?, row.get(1)?))).unwrap()
}

#[test]
fn a_migration_leaves_a_backup() {
    let folder = first_format(false);
    let events = folder.open().read(|view| view.events(&Default::default(), None, 9)).unwrap();
    assert_eq!(events[0].1.kind, "old");
    assert_eq!(format_and_event_columns(&folder.path()).0, muster_store::FORMAT);
    let backup = folder.0.path().join("muster.db-format-1");
    assert_eq!(format_and_event_columns(&backup), (1, 7));
    assert_eq!(fs::metadata(backup).unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn a_migration_that_fails_changes_nothing() {
    let folder = first_format(true);
    assert!(Store::open(&folder.path()).err().unwrap().to_string().contains("job_sizes"));
    assert_eq!(format_and_event_columns(&folder.path()), (1, 7));
}
