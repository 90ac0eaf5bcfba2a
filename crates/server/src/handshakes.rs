//! TLS handshakes, a few at a time. When every node dials at once, those that are connected must still be heard.

use std::{io, sync::Arc};

use futures_util::future::poll_immediate;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tokio::{runtime::Handle, sync::Semaphore, task::yield_now};
use tokio_rustls::{TlsAcceptor, server::TlsStream};

use crate::connections::Socket;

#[derive(Clone)]
pub struct Handshakes {
    tls: TlsAcceptor,
    turns: Arc<Semaphore>,
}

impl Handshakes {
    pub fn new(tls: rustls::ServerConfig) -> Self {
        let turns = Semaphore::new(Handle::current().metrics().num_workers());
        Self { tls: TlsAcceptor::from(Arc::new(tls)), turns: Arc::new(turns) }
    }

    /// Call it once the client's hello has arrived. A turn covers the answer to that, which is nearly all of the work,
    /// and never a wait for the client.
    pub async fn accept(&self, stream: Socket) -> io::Result<TlsStream<Socket>> {
        let wait = async { (self.turns.acquire().await, yield_now().await).0 };
        let turn = stream.seat().in_line(wait).await;
        if has_left(&stream) {
            return Err(io::ErrorKind::ConnectionAborted.into());
        }
        let mut accepting = self.tls.accept(stream);
        if let Some(ended) = poll_immediate(&mut accepting).await {
            return ended;
        }
        drop(turn);
        accepting.await
    }
}

/// A server that answered dials which have been given up would never catch up with the new ones.
fn has_left(stream: &Socket) -> bool {
    poll(&mut [PollFd::new(stream, PollFlags::RDHUP)], Some(&Timespec::default())) == Ok(1)
}
