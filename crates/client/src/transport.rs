//! One request: to the first server that takes it, and never without a deadline.

use std::{
    fs::File,
    io::{self, Write},
    os::unix::fs::FileExt,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use muster_protocol::api::{Problem, ProblemKind, STANDBY_HEADER};
use reqwest::{Method, Response, StatusCode, Url, header::HeaderMap};
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use crate::{Error, target::Target};

/// With the TLS handshake, so that a frozen server counts as one that cannot be reached.
const CONNECT: Duration = Duration::from_secs(5);
/// How long a server may be silent. A slow transfer is not silence.
const SILENCE: Duration = Duration::from_secs(20);
/// The server checks and stores a file before it answers.
const SILENCE_AFTER_FILE: Duration = Duration::from_secs(180);
const FILE_CHUNK_BYTES: usize = 256 << 10;

/// Each call is one try. Whether to repeat it is the caller's choice: see [`Error::is_transient`].
#[derive(Clone, Debug)]
pub struct Client {
    http: reqwest::Client,
    target: Arc<Target>,
    /// Which of the servers is tried first.
    preferred: Arc<AtomicUsize>,
}

pub(crate) struct Request {
    method: Method,
    segments: Vec<String>,
    query: Vec<(String, String)>,
    body: Body,
    key: Option<String>,
    /// The protocol that the connection is to go on in.
    upgrade: Option<&'static str>,
    silence: Duration,
}

enum Body {
    Empty,
    Json(String),
    File(Arc<File>),
}

impl Request {
    /// The segments follow `/v1/`, and each is encoded as one.
    pub fn new(method: Method, segments: &[&dyn ToString]) -> Self {
        let segments = segments.iter().map(|segment| segment.to_string()).collect();
        Self { method, segments, query: Vec::new(), body: Body::Empty, key: None, upgrade: None, silence: SILENCE }
    }

    pub fn get(segments: &[&dyn ToString]) -> Self {
        Self::new(Method::GET, segments)
    }

    pub fn post(segments: &[&dyn ToString]) -> Self {
        Self::new(Method::POST, segments)
    }

    pub fn query(mut self, name: &str, value: Option<impl ToString>) -> Self {
        self.query.extend(value.map(|value| (name.to_owned(), value.to_string())));
        self
    }

    pub fn waiting(mut self, wait: Duration) -> Self {
        self.silence += wait;
        self.query("wait_ms", Some(wait.as_millis()).filter(|millis| *millis > 0))
    }

    /// For a request on which the server may work for this long.
    pub fn taking(mut self, time: Duration) -> Self {
        self.silence += time;
        self
    }

    pub fn json(self, json: &serde_json::Value) -> Self {
        Self { body: Body::Json(json.to_string()), ..self }
    }

    pub fn file(self, file: &Arc<File>) -> Self {
        Self { body: Body::File(file.clone()), silence: SILENCE_AFTER_FILE, ..self }
    }

    pub fn upgrading(self, protocol: &'static str) -> Self {
        Self { upgrade: Some(protocol), ..self }
    }

    pub fn idempotent(self, key: &str) -> Self {
        Self { key: Some(key.to_owned()), ..self }
    }
}

/// An answer whose body is still to be read.
pub(crate) struct Answer {
    server: String,
    response: Response,
}

impl Client {
    pub fn new(target: Target) -> Result<Self, Error> {
        let http = muster_trust::https_client(target.token.authority()).connect_timeout(CONNECT).build();
        let http = http.map_err(|error| failure(&target.servers.join(","), &error))?;
        Ok(Self { http, target: Arc::new(target), preferred: Arc::default() })
    }

    pub(crate) async fn json<T: DeserializeOwned>(&self, request: Request) -> Result<T, Error> {
        Ok(self.json_with_server(request).await?.1)
    }

    pub(crate) async fn json_with_server<T: DeserializeOwned>(&self, request: Request) -> Result<(String, T), Error> {
        let answer = self.send(request).await?;
        let server = answer.server.clone();
        match serde_json::from_slice(&answer.bytes().await?) {
            Ok(value) => Ok((server, value)),
            Err(error) => Err(Error::Garbled { server, cause: error.to_string() }),
        }
    }

    /// Goes on to the next server only while the request has certainly not been carried out.
    pub(crate) async fn send(&self, request: Request) -> Result<Answer, Error> {
        // The caller may have blocked on its reader. This lets the runtime see that a kept connection was closed meanwhile.
        tokio::task::yield_now().await;
        let servers = &self.target.servers;
        let first = self.preferred.load(Relaxed);
        let mut failed =
            Error::Unreachable { server: "the server".into(), cause: "it has no address".into(), is_silent: false };
        for place in (first..first + servers.len()).map(|place| place % servers.len()) {
            let error = match self.send_to(&servers[place], &request).await {
                Ok(answer) => return Ok(answer),
                Err(error) if error.is_transient() || matches!(error, Error::Untrusted { .. }) => error,
                Err(error) => return Err(error),
            };
            self.preferred.store(place + 1, Relaxed);
            match error {
                Error::Broken { .. } => return Err(error),
                _ if matches!(failed, Error::Standby { .. }) => {}
                // A stranger in the list must not hide that our own server may come back.
                Error::Untrusted { .. } if place != first % servers.len() => {}
                _ => failed = error,
            }
        }
        Err(failed)
    }

    async fn send_to(&self, server: &str, request: &Request) -> Result<Answer, Error> {
        let mut url = Url::parse(server).map_err(|error| Error::Unreachable {
            server: server.to_owned(),
            cause: error.to_string(),
            is_silent: false,
        })?;
        if let Ok(mut path) = url.path_segments_mut() {
            path.push("v1").extend(&request.segments);
        }
        let mut builder = self
            .http
            .request(request.method.clone(), url)
            .query(&request.query)
            .bearer_auth(self.target.token.reveal());
        if let Some(key) = &request.key {
            builder = builder.header("idempotency-key", key);
        }
        if let Some(protocol) = request.upgrade {
            builder = builder.header("connection", "upgrade").header("upgrade", protocol);
        }
        let moved = Arc::new(AtomicBool::new(false));
        builder = match &request.body {
            Body::Empty => builder,
            Body::Json(text) => builder.header("content-type", "application/json").body(text.clone()),
            Body::File(file) => {
                let bytes = file.metadata().map_err(Error::Spool)?.len();
                builder.header("content-length", bytes).body(stream(file.clone(), bytes, moved.clone()))
            }
        };
        let mut sending = std::pin::pin!(builder.send());
        let response = loop {
            match timeout(request.silence, &mut sending).await {
                Ok(result) => break result.map_err(|error| failure(server, &error))?,
                Err(_) if moved.swap(false, Relaxed) => {}
                Err(_) => return Err(silent(server, request.silence)),
            }
        };
        if response.headers().contains_key(STANDBY_HEADER) {
            return Err(Error::Standby { server: server.to_owned() });
        }
        let status = response.status();
        let answer = Answer { server: server.to_owned(), response };
        let is_good = status.is_success() || status == StatusCode::SWITCHING_PROTOCOLS;
        if is_good { Ok(answer) } else { Err(refusal(server, status, &answer.bytes().await?)) }
    }
}

impl Answer {
    pub fn headers(&self) -> &HeaderMap {
        self.response.headers()
    }

    pub async fn upgraded(self) -> Result<reqwest::Upgraded, Error> {
        self.response.upgrade().await.map_err(|error| failure(&self.server, &error))
    }

    pub async fn bytes(self) -> Result<Vec<u8>, Error> {
        let mut bytes = Vec::new();
        self.copy_to(&mut bytes).await?;
        Ok(bytes)
    }

    pub async fn copy_to(mut self, sink: &mut impl Write) -> Result<(), Error> {
        loop {
            let chunk = timeout(SILENCE, self.response.chunk()).await.map_err(|_| silent(&self.server, SILENCE))?;
            match chunk.map_err(|error| failure(&self.server, &error))? {
                Some(chunk) => sink.write_all(&chunk).map_err(Error::Spool)?,
                None => return Ok(()),
            }
        }
    }
}

/// Reads by offset, so that a second try starts from the beginning.
fn stream(file: Arc<File>, bytes: u64, moved: Arc<AtomicBool>) -> reqwest::Body {
    let chunks = (0..bytes).step_by(FILE_CHUNK_BYTES).map(move |offset| {
        let mut chunk = vec![0; (bytes - offset).min(FILE_CHUNK_BYTES as u64) as usize];
        file.read_exact_at(&mut chunk, offset)?;
        moved.store(true, Relaxed);
        io::Result::Ok(chunk)
    });
    reqwest::Body::wrap_stream(futures_util::stream::iter(chunks))
}

fn silent(server: &str, silence: Duration) -> Error {
    Error::Broken { server: server.to_owned(), cause: format!("no answer in {}s", silence.as_secs()) }
}

fn failure(server: &str, error: &reqwest::Error) -> Error {
    let (server, cause) = (server.to_owned(), muster_trust::describe(error));
    if !error.is_connect() {
        Error::Broken { server, cause }
    } else if error.is_timeout() {
        Error::Unreachable { server, cause: format!("no answer in {}s", CONNECT.as_secs()), is_silent: true }
    } else if is_tls_refusal(error) {
        Error::Untrusted { server, cause }
    } else {
        Error::Unreachable { server, cause, is_silent: false }
    }
}

/// TLS reports a peer that it will not talk to as `InvalidData`, inside other I/O errors.
fn is_tls_refusal(error: &(dyn std::error::Error + 'static)) -> bool {
    match error.downcast_ref::<io::Error>() {
        Some(io) => io.kind() == io::ErrorKind::InvalidData || io.get_ref().is_some_and(|inner| is_tls_refusal(inner)),
        None => error.source().is_some_and(is_tls_refusal),
    }
}

fn refusal(server: &str, status: StatusCode, body: &[u8]) -> Error {
    Error::Refused(serde_json::from_slice(body).unwrap_or_else(|_| Problem {
        error: if status == StatusCode::SERVICE_UNAVAILABLE { ProblemKind::Unavailable } else { ProblemKind::Internal },
        message: format!("{server} answered {status}"),
    }))
}
