//! One agent's link, from the upgrade until it breaks or the core closes it.

mod gang_secrets;
mod job_secrets;
mod params;
mod writer;

use std::{sync::Arc, time::Duration};

use futures_util::StreamExt;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use muster_core::{Invitation, LinkId};
use muster_model::{names, records::Digest};
use muster_protocol::{
    link::{Hello, Refusal, ToAgent, ToServer},
    wire,
};
use muster_trust::Token;
use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt},
    time::{sleep, timeout},
};
use tokio_util::codec::{FramedRead, LengthDelimitedCodec, LengthDelimitedCodecError};

pub use self::{
    gang_secrets::GangSecrets,
    writer::{Outbox, Outgoing},
};
use crate::{Parts, connections::Seat, driver::CoreHandle};

const HELLO_DEADLINE: Duration = Duration::from_secs(10);
/// For the last messages of a link that is being closed.
const CLOSE_DEADLINE: Duration = Duration::from_secs(5);
/// For a peer that has shown neither a join token nor a node's credential. The core still tells it why it is refused.
const STRANGER_FRAME_BYTES: usize = 64 << 10;
/// Messages that have arrived together go to the core together, so a server that falls behind works in larger steps.
const MOST_IN_A_BURST: usize = 64;

pub struct Peer {
    pub link: LinkId,
    pub credential: Digest,
    /// It showed a token with a role that may join.
    pub invited: bool,
    /// Whether it is a machine's shows only with the hello.
    pub token: Option<Token>,
    /// The credential is a node's.
    pub known: bool,
    pub seat: Arc<Seat>,
}

type Frames<R> = FramedRead<R, LengthDelimitedCodec>;

pub async fn run(upgrade: OnUpgrade, peer: Peer, parts: Arc<Parts>) {
    let Ok(Ok(stream)) = timeout(HELLO_DEADLINE, upgrade).await else { return };
    let (input, output) = tokio::io::split(TokioIo::new(stream));
    let stranger = !peer.invited && !peer.known;
    let most = if stranger { STRANGER_FRAME_BYTES } else { wire::MAX_FRAME_BYTES };
    let mut frames = LengthDelimitedCodec::builder().max_frame_length(most).new_read(input);

    let hello = match timeout(HELLO_DEADLINE, frames.next()).await {
        Ok(Some(Ok(frame))) => read_hello(&frame).map_err(Refusal::Other),
        Ok(Some(Err(error))) if error.get_ref().is_some_and(|cause| cause.is::<LengthDelimitedCodecError>()) => {
            Err(if stranger { Refusal::NotInvited } else { Refusal::Other("the agent's hello is too large".into()) })
        }
        _ => return,
    };
    let is_machines =
        |name: &str| peer.token.as_ref().is_some_and(|token| parts.machines.invitations.is_for(name, token));
    let seated = |hello: Box<Hello>| match stranger && is_machines(&hello.name) {
        true => peer.seat.take_for_link().map(|()| hello).map_err(|full| Refusal::Other(full.to_string())),
        false => Ok(hello),
    };
    let hello = match hello.and_then(seated) {
        Ok(hello) => hello,
        Err(refusal) => {
            tracing::info!("refused an agent: {refusal}");
            let _ = timeout(CLOSE_DEADLINE, refuse(frames.into_inner(), output, refusal)).await;
            return;
        }
    };

    let job_secrets = job_secrets::JobSecrets::new(parts.secrets.clone(), &hello.offer);
    let (outbox, writer, closing) = writer::new(output, parts.files.clone(), parts.gang_secrets, job_secrets);
    let (link, name) = (peer.link, hello.name.clone());
    let invitation = match peer.invited {
        true => Invitation::Open,
        false if is_machines(&name) => Invitation::Machine,
        false => Invitation::None,
    };
    let Ok(()) = parts.core.link_opened(link, peer.credential, invitation, hello, outbox).await else { return };
    // After our last message the reader goes on, since to close with input unread could lose that message.
    let cause = tokio::select! {
        cause = read(frames, link, &name, &parts.core) => cause,
        Err(error) = writer.run() => error.to_string(),
        () = async { let _ = closing.await; sleep(CLOSE_DEADLINE).await } => return,
    };
    let _ = parts.core.link_closed(link, cause).await;
}

/// Its words end up in URLs, events and terminals.
fn read_hello(frame: &[u8]) -> Result<Box<Hello>, String> {
    let Ok(ToServer::Hello(hello)) = wire::decode(frame) else {
        return Err("the first message is not a hello that this server can read".into());
    };
    let offer = &hello.offer;
    names::check("node", &hello.name).and(names::check("pool", &offer.pool)).map_err(|bad| bad.to_string())?;
    for (name, value) in &offer.labels {
        names::check_label(name, value).map_err(|bad| bad.to_string())?;
    }
    if offer
        .caveats
        .iter()
        .chain(&offer.address)
        .chain([&offer.version, &offer.host_name])
        .any(|text| text.contains(char::is_control))
    {
        return Err("the agent's address, host name, version or caveats hold a control character".into());
    }
    Ok(hello)
}

async fn refuse(
    mut input: impl AsyncRead + Unpin,
    mut output: impl AsyncWrite + Unpin,
    refusal: Refusal,
) -> std::io::Result<u64> {
    let mut frame = Vec::new();
    wire::encode(&ToAgent::Refused(refusal), &mut frame);
    output.write_all(&frame).await?;
    output.shutdown().await?;
    tokio::io::copy(&mut input, &mut tokio::io::sink()).await
}

/// Gives the cause of the link's end.
async fn read(frames: Frames<impl AsyncRead + Unpin>, link: LinkId, name: &str, core: &CoreHandle) -> String {
    const CLOSED: &str = "the agent closed the connection";
    let (mut bursts, mut warned) = (frames.ready_chunks(MOST_IN_A_BURST), false);
    while let Some(burst) = bursts.next().await {
        let mut messages = Vec::with_capacity(burst.len());
        let end = burst.into_iter().find_map(|frame| {
            match frame.map(|frame| wire::decode(&frame)) {
                Err(error) if error.kind() == std::io::ErrorKind::UnexpectedEof => return Some(CLOSED.to_owned()),
                Err(error) => return Some(error.to_string()),
                Ok(Ok(ToServer::Hello(_))) => return Some("the agent said hello twice".to_owned()),
                Ok(Ok(message)) => messages.push(message),
                Ok(Err(error)) if !std::mem::replace(&mut warned, true) => {
                    let error = error.to_string();
                    tracing::warn!("skipping messages of node {name} that may be of a newer release: {error:?}");
                }
                Ok(Err(_)) => {}
            }
            None
        });
        if let Some(cause) = core.messages(link, messages).await.err().map(|stopping| stopping.to_string()).or(end) {
            return cause;
        }
    }
    CLOSED.to_owned()
}
