//! The one port: TCP, then TLS, then HTTP/1.1. The local cluster also answers without TLS, for browsers.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use rustix::{
    net::sockopt,
    process::{Resource, Rlimit, getrlimit, setrlimit},
};
use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt},
    net::{TcpListener, TcpSocket, TcpStream},
    time::{sleep, timeout},
};
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;

use crate::{Parts, handshakes::Handshakes, http};

/// Every node dials at once after a restart.
const BACKLOG: u32 = 4096;
const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(15);
/// Also ends a connection that is idle. It outlasts the 90 s for which common clients keep one.
const HEADER_DEADLINE: Duration = Duration::from_secs(100);
/// For a peer that takes nothing of what is sent to it.
const SEND_DEADLINE_MS: u32 = 300_000;
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);
const TLS_HANDSHAKE_RECORD: u8 = 0x16;
const PLAIN_ANSWER: &str = "HTTP/1.1 400 Bad Request\r\nContent-Type: application/json\r\nConnection: close\r\n\r\n\
    {\"error\":\"invalid\",\"message\":\"this port speaks only TLS; use https://\"}\n";

pub fn bind(address: SocketAddr) -> io::Result<TcpSocket> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    Ok(socket)
}

pub fn listen(socket: TcpSocket) -> io::Result<TcpListener> {
    let limit = getrlimit(Resource::Nofile);
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }) {
        tracing::warn!("cannot raise the limit on open files, which bounds the number of nodes: {error}");
    }
    socket.listen(BACKLOG)
}

pub async fn run(listener: TcpListener, tls: rustls::ServerConfig, parts: Arc<Parts>) {
    let (tls, routes) = (Handshakes::new(tls), http::routes(parts.clone()));
    let plain = parts.plain_http.then(|| http::in_plain(routes.clone()));
    let mut failing = false;
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                failing = false;
                parts.vitals.spawn_minor(serve(stream, tls.clone(), routes.clone(), plain.clone()));
            }
            Err(error) => {
                if !std::mem::replace(&mut failing, true) {
                    tracing::warn!("cannot accept connections for now: {error}");
                }
                sleep(PAUSE_AFTER_ERROR).await;
            }
        }
    }
}

/// A connection that breaks is its client's news, so nothing is logged.
async fn serve(stream: TcpStream, tls: Handshakes, routes: Router, plain: Option<Router>) {
    match (timeout(HANDSHAKE_DEADLINE, handshake(stream, tls)).await, plain) {
        (Ok(Ok(Either::Left(secure))), _) => speak(secure, routes).await,
        (Ok(Ok(Either::Right(stream))), Some(routes)) => speak(stream, routes).await,
        (Ok(Ok(Either::Right(stream))), None) => drop(timeout(HANDSHAKE_DEADLINE, refuse(stream)).await),
        _ => {}
    }
}

async fn speak(stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static, routes: Router) {
    let _ = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEADER_DEADLINE)
        .max_buf_size(128 << 10)
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes))
        .with_upgrades()
        .await;
}

/// Gives the stream back as it is if the client does not speak TLS.
async fn handshake(stream: TcpStream, tls: Handshakes) -> io::Result<Either<TlsStream<TcpStream>, TcpStream>> {
    stream.set_nodelay(true)?;
    // Some sandboxes lack the option, and work without it.
    let _ = sockopt::set_tcp_user_timeout(&stream, SEND_DEADLINE_MS);
    let mut first = [0];
    stream.peek(&mut first).await?;
    if first == [TLS_HANDSHAKE_RECORD] {
        return tls.accept(stream).await.map(Either::Left);
    }
    Ok(Either::Right(stream))
}

async fn refuse(mut stream: TcpStream) -> io::Result<()> {
    stream.write_all(PLAIN_ANSWER.as_bytes()).await?;
    stream.shutdown().await?;
    // To close with the request unread would reset the connection, and lose the answer.
    tokio::io::copy(&mut stream, &mut tokio::io::sink()).await.map(drop)
}
