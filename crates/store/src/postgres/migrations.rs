//! Creating, checking and migrating the schema `muster`.

use super::Session;
use crate::{FORMAT, OpenError, Result, sql::Db};

/// Each with the format that it leads to.
pub const ALL: &[(u32, &str)] = &[(2, include_str!("../../migrations/postgres/002_first.sql"))];

fn tables(db: Db<'_>) -> Result<Vec<String>> {
    db.all("SELECT tablename::text FROM pg_tables WHERE schemaname = 'muster'", (), |row| row.get(0))
}

/// `None` if there are no tables yet.
pub fn format(session: &Session) -> Result<Option<u32>, OpenError> {
    let db = Db::Postgres(session);
    let tables = tables(db)?;
    if tables.is_empty() {
        let encoding = db.first("SELECT current_setting('server_encoding')", (), |row| row.get::<String>(0))?;
        return match encoding.filter(|encoding| !["UTF8", "SQL_ASCII"].contains(&encoding.as_str())) {
            Some(encoding) => Err(OpenError::Encoding(encoding)),
            None => Ok(None),
        };
    }
    if !["format", "leader"].iter().all(|own| tables.iter().any(|table| table == own)) {
        return Err(OpenError::Foreign);
    }
    match db.first("SELECT version FROM format", (), |row| row.get(0))? {
        Some(version) if version > FORMAT => Err(OpenError::Newer(version)),
        Some(version) => Ok(Some(version)),
        None => Err(OpenError::Damaged("the table `format` is empty".to_owned())),
    }
}

/// In one transaction, which first copies the records to the schema `muster_format_N`.
pub fn apply(session: &Session, migrations: &[(u32, &str)]) -> Result<(), OpenError> {
    let (db, found) = (Db::Postgres(session), format(session)?);
    let due: Vec<_> = migrations.iter().filter(|(format, _)| found.is_none_or(|found| found < *format)).collect();
    let Some((last, _)) = due.last() else { return Ok(()) };
    session.script("BEGIN")?;
    if let Some(found) = found {
        // The former leader's writes must not fall between the copy and the change.
        session.script(&format!("UPDATE leader SET epoch = epoch + 1; CREATE SCHEMA muster_format_{found}"))?;
        for table in tables(db)?.iter().filter(|table| *table != "files") {
            let table = table.replace('"', "\"\"");
            session.script(&format!(r#"CREATE TABLE muster_format_{found}."{table}" AS TABLE "{table}""#))?;
        }
    // `IF NOT EXISTS` would need the right to create one, also where an administrator has.
    } else if db.first("SELECT 1 FROM pg_namespace WHERE nspname = 'muster'", (), |_| Ok(()))?.is_none() {
        session.script("CREATE SCHEMA muster")?;
    }
    due.iter().try_for_each(|(_, migration)| session.script(migration))?;
    Ok(session.script(&format!("UPDATE format SET version = {last}; COMMIT"))?)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use muster_testkit::{Postgres, require};

    use super::*;
    use crate::postgres::term::Term;

    #[test]
    fn a_migration_is_atomic_and_leaves_a_backup() {
        require!(Postgres::is_installed(), "it needs PostgreSQL, which scripts/tools installs");
        let postgres = Postgres::start();
        let apply = |migrations: &[(u32, &str)]| {
            let (address, patience) = (postgres.url().parse().unwrap(), Duration::from_secs(90));
            apply(&Session::connect(&address, "test", Term::default(), patience).unwrap(), migrations)
        };
        apply(ALL).unwrap();
        assert_eq!(postgres.sql("SELECT version FROM muster.format"), FORMAT.to_string());
        let state = "SELECT version, job FROM muster.format, muster.counters";

        apply(&[(FORMAT + 1, "UPDATE counters SET job = 7"), (FORMAT + 2, "DROP TABLE nothing")]).unwrap_err();
        assert_eq!(postgres.sql(state), format!("{FORMAT}|0"));

        apply(&[(FORMAT + 1, "UPDATE counters SET job = 7")]).unwrap();
        assert_eq!(postgres.sql(state), format!("{}|7", FORMAT + 1));
        assert_eq!(postgres.sql(&format!("SELECT job FROM muster_format_{FORMAT}.counters")), "0");
        assert!(matches!(apply(ALL), Err(OpenError::Newer(_))));
    }
}
