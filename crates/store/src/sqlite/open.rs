//! Creating, checking and migrating the database file.

use std::{
    fs::{self, File, TryLockError},
    io,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    sync::Mutex,
    time::Duration,
};

use rusqlite::{Connection, OpenFlags, config::DbConfig};

use super::{Sqlite, Writer};
use crate::{Durability, Engine, FORMAT, OpenError, Result, Store};

/// `user_version` counts how many of them a database has had.
const MIGRATIONS: [&str; FORMAT as usize] =
    [include_str!("../../migrations/sqlite/001_first.sql"), include_str!("../../migrations/sqlite/002_operation.sql")];
const APPLICATION_ID: i32 = i32::from_be_bytes(*b"Mstr");
/// Every page of a file up to this size is checked at the start. In a larger one, damage shows when it is read.
const CHECKED_BYTES: u64 = 32 << 20;
pub(super) const BUSY_DEADLINE: Duration = Duration::from_secs(10);

impl Store {
    /// Creates the database if there is none.
    pub fn open(path: &Path) -> Result<Self, OpenError> {
        // SQLite would take a relative path that starts with `file:` for a URL.
        let path = std::path::absolute(path)?;
        let lock = lock_and_create(&path)?;
        let (mut connection, version) = connect_and_check(&path)?;
        connection.execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 8388608;
             PRAGMA temp_store = MEMORY; PRAGMA cache_size = -32768;",
        )?;
        if version < MIGRATIONS.len() {
            copy(&connection, &beside(&path, &format!("-format-{version}")))?;
            migrate(&mut connection, version)?;
        }
        let writer = Mutex::new(Writer { connection, durability: Durability::Synced });
        Ok(Self { engine: Engine::Sqlite(Box::new(Sqlite { path, readers: Mutex::default(), writer, _lock: lock })) })
    }

    /// Opens a copy, so that a database of an older format stays as its own release needs it.
    pub fn open_copy(path: &Path, copy_path: &Path) -> Result<Self, OpenError> {
        let path = std::path::absolute(path)?;
        fs::metadata(&path)?;
        let _lock = lock_and_create(&path)?;
        copy(&connect_and_check(&path)?.0, copy_path)?;
        Self::open(copy_path)
    }
}

fn lock_and_create(path: &Path) -> Result<File, OpenError> {
    let lock = private_file(&beside(path, "-lock"))?;
    lock.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => OpenError::InUse,
        TryLockError::Error(error) => error.into(),
    })?;
    if !path.try_exists()? {
        if log_bytes(path) > 0 {
            return Err(OpenError::Damaged(format!("only its log, {}, is left", beside(path, "-wal").display())));
        }
        create(path)?;
    }
    Ok(lock)
}

fn connect_and_check(path: &Path) -> Result<(Connection, usize), OpenError> {
    let (bytes, has_log) = (fs::metadata(path)?.len(), log_bytes(path) > 0);
    if bytes == 0 {
        return Err(OpenError::Damaged("the file is empty".into()));
    }
    let connection = connect(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    // Closing would otherwise write the log into a file that is being refused.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, has_log)?;
    let version = check(&connection, bytes)?;
    Ok((connection, version))
}

pub(super) fn log_bytes(path: &Path) -> u64 {
    fs::metadata(beside(path, "-wal")).map_or(0, |log| log.len())
}

pub(super) fn reader(path: &Path) -> Result<Connection> {
    Ok(connect(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?)
}

fn connect(path: &Path, access: OpenFlags) -> rusqlite::Result<Connection> {
    let connection = Connection::open_with_flags(path, access | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    connection.busy_timeout(BUSY_DEADLINE)?;
    connection.set_prepared_statement_cache_capacity(64);
    Ok(connection)
}

/// The file gets its name only when it is whole, so a crash leaves nothing that looks like a damaged database.
fn create(path: &Path) -> Result<(), OpenError> {
    let draft = beside(path, "-new");
    let file = private_file(&draft)?;
    file.set_len(0)?;
    let mut connection = connect(&draft, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    connection.execute_batch("PRAGMA synchronous = OFF; PRAGMA auto_vacuum = INCREMENTAL;")?;
    connection.pragma_update(None, "application_id", APPLICATION_ID)?;
    migrate(&mut connection, 0)?;
    connection.execute_batch("PRAGMA journal_mode = WAL")?;
    connection.close().map_err(|(_, error)| error)?;
    Ok(publish(&file, &draft, path)?)
}

pub(super) fn copy(connection: &Connection, path: &Path) -> Result<(), OpenError> {
    let draft = beside(&std::path::absolute(path)?, "-new");
    let file = private_file(&draft)?;
    file.set_len(0)?;
    if let Err(error) = connection.execute("VACUUM INTO CAST(? AS TEXT)", [draft.as_os_str().as_encoded_bytes()]) {
        // On a full disk, leave the room to the database.
        let _ = fs::remove_file(&draft);
        return Err(OpenError::NoCopy(path.to_owned(), error));
    }
    Ok(publish(&file, &draft, path)?)
}

fn publish(file: &File, draft: &Path, path: &Path) -> io::Result<()> {
    file.sync_all()?;
    fs::rename(draft, path)?;
    draft.parent().map_or(Ok(()), |folder| File::open(folder)?.sync_all())
}

/// Gives the number of migrations that the database has had.
fn check(connection: &Connection, bytes: u64) -> Result<usize, OpenError> {
    if connection.pragma_query_value(None, "application_id", |row| row.get::<_, i32>(0))? != APPLICATION_ID {
        return Err(OpenError::Foreign);
    }
    let version = connection.pragma_query_value(None, "user_version", |row| row.get::<_, i32>(0))?.cast_unsigned();
    if version as usize > MIGRATIONS.len() {
        return Err(OpenError::Newer(version));
    }
    if bytes <= CHECKED_BYTES {
        let verdict: String = connection.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
        if verdict != "ok" {
            return Err(OpenError::Damaged(verdict.lines().last().unwrap_or_default().to_owned()));
        }
    }
    Ok(version as usize)
}

fn migrate(connection: &mut Connection, version: usize) -> rusqlite::Result<()> {
    let transaction = connection.transaction()?;
    for migration in &MIGRATIONS[version..] {
        transaction.execute_batch(migration)?;
    }
    transaction.pragma_update(None, "user_version", MIGRATIONS.len())?;
    transaction.commit()
}

fn private_file(path: &Path) -> io::Result<File> {
    File::options().create(true).truncate(false).write(true).mode(0o600).open(path)
}

fn beside(path: &Path, ending: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(ending);
    name.into()
}
