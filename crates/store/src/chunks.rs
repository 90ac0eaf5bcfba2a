//! The index of spooled output. The bytes themselves are in one pack file for each job.

use muster_model::{AssignmentId, JobId, Stream};
use rusqlite::params;

use crate::{
    Durability, Result, Store, View,
    columns::{Cached, capped},
};

/// One stream of one attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct StreamId {
    pub job: JobId,
    pub assignment: AssignmentId,
    pub stream: Stream,
}

/// A stream's chunks follow each other without a gap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Chunk {
    /// In the stream.
    pub start: u64,
    pub length: u64,
    /// In the pack.
    pub position: u64,
}

impl Store {
    /// Their bytes must be on the disk already.
    pub fn add_chunks(&self, chunks: &[(StreamId, Chunk)]) -> Result<()> {
        self.write(Durability::Synced, |db| {
            for (id, chunk) in chunks {
                db.run(
                    "INSERT OR REPLACE INTO chunks VALUES (?, ?, ?, ?, ?, ?)",
                    params![id.job.0, id.assignment.0, id.stream.code(), chunk.start, chunk.length, chunk.position],
                )?;
            }
            Ok(())
        })
    }
}

impl View<'_> {
    pub fn stream_length(&self, id: StreamId) -> Result<u64> {
        let sql = "SELECT start + length FROM chunks WHERE job = ? AND assignment = ? AND stream = ?
                   ORDER BY start DESC LIMIT 1";
        Ok(self.0.first(sql, (id.job.0, id.assignment.0, id.stream.code()), |row| row.get(0))?.unwrap_or(0))
    }

    /// The chunks that hold the bytes from `start` to `end`, cut to fit.
    pub fn chunks(&self, id: StreamId, start: u64, end: u64) -> Result<Vec<Chunk>> {
        self.0.all(
            "SELECT max(start, ?4), min(start + length, ?5) - max(start, ?4), position + max(?4 - start, 0)
             FROM chunks WHERE job = ?1 AND assignment = ?2 AND stream = ?3 AND start < ?5 AND start + length > ?4
                 AND start >= (
                     SELECT max(start) FROM chunks WHERE job = ?1 AND assignment = ?2 AND stream = ?3 AND start <= ?4
                 )
             ORDER BY start",
            (id.job.0, id.assignment.0, id.stream.code(), capped(start), capped(end)),
            |row| Ok(Chunk { start: row.get(0)?, length: row.get(1)?, position: row.get(2)? }),
        )
    }
}
