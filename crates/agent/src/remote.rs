//! The server, as the agent's HTTP requests see it.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, ensure};
use muster_protocol::{api::Problem, wire};
use muster_trust::{Token, describe, https_client};
use reqwest::{Client, Method, RequestBuilder, Response, Url};
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

const CONNECT_DEADLINE: Duration = Duration::from_secs(5);
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Remote(Arc<Inner>);

struct Inner {
    servers: Vec<String>,
    /// The one that gave the last link.
    current: watch::Sender<usize>,
    /// Keeps no connection, so that a dial never meets a dead one.
    dials: Client,
    requests: Client,
    token: Token,
    credential: String,
}

impl Remote {
    pub fn new(servers: &[String], token: &Token, credential: &str) -> anyhow::Result<Self> {
        for server in servers {
            let valid = Url::parse(server).is_ok_and(|url| url.scheme() == "https");
            ensure!(valid, "{server:?} is not the address of a server; write https://HOST:PORT");
        }
        let client = || https_client(token.authority());
        let requests = client().connect_timeout(CONNECT_DEADLINE).pool_idle_timeout(Duration::from_secs(10));
        Ok(Self(Arc::new(Inner {
            servers: servers.iter().map(|server| server.trim_end_matches('/').to_owned()).collect(),
            current: watch::Sender::new(0),
            dials: client().pool_max_idle_per_host(0).build().context("cannot set up TLS")?,
            requests: requests.build().context("cannot set up TLS")?,
            token: token.clone(),
            credential: credential.to_owned(),
        })))
    }

    /// Turns go round the list.
    pub fn server(&self, turn: usize) -> &str {
        &self.0.servers[turn % self.0.servers.len()]
    }

    pub fn dial(&self, turn: usize) -> RequestBuilder {
        let request =
            self.0.dials.get(format!("{}{}", self.server(turn), wire::LINK_PATH)).bearer_auth(&self.0.credential);
        wire::link_headers(&self.0.token.reveal())
            .into_iter()
            .fold(request, |request, (name, value)| request.header(name, value))
    }

    pub fn prefer(&self, turn: usize) {
        let place = turn % self.0.servers.len();
        self.0.current.send_if_modified(|current| std::mem::replace(current, place) != place);
    }

    /// Resolves when a link comes from another server than the one that requests go to now.
    pub fn moved(&self) -> impl Future<Output = ()> + use<> {
        let mut current = self.0.current.subscribe();
        async move { drop(current.changed().await) }
    }

    /// The caller sets the deadline.
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let server = self.server(*self.0.current.borrow());
        self.0.requests.request(method, format!("{server}{path}")).bearer_auth(&self.0.credential)
    }
}

pub fn cause_of(error: reqwest::Error) -> String {
    describe(&error)
}

/// What an answer that is no success says.
pub async fn refusal(mut response: Response) -> String {
    let body = response.chunk().await.ok().flatten().unwrap_or_default();
    match serde_json::from_slice::<Problem>(&body) {
        Ok(problem) => problem.message,
        Err(_) => format!("the answer was {}", response.status()),
    }
}

/// The pauses between the tries of something that is never given up.
#[derive(Default)]
pub struct Retry {
    pub failures: u32,
    complained: Option<Instant>,
}

impl Retry {
    pub async fn pause(&mut self) {
        let pause = LONGEST_PAUSE.min(FIRST_PAUSE * (1 << self.failures.min(10)));
        self.failures = self.failures.saturating_add(1);
        sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
    }

    /// Logs a failure that is more than a hiccup, but not too often.
    pub async fn complain_and_pause(&mut self, complaint: &str) {
        if self.failures >= 2 && self.complained.is_none_or(|at| at.elapsed() >= COMPLAINT_INTERVAL) {
            self.complained = Some(Instant::now());
            tracing::warn!("{complaint}; trying again");
        }
        self.pause().await;
    }
}
