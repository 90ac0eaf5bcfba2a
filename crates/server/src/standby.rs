//! A server of a PostgreSQL cluster that does not lead: it waits for its turn, and sends every caller on.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use axum::{Json, Router, http::StatusCode};
use muster_model::Role;
use muster_protocol::api::{self, ProblemKind};
use muster_store::{Address, Candidate, Error, OpenError, Setting, TokenRecord};
use tokio::time::{Instant, sleep};

use crate::{
    authority::Authority, blocking::blocking, host::Host, listener, stored::Stored, tokens, vault::Choice,
    vitals::Vitals,
};

const PAUSE: Duration = Duration::from_millis(500);
/// For a database that starts together with the server. A mistyped address must not be waited for without end.
const FIRST_PATIENCE: Duration = Duration::from_secs(15);

/// Once the port has been opened, it waits through any trouble of the database but one that it must not touch.
pub async fn wait_for_the_lead(host: &Arc<Host>, address: &Address) -> Result<Stored> {
    let (mut candidate, began) = (Candidate::new(address.clone()), Instant::now());
    let (mut answering, mut said) = (None, String::new());
    loop {
        if let (None, Some(port)) = (&answering, host.port()) {
            let (vitals, exposure) = (Vitals::default(), host.config.exposure.clone());
            answering = Some(Answering(vitals.clone()));
            vitals.clone().spawn_minor(async move {
                listener::answer(&port.listener, port.tls.clone(), &exposure, &vitals, routes(), None).await;
            });
        }
        let own_host = host.clone();
        let tried;
        (tried, candidate) = blocking(move || (try_once(&own_host, &mut candidate), candidate)).await;
        let news = match tried {
            Ok(Some(stored)) => {
                tracing::info!("this server leads the cluster in {address}");
                return Ok(stored);
            }
            Ok(None) => format!("standing by: another server leads the cluster in {address}"),
            Err(error) => {
                let is_new = host.port().is_none();
                let may_pass = match cause(&error) {
                    Some(Error::Away(_)) => !is_new || began.elapsed() < FIRST_PATIENCE,
                    Some(Error::Postgres(_)) => !is_new,
                    _ => false,
                };
                if !may_pass {
                    return Err(error).with_context(|| format!("cannot serve the cluster in {address}"));
                }
                format!("waiting for the database {address}: {error:#}")
            }
        };
        if news != said {
            tracing::info!("{news}");
            said = news;
        }
        sleep(PAUSE).await;
    }
}

fn cause(error: &anyhow::Error) -> Option<&Error> {
    error.chain().find_map(|cause| match cause.downcast_ref() {
        Some(OpenError::Store(error)) => Some(error),
        _ => cause.downcast_ref().or_else(|| cause.downcast_ref::<std::io::Error>()?.get_ref()?.downcast_ref()),
    })
}

/// Blocks.
fn try_once(host: &Host, candidate: &mut Candidate) -> Result<Option<Stored>> {
    let found = if host.port().is_none() { Some(Found::read(host, candidate)?) } else { None };
    if let Some(store) = candidate.try_to_lead()? {
        return Stored::on_postgres(&host.folder, Arc::new(store), &host.config).map(Some);
    }
    found.map_or(Ok(()), |found| found.open_port(host)).map(|()| None)
}

/// What a server that has just started finds in the database.
struct Found {
    authority: Option<String>,
    storage: Choice,
    tokens: Vec<TokenRecord>,
}

impl Found {
    /// A server whose folder or `--storage` is not this cluster's must find that out before it leads. Only whether a
    /// first `--storage` can be granted is left to the leader.
    fn read(host: &Host, candidate: &mut Candidate) -> Result<Self> {
        // The first leader stores the admin token last, so whoever has read that then reads all the rest.
        let read = candidate
            .read(|view| Ok((view.tokens()?, view.setting(Setting::Authority)?, view.setting(Setting::Storage)?)))?;
        let (tokens, authority, storage) = read.unwrap_or_default();
        Authority::check_pairing(&host.folder, authority.clone())?;
        Ok(Self { authority, storage: Choice::of(storage, host.config.storage.as_ref())?, tokens })
    }

    /// As a standby, once the first leader has set the cluster up.
    fn open_port(self, host: &Host) -> Result<()> {
        let has_admin = self.tokens.iter().any(|token| token.role == Role::Admin);
        let Some(authority) = self.authority.filter(|_| has_admin) else { return Ok(()) };
        let objects = self.storage.follow(&host.folder)?;
        let authority = Authority::publish(&host.folder, &authority)?;
        tokens::copy_files(&host.folder, &authority, &self.tokens)?;
        host.folder.sync()?;
        host.open_port(&authority, objects.as_ref()).map(drop)
    }
}

/// Its drop closes the standby's connections, and leaves the port to the leader's routes.
struct Answering(Vitals);

impl Drop for Answering {
    fn drop(&mut self) {
        self.0.stop();
    }
}

fn routes() -> Router {
    Router::new().fallback(async || {
        let message = "this server is a standby: another leads, or it waits for its database".to_owned();
        let headers = [(api::STANDBY_HEADER, "true"), ("retry-after", "1")];
        (StatusCode::SERVICE_UNAVAILABLE, headers, Json(api::Problem { error: ProblemKind::Unavailable, message }))
    })
}
