//! The sessions of `muster exec`: how many are open, and the joining of a client's connection to an agent's.

use std::{
    collections::HashMap,
    io,
    sync::{Arc, Mutex},
};

use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use muster_model::records::Digest;
use muster_protocol::exec::{CHUNK_BYTES, SILENCE};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, split},
    sync::oneshot,
    time::timeout,
};

use crate::vitals::lock;

const MOST: usize = 256;
const MOST_OF_ONE_TOKEN: usize = 16;

/// By key, which only the server and the task's node know.
#[derive(Clone, Default)]
pub struct Execs(Arc<Mutex<HashMap<String, Entry>>>);

struct Entry {
    owner: String,
    /// Until the agent has dialled.
    waiter: Option<oneshot::Sender<Answer>>,
}

/// An agent's connection, and its credential.
pub type Answer = (OnUpgrade, Digest);

/// Holds a session's place.
pub struct Ticket {
    execs: Execs,
    pub key: String,
}

impl Execs {
    /// The receiver gets the agent's connection.
    pub fn admit(&self, owner: &str) -> Result<(Ticket, oneshot::Receiver<Answer>), String> {
        let mut entries = lock(&self.0);
        if entries.values().filter(|entry| entry.owner == owner).count() >= MOST_OF_ONE_TOKEN {
            return Err(format!("{owner} has {MOST_OF_ONE_TOKEN} sessions open, which is the limit; end one first"));
        }
        if entries.len() >= MOST {
            return Err(format!("the server has {MOST} sessions open, which is the limit; try again later"));
        }
        let (key, (waiter, agent)) = (muster_trust::random_secret(), oneshot::channel());
        entries.insert(key.clone(), Entry { owner: owner.to_owned(), waiter: Some(waiter) });
        Ok((Ticket { execs: self.clone(), key }, agent))
    }

    /// False if no client waits for it.
    pub fn hand_over(&self, key: &str, agent: Answer) -> bool {
        let waiter = lock(&self.0).get_mut(key).and_then(|entry| entry.waiter.take());
        waiter.is_some_and(|waiter| waiter.send(agent).is_ok())
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        lock(&self.execs.0).remove(&self.key);
    }
}

/// Until either hangs up or falls silent.
pub async fn join(client: OnUpgrade, agent: OnUpgrade) -> io::Result<()> {
    let both = timeout(SILENCE, async { tokio::try_join!(client, agent) }).await?.map_err(io::Error::other)?;
    let [(from_client, to_client), (from_agent, to_agent)] = [both.0, both.1].map(|it| split(TokioIo::new(it)));
    tokio::select! {
        ended = pass_on(from_client, to_agent) => ended,
        ended = pass_on(from_agent, to_client) => ended,
    }
}

async fn pass_on(mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) -> io::Result<()> {
    let mut buffer = vec![0; CHUNK_BYTES];
    while let count @ 1.. = timeout(SILENCE, from.read(&mut buffer)).await?? {
        timeout(SILENCE, to.write_all(&buffer[..count])).await??;
        timeout(SILENCE, to.flush()).await??;
    }
    Ok(())
}
