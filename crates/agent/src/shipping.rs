//! Sends spooled output to the server, while the task runs and after it.

use std::{
    collections::HashMap,
    fs::{self, File},
    io::{self, Read, Seek, SeekFrom},
    path::Path,
    sync::Arc,
    time::Duration,
};

use muster_agent_core::Input;
use muster_keeper::layout::Layout;
use muster_model::{AssignmentId, Stream, exit::StreamSizes};
use muster_protocol::wire::{self, Stored};
use reqwest::{Method, StatusCode};
use tokio::sync::{Semaphore, watch};

use crate::{
    disk::Disk,
    events::Events,
    remote::{Remote, Retry, cause_of, refusal},
};

const CONCURRENT_REQUESTS: usize = 4;
/// Each costs the server two syncs.
const CHUNK_BYTES: u64 = wire::MAX_CHUNK_BYTES as u64;
const SMALLEST_CHUNK_BYTES: u64 = 32 << 10;
const FIRST_CHUNK_BYTES: u64 = 1 << 20;
const REQUEST_DEADLINE: Duration = Duration::from_secs(20);
/// A spool file that still cannot be read after about a minute is given up, so that the result can leave.
const READ_TRIES: u32 = 40;

pub struct Shipping {
    carrier: Carrier,
    /// Every attempt that has files in the spool.
    cargo: HashMap<AssignmentId, watch::Sender<Cargo>>,
}

#[derive(Clone, Copy, Default)]
struct Cargo {
    sizes: StreamSizes,
    complete: bool,
}

#[derive(Clone)]
struct Carrier {
    layout: Layout,
    remote: Remote,
    events: Events,
    disk: Disk,
    requests: Arc<Semaphore>,
}

enum Setback {
    Unwanted,
    /// The file is missing or too short.
    Lost,
    Unreadable(io::Error),
    Unsent(String),
}

impl Shipping {
    pub fn new(layout: Layout, remote: Remote, events: Events) -> Self {
        let (disk, requests) = (Disk::with_threads(CONCURRENT_REQUESTS), Arc::new(Semaphore::new(CONCURRENT_REQUESTS)));
        Self { carrier: Carrier { layout, remote, events, disk, requests }, cargo: HashMap::new() }
    }

    /// This much is in the spool, and more may come.
    pub fn grow(&mut self, id: AssignmentId, sizes: StreamSizes) {
        self.update(id, Cargo { sizes, complete: false });
    }

    /// Ends in [`Input::Shipped`].
    pub fn complete(&mut self, id: AssignmentId, sizes: StreamSizes) {
        self.update(id, Cargo { sizes, complete: true });
    }

    fn update(&mut self, id: AssignmentId, cargo: Cargo) {
        let sender = self.cargo.entry(id).or_insert_with(|| {
            let (sender, receiver) = watch::channel(Cargo::default());
            tokio::spawn(self.carrier.clone().carry(id, receiver));
            sender
        });
        sender.send_replace(cargo);
    }

    pub fn forget(&mut self, id: AssignmentId) {
        if self.cargo.remove(&id).is_some() {
            self.discard(id);
        }
    }

    pub fn discard(&self, id: AssignmentId) {
        let layout = self.carrier.layout.clone();
        self.carrier.disk.run_behind(move || {
            for path in Stream::ALL.iter().flat_map(|&stream| [layout.spooled(id, stream), layout.ring(id, stream)]) {
                // Most of them never existed. One that stays is swept by the next agent.
                let _ = fs::remove_file(path);
            }
        });
    }
}

impl Carrier {
    async fn carry(self, id: AssignmentId, mut news: watch::Receiver<Cargo>) {
        let mut stored = [0; Stream::ALL.len()];
        while news.changed().await.is_ok() {
            let cargo = *news.borrow_and_update();
            for (&stream, stored) in Stream::ALL.iter().zip(&mut stored) {
                self.catch_up(id, stream, stored, cargo).await;
            }
            if cargo.complete {
                return self.events.tell(Input::Shipped(id)).await;
            }
        }
    }

    async fn catch_up(&self, id: AssignmentId, stream: Stream, stored: &mut u64, cargo: Cargo) {
        let size = cargo.sizes.of(stream);
        let mut retry = Retry::default();
        // It shrinks with each failure, until it fits through a slow line within the deadline.
        let mut chunk = FIRST_CHUNK_BYTES;
        let mut read_failures = 0;
        while *stored < size {
            let cause = match self.send(id, stream, *stored, chunk.min(size - *stored)).await {
                Ok(length) if length != *stored => {
                    (*stored, retry.failures, chunk) = (length, 0, CHUNK_BYTES.min(chunk + chunk / 4));
                    continue;
                }
                Ok(_) => "the server stored none of it".to_owned(),
                Err(Setback::Unwanted) => return,
                Err(Setback::Unsent(cause)) => cause,
                Err(Setback::Unreadable(error)) if read_failures < READ_TRIES => {
                    read_failures += 1;
                    error.to_string()
                }
                Err(Setback::Lost | Setback::Unreadable(_)) => {
                    if cargo.complete {
                        tracing::warn!(
                            "the {stream} of assignment {id} is lost from byte {stored}: it cannot be read from the spool"
                        );
                    }
                    return;
                }
            };
            chunk = (chunk / 2).max(SMALLEST_CHUNK_BYTES);
            retry.complain_and_pause(&format!("cannot ship the {stream} of assignment {id}: {cause}")).await;
        }
    }

    /// Gives the length of the server's copy.
    async fn send(&self, id: AssignmentId, stream: Stream, offset: u64, count: u64) -> Result<u64, Setback> {
        let _turn = self.requests.acquire().await;
        let path = self.layout.spooled(id, stream);
        let bytes = self.disk.run(move || read(&path, offset, count)).await.map_err(Setback::Unreadable)?;
        // With nothing to send, the request still asks whether the server has more, or wants any.
        let is_empty = bytes.is_empty();
        let moved = self.remote.moved();
        let request = self.remote.request(Method::POST, &wire::output_path(id, stream, offset));
        let unsent = |error| Setback::Unsent(cause_of(error));
        let response = tokio::select! {
            response = request.body(bytes).timeout(REQUEST_DEADLINE).send() => response.map_err(unsent)?,
            () = moved => return Err(Setback::Unsent("another server has taken over".to_owned())),
        };
        match response.status() {
            StatusCode::GONE => Err(Setback::Unwanted),
            status if status.is_success() => match response.json::<Stored>().await.map_err(unsent)?.length {
                length if is_empty && length == offset => Err(Setback::Lost),
                length => Ok(length),
            },
            _ => Err(Setback::Unsent(refusal(response).await)),
        }
    }
}

/// A missing file reads as an empty one.
fn read(path: &Path, offset: u64, count: u64) -> io::Result<Vec<u8>> {
    let mut file = match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        file => file?,
    };
    file.seek(SeekFrom::Start(offset))?;
    let mut bytes = Vec::with_capacity(count as usize);
    file.take(count).read_to_end(&mut bytes)?;
    Ok(bytes)
}
