//! The one port: TCP, then TLS, then HTTP/1.1. The local cluster also answers without TLS, for browsers.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use axum::{Router, http::Request};
use hyper::{
    server::conn::http1,
    service::{Service, service_fn},
};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use muster_trust::SERVER_NAME;
use rustix::net::sockopt;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::{TcpListener, TcpSocket, TcpStream},
    time::{sleep, timeout},
};
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;

use crate::{
    Exposure, Parts,
    connections::{Connections, Seat, Socket},
    handshakes::Handshakes,
    host::Port,
    http,
    vitals::Vitals,
};

/// Every node dials at once after a restart.
const BACKLOG: u32 = 4096;
const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(15);
/// For a peer that takes nothing of the last bytes that were sent to it, and for links.
const SEND_DEADLINE_MS: u32 = 300_000;
/// Twice the limits that are documented. Up to here a request is still read, so that its refusal can name them.
const HEAD_BYTES: usize = 64 << 10;
const HEADERS: usize = 200;
const TUNNEL_HEAD_BYTES: u64 = 2048;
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
    if let Err(error) = muster_keeper::open_files::raise() {
        tracing::warn!("cannot raise the limit on open files, which bounds the number of nodes: {error}");
    }
    socket.listen(BACKLOG)
}

pub async fn run(port: Arc<Port>, parts: Arc<Parts>) {
    let routes = http::routes(parts.clone());
    let plain = parts.plain_http.then(|| http::in_plain(routes.clone()));
    answer(&port.listener, port.tls.clone(), &parts.host.config.exposure, &parts.vitals, routes, plain).await;
}

/// Never returns. Each request has its connection's `Arc<Seat>` as an extension.
pub async fn answer(
    listener: &TcpListener,
    tls: rustls::ServerConfig,
    exposure: &Exposure,
    vitals: &Vitals,
    routes: Router,
    plain: Option<Router>,
) {
    let connections = Connections::new(exposure.max_connections, exposure.idle_timeout.into());
    let (tls, mut failing) = (Handshakes::new(tls), false);
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                failing = false;
                let seat = connections.admit().await;
                let serving = serve(stream, seat.clone(), tls.clone(), routes.clone(), plain.clone());
                vitals.spawn_minor(seat.while_kept(serving));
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
async fn serve(stream: TcpStream, seat: Arc<Seat>, tls: Handshakes, routes: Router, plain: Option<Router>) {
    let _ = stream.set_nodelay(true);
    // Some sandboxes lack the option, and work without it.
    let _ = sockopt::set_tcp_user_timeout(&stream, SEND_DEADLINE_MS);
    let deadline = HANDSHAKE_DEADLINE.min(seat.idle_timeout());
    match (timeout(deadline, handshake(Socket::new(stream, seat.clone()), tls)).await, plain) {
        (Ok(Ok(Either::Left(secure))), _) => speak(secure, seat, routes).await,
        (Ok(Ok(Either::Right(stream))), Some(routes)) => speak(stream, seat, routes).await,
        (Ok(Ok(Either::Right(mut stream))), None) => drop(timeout(deadline, refuse(&mut stream)).await),
        _ => {}
    }
}

async fn speak(stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static, seat: Arc<Seat>, routes: Router) {
    let (routes, idle_timeout) = (TowerToHyperService::new(routes), seat.idle_timeout());
    let service = service_fn(move |mut request: Request<_>| {
        request.extensions_mut().insert(seat.clone());
        routes.call(request)
    });
    let _ = http1::Builder::new()
        .timer(TokioTimer::new())
        // It covers the whole of the head, and the idle time before it.
        .header_read_timeout(idle_timeout)
        .max_buf_size(HEAD_BYTES)
        .max_headers(HEADERS)
        .serve_connection(TokioIo::new(stream), service)
        .with_upgrades()
        .await;
}

/// Gives the stream back as it is if the client does not speak TLS.
async fn handshake(mut stream: Socket, tls: Handshakes) -> io::Result<Either<TlsStream<Socket>, Socket>> {
    if stream.peek().await? == b'C' {
        open_tunnel(&mut stream).await?;
    }
    if stream.peek().await? == TLS_HANDSHAKE_RECORD {
        return tls.accept(stream).await.map(Either::Left);
    }
    Ok(Either::Right(stream))
}

/// To name the server as its proxy is the one way in which every `curl` and `wget` can dial one name and ask for the
/// certificate of another. The tunnel leads nowhere but to this same connection's TLS.
async fn open_tunnel(stream: &mut Socket) -> io::Result<()> {
    let (mut input, mut head) = ((&mut *stream).take(TUNNEL_HEAD_BYTES), Vec::new());
    while !head.ends_with(b"\r\n\r\n") && input.read_buf(&mut head).await? > 0 {}
    if head.starts_with(format!("CONNECT {SERVER_NAME}:443 ").as_bytes()) {
        return stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await;
    }
    refuse(stream).await.and(Err(io::ErrorKind::InvalidData.into()))
}

async fn refuse(stream: &mut Socket) -> io::Result<()> {
    stream.write_all(PLAIN_ANSWER.as_bytes()).await?;
    stream.shutdown().await?;
    // To close with the request unread would reset the connection, and lose the answer.
    tokio::io::copy(stream, &mut tokio::io::sink()).await.map(drop)
}
