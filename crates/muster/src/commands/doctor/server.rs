//! The way to each address of the server, one step at a time.

use std::{io, net::SocketAddr};

use futures_util::future::{join_all, select_ok};
use jiff::{SignedDuration, Timestamp, fmt::rfc2822::DateTimeParser};
use muster_client::target::{Given, TargetError};
use muster_model::{Role, Span};
use muster_protocol::api::{Problem, STANDBY_HEADER, Whoami};
use muster_trust::Token;
use reqwest::{Response, StatusCode, header};
use serde::Serialize;
use tokio::net::{TcpStream, lookup_host};

use super::{
    aside,
    finding::{Check, Finding, Status},
    within,
};
use crate::{cli::Access, terminal::text};

const LOGIN: Check = Check("login");
const NAME: Check = Check("name");
const CONNECT: Check = Check("connect");
const TLS: Check = Check("tls");
const SERVER: Check = Check("server");
const TOKEN: Check = Check("token");
const VERSION: Check = Check("version");
const CLOCK: Check = Check("clock");
const STEPS: [Check; 7] = [NAME, CONNECT, TLS, SERVER, TOKEN, VERSION, CLOCK];

const OWN_VERSION: &str = env!("CARGO_PKG_VERSION");
const TOLERATED_SKEW: SignedDuration = SignedDuration::from_secs(10);
const MOST_BODY_BYTES: usize = 64 << 10;
const READ_ITS_LOG: &str = "read the server's log on its machine";

#[derive(Serialize)]
pub struct Examined {
    pub address: String,
    state: State,
    pub checks: Vec<Finding>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
enum State {
    Leader,
    Standby,
    Unknown,
}

pub async fn check(access: &Access, deadline: Span) -> (Finding, Vec<Examined>) {
    let access = Access { server: access.server.clone(), token_file: access.token_file.clone() };
    let (login, addresses, token) = aside(deadline, move || find(&access)).await.unwrap_or_else(|error| {
        let found = format!("the token's file or the saved login cannot be read: {error}");
        (LOGIN.failed(found, "check the disk that holds it"), Vec::new(), None)
    });
    let mut servers = join_all(addresses.into_iter().map(|address| examine(address, token.as_ref(), deadline))).await;
    weigh(&mut servers);
    (login, servers)
}

/// Without a token, the way to the addresses can still be checked.
fn find(access: &Access) -> (Finding, Vec<String>, Option<Token>) {
    match access.target() {
        Ok(Some(target)) => (
            LOGIN.ok(format!("there is a token for {}", target.servers.join(", "))),
            target.servers,
            Some(target.token),
        ),
        Ok(None) => (LOGIN.skipped("no server is named, so commands use the local cluster"), Vec::new(), None),
        Err(error) => {
            let said = error.to_string();
            let usual = match error {
                TargetError::Address { .. } => "correct the address",
                _ => "get a token from the server's data folder, or from `muster token create`",
            };
            let (found, advice) = said.rsplit_once("; ").unwrap_or((&said, usual));
            let addresses = Given::servers(access.server.as_deref()).ok().flatten();
            (LOGIN.failed(found, advice), addresses.unwrap_or_default(), None)
        }
    }
}

/// A client needs one address that leads, and passes over the others.
fn weigh(servers: &mut [Examined]) {
    let has_leader = servers.iter().any(|server| server.state == State::Leader);
    for server in servers.iter_mut().filter(|server| server.state != State::Leader) {
        for finding in &mut server.checks {
            if has_leader && finding.has_failed() {
                finding.status = Status::Warning;
            } else if !has_leader && server.state == State::Standby && finding.check == SERVER.0 {
                *finding = SERVER.failed(
                    "it is a standby, and no address that was given leads",
                    "give every server's address, with commas; if these are all, check that they reach their database",
                );
            }
        }
    }
}

async fn examine(address: String, token: Option<&Token>, deadline: Span) -> Examined {
    let mut server = Examined { address, state: State::Unknown, checks: Vec::new() };
    let last = server.walk(token, deadline).await.err();
    server.checks.extend(last);
    let why = if server.state == State::Standby { "a standby does not tell" } else { "it needs the steps above" };
    let mut found = std::mem::take(&mut server.checks);
    let mut take = |step: Check| Some(found.swap_remove(found.iter().position(|it| it.check == step.0)?));
    server.checks = STEPS.map(|step| take(step).unwrap_or_else(|| step.skipped(why))).into();
    server
}

impl Examined {
    /// The error is the finding that ends the walk.
    async fn walk(&mut self, token: Option<&Token>, deadline: Span) -> Result<(), Finding> {
        let authority = self.address.trim_start_matches("https://");
        let sockets = resolve(authority, deadline).await?;
        let ips: Vec<_> = sockets.iter().map(|socket| socket.ip().to_string()).collect();
        self.checks.push(NAME.ok(format!("it is at {}", ips.join(", "))));
        self.checks.push(CONNECT.ok(format!("{} takes connections", connect(&sockets, deadline).await?)));

        let token = token.ok_or_else(|| TLS.skipped("there is no token to name the server's authority"))?;
        let http = muster_trust::https_client(token.authority()).build();
        let http = http.map_err(|error| TLS.failed(muster_trust::describe(&error), "report this as a bug"))?;
        let asked_at = Timestamp::now();
        let health = within(deadline, send(http.get(format!("{}/healthz", self.address)))).await.map_err(no_tls)?;
        self.checks
            .push(TLS.ok(format!("the server is of the token's authority, {:.16}", token.authority().to_string())));
        self.checks.push(compare_clocks(asked_at, &health, Timestamp::now()));

        if health.headers().get(STANDBY_HEADER).is_some_and(|value| value == "true") {
            self.state = State::Standby;
            return Err(SERVER.ok("it is a standby, ready to take over"));
        }
        if !health.status().is_success() {
            return Err(SERVER.failed(format!("/healthz answers {}", health.status()), READ_ITS_LOG));
        }
        self.state = State::Leader;
        self.checks.push(SERVER.ok("it leads the cluster"));

        let me = whoami(http.get(format!("{}/v1/whoami", self.address)).bearer_auth(token.reveal()), deadline).await?;
        self.checks.push(TOKEN.ok(format!("it is {:?}, with the role {}: {}", me.name, me.role, rights(me.role))));
        self.checks.push(match me.version.as_str() {
            OWN_VERSION => VERSION.ok(format!("the server and this program are both {OWN_VERSION}")),
            theirs => VERSION.warning(
                format!("the server is {theirs}, and this program is {OWN_VERSION}"),
                "upgrade the older of the two; until then it lacks what the newer has added",
            ),
        });
        Ok(())
    }
}

async fn resolve(authority: &str, deadline: Span) -> Result<Vec<SocketAddr>, Finding> {
    let lookup = async {
        let sockets: Vec<_> = lookup_host(authority).await?.collect();
        if sockets.is_empty() { Err(io::Error::other("it has no address")) } else { Ok(sockets) }
    };
    within(deadline, lookup).await.map_err(|error| {
        NAME.failed(
            format!("the name cannot be resolved: {error}"),
            "check its spelling and this machine's DNS, or give the server's IP address",
        )
    })
}

async fn connect(sockets: &[SocketAddr], deadline: Span) -> Result<SocketAddr, Finding> {
    let dials = sockets.iter().map(|&socket| Box::pin(async move { TcpStream::connect(socket).await.map(|_| socket) }));
    within(deadline, async { Ok(select_ok(dials).await?.0) }).await.map_err(|error| {
        let advice = match error.kind() {
            io::ErrorKind::ConnectionRefused => {
                "start `muster server` there, or check the port; without --listen 0.0.0.0:PORT it serves only its own machine"
            }
            _ => "check the address, and the routes and firewalls between this machine and that port",
        };
        CONNECT.failed(format!("cannot connect: {error}"), advice)
    })
}

async fn send(request: reqwest::RequestBuilder) -> io::Result<Response> {
    request.send().await.map_err(|error| io::Error::other(muster_trust::describe(&error)))
}

fn no_tls(error: io::Error) -> Finding {
    match error.kind() {
        io::ErrorKind::TimedOut => TLS.failed(
            format!("the port is open, but there is {error}"),
            "see whether the server is frozen or overloaded, or something else holds its port",
        ),
        _ => TLS.failed(
            error,
            "check that this is the address of the cluster that made the token, and that no proxy ends its TLS",
        ),
    }
}

async fn whoami(request: reqwest::RequestBuilder, deadline: Span) -> Result<Whoami, Finding> {
    let ask = async {
        let (mut response, mut body) = (send(request).await?, Vec::new());
        while body.len() < MOST_BODY_BYTES
            && let Some(chunk) = response.chunk().await.map_err(io::Error::other)?
        {
            body.extend(chunk);
        }
        Ok((response.status(), body))
    };
    let unchecked = |cause: String| TOKEN.failed(format!("the server did not check it: {cause}"), READ_ITS_LOG);
    let (status, body) = within(deadline, ask).await.map_err(|error| unchecked(error.to_string()))?;
    let said = || serde_json::from_slice::<Problem>(&body).map_or_else(|_| status.to_string(), |it| it.message);
    match status {
        StatusCode::OK => serde_json::from_slice(&body).map_err(|error| unchecked(error.to_string())),
        StatusCode::UNAUTHORIZED => Err(TOKEN.failed(said(), "ask an admin for a new one, from `muster token create`")),
        _ => Err(unchecked(said())),
    }
}

fn rights(role: Role) -> &'static str {
    match role {
        Role::Admin => "it may do everything",
        Role::User => "it may read, submit, and change its own jobs, but not join a node",
        Role::Viewer => "it may read, but not submit or join a node",
        Role::Join => "it may join a node, and nothing else",
    }
}

fn compare_clocks(asked_at: Timestamp, answer: &Response, answered_at: Timestamp) -> Finding {
    let date = answer.headers().get(header::DATE).and_then(|date| DateTimeParser::new().parse_timestamp(date).ok());
    let Some(date) = date else { return CLOCK.skipped("the server does not tell its time") };
    // The date is of some moment of the request, so a slow answer is no skew.
    let (skew, side) = match (asked_at.duration_since(date), date.duration_since(answered_at)) {
        (ahead, _) if ahead > TOLERATED_SKEW => (ahead, "ahead of"),
        (_, behind) if behind > TOLERATED_SKEW => (behind, "behind"),
        _ => return CLOCK.ok(format!("the two clocks are within {}s of each other", TOLERATED_SKEW.as_secs())),
    };
    CLOCK.warning(
        format!("this machine's clock is {} {side} the server's", text::duration(skew.unsigned_abs())),
        "run NTP on both; Muster's decisions do not depend on it, but logs and the signatures of object stores do",
    )
}
