//! A connection that keeps its seat for as long as it is open, and ends when its client does not read.

use std::{
    io::{self, IoSlice},
    os::fd::{AsFd, BorrowedFd},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use rustix::net::{SendFlags, send, sockopt};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
    time::{Instant, Sleep, sleep},
};

use super::{Pace, Seat};

pub struct Socket {
    stream: TcpStream,
    seat: Arc<Seat>,
    pace: Pace,
    /// Since when a write waits, and the end of the patience.
    blocked: Option<(Instant, Pin<Box<Sleep>>)>,
}

impl Socket {
    pub fn new(stream: TcpStream, seat: Arc<Seat>) -> Self {
        Self { stream, pace: Pace::new(seat.idle_timeout()), seat, blocked: None }
    }

    pub fn seat(&self) -> Arc<Seat> {
        self.seat.clone()
    }

    /// The next byte, which stays to be read.
    pub async fn peek(&self) -> io::Result<u8> {
        let mut first = [0];
        self.stream.peek(&mut first).await.map(|_| first[0])
    }

    fn poll_patience(&mut self, context: &mut Context<'_>, parts: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
        // Whether a node is alive is for the core alone to say.
        if self.blocked.is_none() && self.seat.is_link() {
            return Poll::Pending;
        }
        let (_, end) = self.blocked.get_or_insert_with(|| (Instant::now(), Box::pin(sleep(self.pace.patience()))));
        ready!(end.as_mut().poll(context));
        // The kernel wakes a writer only once a third of its buffer is free, so a slow reader shows only by a try.
        let first = parts.iter().find(|part| !part.is_empty()).map_or(&[][..], |part| part);
        Poll::Ready(send(&self.stream, first, SendFlags::DONTWAIT | SendFlags::NOSIGNAL).map_err(|_| {
            // Or the kernel would keep what is unsent, and go on trying.
            let _ = sockopt::set_socket_linger(&self.stream, Some(Duration::ZERO));
            io::Error::new(io::ErrorKind::TimedOut, self.pace.exceeded())
        }))
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stream.as_fd()
    }
}

impl AsyncRead for Socket {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context<'_>, into: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, into)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = match Pin::new(&mut self.stream).poll_write_vectored(context, parts) {
            Poll::Ready(written) => written?,
            Poll::Pending => ready!(self.poll_patience(context, parts))?,
        };
        let waited = self.blocked.take().map_or(Duration::ZERO, |(since, _)| since.elapsed());
        self.pace.moved(written, waited);
        Poll::Ready(Ok(written))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
