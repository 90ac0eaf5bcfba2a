//! HTTP for the clouds' blocking calls. An error that is made here holds no header, query or body of a request.

use std::{
    env,
    sync::{Mutex, OnceLock, PoisonError},
    thread,
    time::{Duration, Instant, SystemTime},
};

use muster_model::{RefusalKind, scaling::CallError};
use reqwest::{
    Client, ClientBuilder, NoProxy, Proxy, RequestBuilder, StatusCode,
    header::{HeaderMap, RETRY_AFTER},
    redirect,
};
use serde_json::Value;
use tokio::runtime::{Builder, Runtime};

use crate::{
    backend::{invalid, unknown},
    quote,
};

const LARGEST_BODY: usize = 32 << 20;
const EXCERPT_CHARS: usize = 300;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// So that one mistaken header cannot silence a pool for days.
const LONGEST_HOLD: Duration = Duration::from_secs(15 * 60);
const QUIET_WHEN_THROTTLED: Duration = Duration::from_secs(1);
const SOONEST_LOOK: Duration = Duration::from_millis(100);
const LATEST_LOOK: Duration = Duration::from_secs(5);
/// Loopback, and the clouds' metadata services.
const NEVER_PROXIED: &str = "localhost,127.0.0.0/8,::1,169.254.0.0/16,fd00:ec2::/32,metadata.google.internal";

/// One provider's way to its platform.
#[derive(Default)]
pub struct Web {
    quiet_until: Mutex<Option<Instant>>,
}

/// With any status. It may hold a token, and so has no `Debug`.
pub struct Answer {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Web {
    /// Sends once. After a failure with `Retry-After`, no request leaves before that time: it waits, or is refused as
    /// throttled if the deadline comes first.
    pub fn send(&self, request: RequestBuilder, deadline: Instant) -> Result<Answer, CallError> {
        let (client, request) = request.build_split();
        let request = request.map_err(|error| invalid(format!("cannot make the request: {}", cause_of(error))))?;
        let host = request.url().origin().ascii_serialization();
        self.wait_out_hold(&host, deadline)?;
        let failed = |error| unknown(format!("no answer from {host}: {}", cause_of(error)));
        let answer = block_on(&format!("an answer from {host}"), deadline, async {
            let mut response = client.execute(request).await.map_err(failed)?;
            let mut body = Vec::new();
            while let Some(chunk) = response.chunk().await.map_err(failed)? {
                if body.len() + chunk.len() > LARGEST_BODY {
                    return Err(unknown(format!("the answer from {host} is over {} MiB", LARGEST_BODY >> 20)));
                }
                body.extend_from_slice(&chunk);
            }
            Ok(Answer { status: response.status(), headers: response.headers().clone(), body })
        })??;
        if let Some(time) = answer.retry_after().filter(|_| !answer.status.is_success()) {
            self.hold_off(time);
        }
        Ok(answer)
    }

    /// For a platform that throttles without saying how long.
    pub fn note_throttled(&self) {
        self.hold_off(QUIET_WHEN_THROTTLED);
    }

    fn hold_off(&self, time: Duration) {
        let mut until = self.quiet_until.lock().unwrap_or_else(PoisonError::into_inner);
        *until = (*until).max(Some(Instant::now() + time.min(LONGEST_HOLD)));
    }

    fn wait_out_hold(&self, host: &str, deadline: Instant) -> Result<(), CallError> {
        loop {
            let (until, now) = (*self.quiet_until.lock().unwrap_or_else(PoisonError::into_inner), Instant::now());
            let Some(until) = until.filter(|until| *until > now) else { return Ok(()) };
            if until >= deadline {
                let seconds = (until - now).as_secs() + 1;
                let cause = format!("{host} has asked for fewer requests, and gets none for {seconds}s more");
                return Err(CallError::Refused(RefusalKind::Throttled, cause));
            }
            thread::sleep(until - now);
        }
    }
}

impl Answer {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub fn retry_after(&self) -> Option<Duration> {
        let text = self.header(RETRY_AFTER.as_str())?.trim();
        let until_date = || httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok();
        text.parse().ok().map(Duration::from_secs).or_else(until_date).map(|time| time.min(LONGEST_HOLD))
    }

    /// A proxy's page with the status 200 must not read as an empty listing.
    pub fn object(&self, platform: &str) -> Result<Value, CallError> {
        let body = serde_json::from_slice(&self.body).ok().filter(Value::is_object);
        body.ok_or_else(|| unknown(format!("the answer is not one of {platform}: {}", quote::line(&self.excerpt()))))
    }

    /// The status and the start of the body on one line, for a failure that is not in the platform's own form.
    pub fn excerpt(&self) -> String {
        let start = String::from_utf8_lossy(&self.body[..self.body.len().min(4 * EXCERPT_CHARS)]);
        let line = start.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
        let line: String = line.collect::<Vec<_>>().join(" ").chars().take(EXCERPT_CHARS).collect();
        if line.is_empty() { format!("HTTP {}", self.status) } else { format!("HTTP {}: {line}", self.status) }
    }
}

/// It follows no redirect, which could carry a credential elsewhere.
pub fn builder() -> ClientBuilder {
    muster_trust::install_default_crypto();
    let builder = Client::builder().user_agent(concat!("muster/", env!("CARGO_PKG_VERSION")));
    builder.redirect(redirect::Policy::none()).connect_timeout(CONNECT_TIMEOUT)
}

/// It trusts the system's roots.
pub fn client() -> Result<&'static Client, CallError> {
    static CLIENT: OnceLock<Client> = OnceLock::new();
    if let Some(client) = CLIENT.get() {
        return Ok(client);
    }
    let built = proxies()?.into_iter().fold(builder().no_proxy(), |builder, proxy| builder.proxy(proxy)).build();
    let client = built.map_err(|error| {
        invalid(format!("cannot set up HTTPS: {}; install the system's CA certificates", cause_of(error)))
    })?;
    Ok(CLIENT.get_or_init(|| client))
}

/// Of the server. An empty one counts as not set.
pub fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn proxies() -> Result<Vec<Proxy>, CallError> {
    let variable = |name: &str| variable(name).or_else(|| variable(&name.to_lowercase()));
    let exceptions = variable("NO_PROXY").map_or(NEVER_PROXIED.to_owned(), |own| format!("{own},{NEVER_PROXIED}"));
    let given = [
        ("HTTPS_PROXY", variable("HTTPS_PROXY").map(Proxy::https)),
        ("HTTP_PROXY", variable("HTTP_PROXY").map(Proxy::http)),
        ("ALL_PROXY", variable("ALL_PROXY").map(Proxy::all)),
    ];
    let proxies = given.into_iter().filter_map(|(name, proxy)| {
        let proxy = proxy?.map_err(|_| invalid(format!("the server's variable {name} is not a URL")));
        Some(proxy.map(|proxy| proxy.no_proxy(NoProxy::from_string(&exceptions))))
    });
    proxies.collect()
}

/// `what` follows "gave up waiting for". All calls share one runtime, in which idle connections live on.
pub fn block_on<T>(what: &str, deadline: Instant, work: impl Future<Output = T>) -> Result<T, CallError> {
    static RUNTIME: OnceLock<std::io::Result<Runtime>> = OnceLock::new();
    let start = || Builder::new_multi_thread().worker_threads(1).thread_name("clouds").enable_all().build();
    let runtime = RUNTIME.get_or_init(start).as_ref();
    let runtime = runtime.map_err(|error| unknown(format!("cannot start a thread: {error}")))?;
    runtime.block_on(async { tokio::time::timeout_at(deadline.into(), work).await }).map_err(|_| too_late(what))
}

/// Fails at once if the deadline would come first. `what` follows "gave up waiting for".
pub fn pause(what: &str, time: Duration, deadline: Instant) -> Result<(), CallError> {
    if time >= deadline.saturating_duration_since(Instant::now()) {
        return Err(too_late(what));
    }
    thread::sleep(time);
    Ok(())
}

/// The longer an operation has taken, the less often it is asked after.
pub fn time_to_next_look(began: Instant) -> Duration {
    (began.elapsed() / 2).clamp(SOONEST_LOOK, LATEST_LOOK)
}

fn too_late(what: &str) -> CallError {
    unknown(format!("gave up waiting for {what} at the provider's `timeout`"))
}

/// A URL can hold a secret, and is left out.
pub fn cause_of(error: reqwest::Error) -> String {
    muster_trust::describe(&error.without_url())
}
