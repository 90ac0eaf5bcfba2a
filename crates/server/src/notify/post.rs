//! One call of a webhook.

use std::{error::Error, net::SocketAddr, time::Duration};

use muster_model::notify::{self, Forbidden, Webhook};
use reqwest::{
    Client, StatusCode,
    dns::{Addrs, Name, Resolve, Resolving},
    header, redirect,
};
use serde_json::Value;
use tokio::sync::OnceCell;
use url::Url;

use crate::blocking::blocking;

const DEADLINE: Duration = Duration::from_secs(10);

pub struct Miss {
    /// Without any part of the URL.
    pub cause: String,
    /// The pause that the receiver asks for. `None` if another try would fare no better.
    pub again: Option<Duration>,
}

/// Its clients are made on first use, since most servers need neither.
#[derive(Default)]
pub struct Poster {
    plain: OnceCell<Client>,
    secure: OnceCell<Client>,
}

pub fn host(webhook: &Webhook) -> String {
    Url::parse(webhook.reveal()).ok().and_then(|url| url.host_str().map(str::to_owned)).unwrap_or_default()
}

impl Poster {
    pub async fn post(&self, webhook: &Webhook, id: &str, body: &Value) -> Result<(), Miss> {
        let is_secure = webhook.reveal().starts_with("https:");
        let cell = if is_secure { &self.secure } else { &self.plain };
        let failed = |error| miss(&error, &host(webhook));
        let client = cell.get_or_try_init(|| blocking(move || client(is_secure))).await.map_err(failed)?;
        let request = client.post(webhook.reveal()).header("idempotency-key", id).json(body);
        let answer = request.send().await.map_err(failed)?;
        let status = answer.status();
        if status.is_success() {
            return Ok(());
        }
        let passes = status.is_server_error()
            || [StatusCode::REQUEST_TIMEOUT, StatusCode::TOO_EARLY, StatusCode::TOO_MANY_REQUESTS].contains(&status);
        let asked = answer.headers().get(header::RETRY_AFTER).and_then(|seconds| seconds.to_str().ok()?.parse().ok());
        let note = if status.is_redirection() { ", and Muster follows no redirect" } else { "" };
        let again = passes.then(|| Duration::from_secs(asked.unwrap_or(0)));
        Err(Miss { cause: format!("it answered {}{note}", status.as_u16()), again })
    }
}

fn client(is_secure: bool) -> reqwest::Result<Client> {
    muster_trust::install_default_crypto();
    let builder = Client::builder().user_agent(format!("muster/{}", crate::VERSION)).timeout(DEADLINE);
    let builder = builder.redirect(redirect::Policy::none()).dns_resolver(Guarded).pool_max_idle_per_host(0);
    // A proxy would look the name up itself. Metadata services speak only plain HTTP, so that goes through none.
    if is_secure { builder } else { builder.no_proxy().tls_certs_only([]) }.build()
}

fn miss(error: &reqwest::Error, host: &str) -> Miss {
    // The error itself holds the URL, and its causes at most the host.
    let root = std::iter::successors(error.source(), |cause| (*cause).source()).last();
    let cause = match root {
        _ if error.is_timeout() => format!("it gave no answer in {}s", DEADLINE.as_secs()),
        Some(root) => root.to_string().replace(&format!("{host:?}"), "of the URL"),
        None => "the call failed".to_owned(),
    };
    Miss { cause, again: (!root.is_some_and(<dyn Error>::is::<Forbidden>)).then_some(Duration::ZERO) }
}

/// The addresses that are checked are those that are dialled, so a name cannot change in between.
struct Guarded;

impl Resolve for Guarded {
    fn resolve(&self, name: Name) -> Resolving {
        Box::pin(async move {
            let found = tokio::net::lookup_host((name.as_str(), 0)).await?;
            Ok(Box::new(allowed(found)?.into_iter()) as Addrs)
        })
    }
}

/// A host on the local network often has a link-local address beside its others.
fn allowed(found: impl Iterator<Item = SocketAddr>) -> Result<Vec<SocketAddr>, Forbidden> {
    let allowed: Vec<_> = found.filter(|address| notify::check_address(address.ip()).is_ok()).collect();
    if allowed.is_empty() { Err(Forbidden) } else { Ok(allowed) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn of_the_addresses_of_a_name_no_link_local_one_is_dialled() {
        let [metadata, neighbour, other] =
            ["169.254.169.254:0", "[fe80::1]:0", "10.1.2.3:0"].map(|text| text.parse::<SocketAddr>().unwrap());
        assert!(allowed([metadata, neighbour].into_iter()).is_err());
        assert_eq!(allowed([metadata, other, neighbour].into_iter()).unwrap(), [other]);
    }
}
