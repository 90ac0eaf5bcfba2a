//! The sending side of a link: one write for each burst of messages.

use std::{collections::VecDeque, io, sync::Arc};

use muster_model::{FileId, Params, TaskId};
use muster_protocol::{link::ToAgent, wire};
use tokio::{
    io::{AsyncWrite, AsyncWriteExt},
    sync::{mpsc, oneshot},
};

use super::{
    GangSecrets,
    job_secrets::JobSecrets,
    params::{Lookup, Tables},
};
use crate::files::Files;

/// A link that is this many bursts behind is closed. Their sizes are bounded by the tasks that the node holds.
const QUEUE: usize = 1 << 16;
const WRITE_BYTES: usize = 64 << 10;

pub struct Outgoing {
    pub message: ToAgent,
    /// With [`ToAgent::Job`]: where its tasks' parameters are.
    pub table: Option<FileId>,
}

/// Dropping it closes the link, after what is queued.
pub struct Outbox {
    burst: Vec<Outgoing>,
    queue: mpsc::Sender<Vec<Outgoing>>,
    _closing: oneshot::Sender<()>,
}

impl Outbox {
    /// Adds the message to the next burst, and says whether it is the first.
    pub fn add(&mut self, outgoing: Outgoing) -> bool {
        self.burst.push(outgoing);
        self.burst.len() == 1
    }

    /// Queues the burst. False if the queue is full; a link that has broken says so by itself.
    pub fn send(&mut self) -> bool {
        !matches!(self.queue.try_send(std::mem::take(&mut self.burst)), Err(mpsc::error::TrySendError::Full(_)))
    }
}

pub struct Writer<W> {
    output: W,
    buffer: Vec<u8>,
    queue: mpsc::Receiver<Vec<Outgoing>>,
    /// Taken from the queue, and not yet encoded.
    backlog: VecDeque<Outgoing>,
    tables: Tables,
    secrets: GangSecrets,
    job_secrets: JobSecrets,
}

/// The last of the three resolves when the outbox is dropped.
pub fn new<W>(
    output: W,
    files: Arc<Files>,
    secrets: GangSecrets,
    job_secrets: JobSecrets,
) -> (Outbox, Writer<W>, oneshot::Receiver<()>) {
    let ((sender, queue), (_closing, closing)) = (mpsc::channel(QUEUE), oneshot::channel());
    let writer = Writer {
        output,
        buffer: Vec::new(),
        queue,
        backlog: VecDeque::new(),
        tables: Tables::new(files),
        secrets,
        job_secrets,
    };
    (Outbox { burst: Vec::new(), queue: sender, _closing }, writer, closing)
}

impl<W: AsyncWrite + Unpin> Writer<W> {
    pub async fn run(mut self) -> io::Result<()> {
        while let Some(Outgoing { mut message, table }) = self.next().await? {
            match &mut message {
                ToAgent::Job(job, run) => {
                    self.tables.begin(*job, table);
                    self.job_secrets.begin(*job, run);
                }
                ToAgent::JobOver(job) => {
                    self.tables.end(*job);
                    self.job_secrets.end(*job);
                }
                ToAgent::Assign(order) => {
                    self.secrets.fill_in(order);
                    self.job_secrets.fill_in(order);
                    if order.params.as_ref().is_ok_and(Vec::is_empty) {
                        order.params = self.params(order.task).await?;
                    }
                }
                _ => {}
            }
            wire::encode(&message, &mut self.buffer);
            if self.buffer.len() >= WRITE_BYTES {
                self.flush().await?;
            }
        }
        self.flush().await?;
        self.output.shutdown().await
    }

    async fn next(&mut self) -> io::Result<Option<Outgoing>> {
        while self.backlog.is_empty() {
            if self.queue.is_empty() {
                self.flush().await?;
            }
            let Some(burst) = self.queue.recv().await else { break };
            self.backlog = burst.into();
        }
        Ok(self.backlog.pop_front())
    }

    /// While the disk is slow to answer, heartbeats go ahead of the rest.
    async fn params(&mut self, task: TaskId) -> io::Result<Result<Params, String>> {
        let mut reading = match self.tables.look_up(task) {
            Lookup::Known(params) => return Ok(params),
            Lookup::Reading(reading) => reading,
        };
        loop {
            let is_heartbeat = |outgoing: &Outgoing| outgoing.message == ToAgent::Heartbeat;
            if self.backlog.iter().any(is_heartbeat) {
                self.backlog.retain(|outgoing| !is_heartbeat(outgoing));
                wire::encode(&ToAgent::Heartbeat, &mut self.buffer);
            }
            self.flush().await?;
            tokio::select! {
                rows = &mut reading => return Ok(self.tables.remember(task, rows)),
                Some(burst) = self.queue.recv(), if self.backlog.len() < QUEUE => self.backlog.extend(burst),
            }
        }
    }

    async fn flush(&mut self) -> io::Result<()> {
        if !self.buffer.is_empty() {
            self.output.write_all(&self.buffer).await?;
            self.output.flush().await?;
            self.buffer.clear();
            self.buffer.shrink_to(2 * WRITE_BYTES);
        }
        Ok(())
    }
}
