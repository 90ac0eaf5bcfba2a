//! Copying all records: into a backup, which is always a SQLite file, and out of one.

use std::path::Path;

use muster_model::records::Counters;

use crate::{
    Durability, Engine, OpenError, Result, Store, View,
    sql::{Db, Value, tables},
};

const BATCH_BYTES: usize = 4 << 20;

/// How far each kind of id moves on.
#[derive(Clone, Copy, Debug)]
pub struct Skips {
    pub counters: Counters,
    pub events: u64,
}

impl Store {
    /// Writes the records as they stand at one moment to a new SQLite file, while commits go on.
    pub fn copy_to_file(&self, path: &Path) -> Result<(), OpenError> {
        match &self.engine {
            Engine::Sqlite(sqlite) => sqlite.copy_to(path),
            Engine::Postgres(_) => Ok(Self::open(path)?.replace_with(self)?),
        }
    }

    /// Gives this store the records of another in the place of its own, in one transaction.
    pub fn replace_with(&self, source: &Self) -> Result<()> {
        source.read(|View(from)| {
            self.write(Durability::Synced, |to| {
                tables::ALL.iter().try_for_each(|table| copy(table, *from, to))?;
                if let Db::Postgres(session) = to {
                    session.script("SELECT setval('notifications_number_seq', max(number)) FROM notifications")?;
                }
                Ok(())
            })
        })
    }

    /// For records that are older than ids which have been given out.
    pub fn skip_ids(&self, Skips { counters: by, events }: Skips) -> Result<()> {
        self.write(Durability::Synced, |db| {
            db.run(
                "UPDATE counters SET job = job + ?, node = node + ?, assignment = assignment + ?, machine = machine + ?",
                (by.job.0, by.node.0, by.assignment.0, by.machine),
            )?;
            // The next id follows the newest event's. By way of the negative, no two ever share one.
            db.run("UPDATE events SET id = -id", ())?;
            db.run("UPDATE events SET id = ? - id", [events])
        })
    }
}

fn copy(table: &tables::Table, from: Db<'_>, to: Db<'_>) -> Result<()> {
    to.run(&format!("DELETE FROM {}", table.name), ())?;
    let (mut rows, mut bytes) = (Vec::new(), 0);
    from.each(&table.select_all(), (), |row| {
        let values = table.kinds().enumerate().map(|(column, kind)| row.copy(column, kind));
        let values = values.collect::<Result<Vec<_>>>()?;
        bytes += values.iter().map(size_in_memory).sum::<usize>();
        rows.push(values);
        if bytes >= BATCH_BYTES {
            bytes = 0;
            to.put(table, rows.drain(..))?;
            to.flush()?;
        }
        Ok(())
    })?;
    to.put(table, rows)
}

fn size_in_memory(value: &Value<'_>) -> usize {
    size_of::<Value<'_>>()
        + match value {
            Value::Text(text) => text.len(),
            Value::Bytes(bytes) => bytes.len(),
            _ => 0,
        }
}
