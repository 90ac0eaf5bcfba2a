//! The thread that stores shipped output. All that arrived during one sync shares the next.

use std::{collections::BTreeMap, io, panic, sync::Arc, thread};

use anyhow::Result;
use bytes::Bytes;
use muster_model::JobId;
use muster_store::{Chunk, Store, StreamId};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};

use super::{Packs, packs::Written};
use crate::{
    driver::Stopping,
    news::{News, Topic},
    vitals::Vitals,
};

const QUEUE: usize = 1024;
/// Of different jobs' packs, where each write is a request.
const WRITERS: usize = 8;
/// The bytes that are being received or stored. The rest of a flood waits on the nodes.
const MEMORY_BYTES: usize = 64 << 20;

pub struct Shipments {
    queue: mpsc::Sender<Piece>,
    memory: Arc<Semaphore>,
}

pub struct Room(#[expect(dead_code, reason = "held until it is dropped")] OwnedSemaphorePermit);

#[derive(Clone, Debug)]
pub enum Shipped {
    /// This much of the stream is durable.
    Stored(u64),
    JobDeleted,
    Failed(String),
}

struct Piece {
    stream: StreamId,
    offset: u64,
    bytes: Bytes,
    answer: oneshot::Sender<Shipped>,
    _room: Room,
}

impl Shipments {
    pub fn start(vitals: &Vitals, packs: Arc<Packs>, store: Arc<Store>, news: Arc<News>) -> io::Result<Self> {
        let (queue, mut pieces) = mpsc::channel(QUEUE);
        vitals.thread("output", move || {
            let (mut group, mut last_failure) = (Vec::new(), String::new());
            while pieces.blocking_recv_many(&mut group, QUEUE) > 0 {
                let answers = store_group(&group, &packs, &store);
                news.publish(group.iter().map(|piece| Topic::Output(piece.stream.assignment)));
                for (piece, answer) in group.drain(..).zip(answers) {
                    if let Shipped::Failed(cause) = &answer
                        && *cause != last_failure
                    {
                        last_failure.clone_from(cause);
                        tracing::warn!("the output of job {} stays on its nodes for now: {cause}", piece.stream.job);
                    }
                    let _ = piece.answer.send(answer);
                }
            }
            Ok(())
        })?;
        Ok(Self { queue, memory: Arc::new(Semaphore::new(MEMORY_BYTES)) })
    }

    /// Call it before receiving the bytes.
    pub async fn room_for(&self, bytes: u32) -> Result<Room, Stopping> {
        self.memory.clone().acquire_many_owned(bytes).await.map(Room).map_err(|_| Stopping)
    }

    /// Keeps the part of the bytes that continues the stream, so a repeat does no harm.
    pub async fn store(&self, stream: StreamId, offset: u64, bytes: Bytes, room: Room) -> Result<Shipped, Stopping> {
        let (answer, answered) = oneshot::channel();
        self.queue.send(Piece { stream, offset, bytes, answer, _room: room }).await.map_err(|_| Stopping)?;
        answered.await.map_err(|_| Stopping)
    }
}

/// An answer for each piece. Trouble with one job's pack is that job's alone.
fn store_group(group: &[Piece], packs: &Packs, store: &Store) -> Vec<Shipped> {
    let _writing = packs.writing();
    let mut by_job = BTreeMap::<JobId, Vec<&Piece>>::new();
    for piece in group {
        by_job.entry(piece.stream.job).or_default().push(piece);
    }
    let store_jobs = |jobs: &[(JobId, Vec<&Piece>)]| {
        let mut chunks = Vec::new();
        let outcomes: Vec<_> =
            jobs.iter().map(|(job, pieces)| (*job, append(*job, pieces, packs, store, &mut chunks))).collect();
        (outcomes, chunks)
    };
    let by_job: Vec<_> = by_job.into_iter().collect();
    let stored = match by_job.len() {
        2.. if !packs.is_local() => thread::scope(|scope| {
            let shares = by_job.chunks(by_job.len().div_ceil(WRITERS));
            let writers: Vec<_> = shares.map(|share| scope.spawn(|| store_jobs(share))).collect();
            writers.into_iter().map(|writer| writer.join().unwrap_or_else(|it| panic::resume_unwind(it))).collect()
        }),
        _ => vec![store_jobs(&by_job)],
    };
    let (mut outcomes, mut chunks) = (BTreeMap::new(), Vec::new());
    for (some_outcomes, some_chunks) in stored {
        outcomes.extend(some_outcomes);
        chunks.extend(some_chunks);
    }
    let indexed = if chunks.is_empty() { Ok(()) } else { store.add_chunks(&chunks) };

    let answer = |piece: &Piece| match (&indexed, &outcomes[&piece.stream.job]) {
        (Err(error), _) => Shipped::Failed(format!("cannot write to the database: {error}")),
        (_, Err(error)) => Shipped::Failed(format!("cannot write to the pack file: {error}")),
        (_, Ok(None)) => Shipped::JobDeleted,
        (_, Ok(Some(lengths))) => Shipped::Stored(lengths[&piece.stream]),
    };
    group.iter().map(answer).collect()
}

/// Gives the lengths that the streams have once `chunks` are indexed, or `None` if the job is gone.
fn append(
    job: JobId,
    pieces: &[&Piece],
    packs: &Packs,
    store: &Store,
    chunks: &mut Vec<(StreamId, Chunk)>,
) -> Result<Option<BTreeMap<StreamId, u64>>> {
    let lengths = store.read(|view| {
        let lengths = pieces.iter().map(|piece| Ok((piece.stream, view.stream_length(piece.stream)?)));
        view.job(job)?.map(|_| lengths.collect::<Result<BTreeMap<_, _>>>()).transpose()
    })?;
    let Some(mut lengths) = lengths else { return Ok(None) };

    let mut fresh = Vec::new();
    for piece in pieces {
        let length = lengths.entry(piece.stream).or_default();
        let unseen = length.checked_sub(piece.offset).and_then(|seen| piece.bytes.get(usize::try_from(seen).ok()?..));
        if let Some(bytes) = unseen.filter(|bytes| !bytes.is_empty()) {
            fresh.push((piece.stream, *length, bytes));
            *length += bytes.len() as u64;
        }
    }
    if !fresh.is_empty() {
        let Written { segment, mut position } = packs.append(job, fresh.iter().map(|(_, _, bytes)| *bytes))?;
        for (stream, start, bytes) in fresh {
            let length = bytes.len() as u64;
            chunks.push((stream, Chunk { start, length, position, segment }));
            position += length;
        }
    }
    Ok(Some(lengths))
}
