//! The index of spooled output. The bytes themselves are in pack files.

use muster_model::{AssignmentId, JobId, Stream};

use crate::{
    Durability, Result, Store, View,
    sql::{params, tables::CHUNKS},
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
    /// In the file.
    pub position: u64,
    /// Names the file: 0 is the job's own pack, and any other number one that was written once.
    pub segment: u64,
}

impl Store {
    /// Their bytes must be on the disk already.
    pub fn add_chunks(&self, chunks: &[(StreamId, Chunk)]) -> Result<()> {
        let row = |(id, chunk): &(StreamId, Chunk)| {
            let Chunk { start, length, position, segment } = *chunk;
            params![id.job.0, id.assignment.0, id.stream.code(), start, length, position, segment]
        };
        self.write(Durability::Synced, |db| db.put(&CHUNKS, chunks.iter().map(row)))
    }
}

impl View<'_> {
    pub fn stream_length(&self, id: StreamId) -> Result<u64> {
        let sql = "SELECT start + length FROM chunks WHERE job = ? AND assignment = ? AND stream = ?
                   ORDER BY start DESC LIMIT 1";
        Ok(self.0.first(sql, (id.job.0, id.assignment.0, id.stream.code()), |row| row.get(0))?.unwrap_or(0))
    }

    /// The first `limit` chunks that hold the bytes from `start` to `end`, cut to fit.
    pub fn chunks(&self, id: StreamId, start: u64, end: u64, limit: usize) -> Result<Vec<Chunk>> {
        self.0.all(
            "SELECT start, length, position, segment
             FROM chunks WHERE job = ?1 AND assignment = ?2 AND stream = ?3 AND start < ?5 AND start + length > ?4
                 AND start >= (
                     SELECT max(start) FROM chunks WHERE job = ?1 AND assignment = ?2 AND stream = ?3 AND start <= ?4
                 )
             ORDER BY start LIMIT ?6",
            (id.job.0, id.assignment.0, id.stream.code(), start, end, limit),
            |row| {
                let (own, length, position): (u64, u64, u64) = (row.get(0)?, row.get(1)?, row.get(2)?);
                let (from, to) = (own.max(start), (own + length).min(end));
                Ok(Chunk { start: from, length: to - from, position: position + from - own, segment: row.get(3)? })
            },
        )
    }
}
