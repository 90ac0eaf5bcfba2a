//! Dials, and the links that they become. Each is a task of its own, so none can make the core wait.

use std::{collections::HashMap, convert::Infallible, net::IpAddr, time::Duration};

use futures_util::StreamExt;
use hyper_util::client::legacy::connect::HttpInfo;
use muster_agent_core::{DialId, Input};
use muster_protocol::{link::ToServer, wire};
use muster_trust::describe;
use reqwest::{StatusCode, Upgraded};
use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt},
    sync::mpsc,
    task::AbortHandle,
    time::{sleep, timeout},
};
use tokio_util::codec::LengthDelimitedCodec;

use crate::{
    events::Events,
    remote::{Remote, cause_of, refusal},
};

const DIAL_DEADLINE: Duration = Duration::from_secs(10);
const MOST_UNSENT: usize = 1 << 16;
const MOST_IN_A_WRITE: usize = 256;
/// After a write, further messages gather for this long. A lone message leaves at once, and a stream of short tasks
/// shares its writes and the server's wake-ups.
const GATHER: Duration = Duration::from_millis(1);

/// The same while the node has plenty queued. More results then share a commit's sync.
const GATHER_AT_LEISURE: Duration = Duration::from_millis(30);

/// With whether those that follow it can wait.
type Unsent = (ToServer, bool);

pub struct Links {
    remote: Remote,
    events: Events,
    turns: usize,
    open: HashMap<DialId, Link>,
}

struct Link {
    unsent: mpsc::Sender<Unsent>,
    task: AbortHandle,
}

impl Drop for Link {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Links {
    pub fn new(remote: Remote, events: Events) -> Self {
        Self { remote, events, turns: 0, open: HashMap::new() }
    }

    pub fn dial(&mut self, dial: DialId) {
        let (remote, events, turn) = (self.remote.clone(), self.events.clone(), self.turns);
        self.turns += 1;
        let (unsent, messages) = mpsc::channel(MOST_UNSENT);
        let task = tokio::spawn(async move {
            let Err(cause) = carry(&remote, turn, dial, messages, &events).await;
            events.tell(Input::Disconnected(dial, format!("{}: {cause}", remote.server(turn)))).await;
        });
        self.open.insert(dial, Link { unsent, task: task.abort_handle() });
    }

    pub fn hang_up(&mut self, dial: DialId) {
        self.open.remove(&dial);
    }

    /// A link that would lose a message is broken instead, and the answer says so.
    pub fn send(&mut self, dial: DialId, message: ToServer, at_leisure: bool) -> Option<Input> {
        let Err(mpsc::error::TrySendError::Full(_)) = self.open.get(&dial)?.unsent.try_send((message, at_leisure))
        else {
            return None;
        };
        self.hang_up(dial);
        Some(Input::Disconnected(dial, "the server has stopped reading".to_owned()))
    }
}

async fn carry(
    remote: &Remote,
    turn: usize,
    dial: DialId,
    messages: mpsc::Receiver<Unsent>,
    events: &Events,
) -> Result<Infallible, String> {
    let connected = timeout(DIAL_DEADLINE, connect(remote, turn)).await;
    let (stream, address) = connected.map_err(|_| format!("no answer within {DIAL_DEADLINE:?}"))??;
    let (reader, writer) = tokio::io::split(stream);
    remote.prefer(turn);
    events.tell(Input::Connected(dial)).await;
    tokio::select! {
        // A refusal is the last message before a close, and says more than the write that fails after it.
        biased;
        ended = read(reader, dial, events) => ended,
        ended = write(writer, messages, address) => ended,
    }
}

/// With the address of our end.
async fn connect(remote: &Remote, turn: usize) -> Result<(Upgraded, Option<IpAddr>), String> {
    let response = remote.dial(turn).send().await.map_err(cause_of)?;
    if response.status() != StatusCode::SWITCHING_PROTOCOLS {
        return Err(refusal(response).await);
    }
    let address = response.extensions().get::<HttpInfo>().map(|info| info.local_addr().ip().to_canonical());
    Ok((response.upgrade().await.map_err(cause_of)?, address))
}

async fn read(reader: impl AsyncRead + Unpin, dial: DialId, events: &Events) -> Result<Infallible, String> {
    let mut frames = LengthDelimitedCodec::builder().max_frame_length(wire::MAX_FRAME_BYTES).new_read(reader);
    loop {
        match frames.next().await {
            Some(Ok(frame)) => match wire::decode(&frame) {
                Ok(message) => events.tell(Input::Message(dial, message)).await,
                Err(error) => tracing::warn!("skipped a message that may be from a newer server: {error}"),
            },
            Some(Err(error)) if error.kind() != std::io::ErrorKind::UnexpectedEof => return Err(describe(&error)),
            _ => return Err("the server closed the connection".to_owned()),
        }
    }
}

async fn write(
    mut writer: impl AsyncWrite + Unpin,
    mut unsent: mpsc::Receiver<Unsent>,
    address: Option<IpAddr>,
) -> Result<Infallible, String> {
    let (mut messages, mut bytes) = (Vec::new(), Vec::new());
    while unsent.recv_many(&mut messages, MOST_IN_A_WRITE).await > 0 {
        let gather = if matches!(messages.last(), Some((_, true))) { GATHER_AT_LEISURE } else { GATHER };
        bytes.clear();
        for (mut message, _) in messages.drain(..) {
            // Without `--address`, the network that leads to the server is the best guess at where the other nodes are.
            if let ToServer::Hello(hello) = &mut message {
                hello.offer.address = hello.offer.address.take().or(address.map(|address| address.to_string()));
            }
            wire::encode(&message, &mut bytes);
        }
        writer.write_all(&bytes).await.map_err(|error| describe(&error))?;
        writer.flush().await.map_err(|error| describe(&error))?;
        if unsent.is_empty() {
            sleep(gather).await;
        }
    }
    Err("the agent hung up".to_owned())
}
