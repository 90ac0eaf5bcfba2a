//! The daemon: where it is, which version it speaks, and how a call fails.

use std::{
    env,
    io::{self, Read},
    path::PathBuf,
    time::Duration,
};

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::http::{Request, Response, escape};

const DEFAULT_SOCKET: &str = "/var/run/docker.sock";
/// Versions `1.N` of the API. The oldest is Docker 19.03's.
const OLDEST: u32 = 40;
const NEWEST: u32 = 52;
const PING_DEADLINE: Duration = Duration::from_secs(15);
const DEADLINE: Duration = Duration::from_secs(30);
const MOST_ANSWER_BYTES: u64 = 64 << 20;

#[derive(Clone, Debug)]
pub struct Engine {
    socket: PathBuf,
    /// Such as `/v1.41`.
    prefix: String,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The call may or may not have taken effect.
    #[error("{0}")]
    Away(String),
    #[error("{message}")]
    Refused { status: u16, message: String },
}

impl Error {
    pub fn status(&self) -> Option<u16> {
        match self {
            Self::Away(_) => None,
            Self::Refused { status, .. } => Some(*status),
        }
    }
}

impl Engine {
    /// Asks the daemon of `DOCKER_HOST` for its version.
    pub fn connect() -> Result<Self, Error> {
        let socket = match env::var("DOCKER_HOST").unwrap_or_default().as_str() {
            "" => DEFAULT_SOCKET.into(),
            host => host.strip_prefix("unix://").map(PathBuf::from).ok_or_else(|| {
                Error::Away(format!(
                    "DOCKER_HOST is {host:?}, but tasks need this node's own Docker; write unix://PATH"
                ))
            })?,
        };
        let engine = Self { socket, prefix: String::new() };
        let answer = engine.send(Request { deadline: PING_DEADLINE, ..engine.request("GET", "/_ping") });
        let answer = answer
            .map_err(|error| if error.status().is_some() { engine.away(io::Error::other(error)) } else { error })?;
        match answer.header("Api-Version").and_then(|version| version.strip_prefix("1.")?.parse::<u32>().ok()) {
            Some(version @ OLDEST..) => Ok(Self { prefix: format!("/v1.{}", version.min(NEWEST)), ..engine }),
            _ => Err(Error::Away(format!(
                "the daemon at {:?} does not speak version 1.{OLDEST} of Docker's API; install Docker 19.03 or newer",
                engine.socket
            ))),
        }
    }

    /// Whether containers run on while the daemon is stopped.
    pub fn has_live_restore(&self) -> Result<bool, Error> {
        Ok(self.json::<Value>(self.request("GET", "/info"))?["LiveRestoreEnabled"] == true)
    }

    pub fn has_network(&self, name: &str) -> Result<bool, Error> {
        Ok(found(self.send(self.request("GET", &format!("/networks/{}", escape(name)))))?.is_some())
    }

    pub(crate) fn request<'a>(&self, method: &'a str, path: &str) -> Request<'a> {
        let path = format!("{}{path}", self.prefix);
        Request { method, path, headers: Vec::new(), body: Vec::new(), deadline: DEADLINE }
    }

    pub(crate) fn send(&self, request: Request) -> Result<Response, Error> {
        self.send_with(request, io::empty().take(0))
    }

    pub(crate) fn send_with(&self, request: Request, rest: io::Take<impl Read>) -> Result<Response, Error> {
        let mut response = request.send(&self.socket, rest).map_err(|error| self.away(error))?;
        if response.status < 400 {
            return Ok(response);
        }
        let body = self.read(&mut response)?;
        let said = serde_json::from_slice::<Value>(&body).ok().and_then(|it| it["message"].as_str().map(str::to_owned));
        let message = one_line(&said.unwrap_or_else(|| String::from_utf8_lossy(&body).into_owned()));
        Err(Error::Refused { status: response.status, message })
    }

    pub(crate) fn json<T: DeserializeOwned>(&self, request: Request) -> Result<T, Error> {
        serde_json::from_slice(&self.read(&mut self.send(request)?)?).map_err(|error| self.away(error.into()))
    }

    fn read(&self, response: &mut Response) -> Result<Vec<u8>, Error> {
        let mut body = Vec::new();
        response.body.by_ref().take(MOST_ANSWER_BYTES).read_to_end(&mut body).map_err(|error| self.away(error))?;
        Ok(body)
    }

    pub(crate) fn away(&self, error: io::Error) -> Error {
        let cause = match error.kind() {
            io::ErrorKind::WouldBlock => "it is silent".to_owned(),
            io::ErrorKind::PermissionDenied => "permission denied; add the agent's user to the group docker".to_owned(),
            io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused => "it is not running".to_owned(),
            _ => error.to_string(),
        };
        Error::Away(format!("Docker does not answer at {:?}: {cause}", self.socket))
    }
}

/// A registry's error can be a whole web page.
pub(crate) fn one_line(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ").chars().take(600).collect()
}

/// `None` for the status 404.
pub(crate) fn found<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(Error::Refused { status: 404, .. }) => Ok(None),
        result => result.map(Some),
    }
}
