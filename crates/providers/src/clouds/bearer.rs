//! JSON APIs that take an OAuth token, which is fetched at the first call and renewed before it expires.

use std::{
    sync::{Mutex, PoisonError},
    time::{Duration, Instant},
};

use muster_model::{RefusalKind, scaling::CallError};
use reqwest::{RequestBuilder, StatusCode, Url, header::CONTENT_TYPE};
use serde_json::Value;

use super::{
    json::text,
    web::{self, Answer, Web},
};
use crate::{backend::unknown, quote};

const MOST_HEADROOM: Duration = Duration::from_secs(5 * 60);
const LONGEST_LIFE: Duration = Duration::from_secs(24 * 60 * 60);

pub struct Grant {
    pub token: String,
    pub life: Duration,
}

struct Held {
    token: String,
    renew_at: Instant,
    expires_at: Instant,
}

type Issuer = Box<dyn Fn(&Web, Instant) -> Result<Grant, CallError> + Send + Sync>;

pub struct Bearer {
    pub web: Web,
    issuer: Issuer,
    held: Mutex<Option<Held>>,
}

impl Bearer {
    pub fn new(issuer: impl Fn(&Web, Instant) -> Result<Grant, CallError> + Send + Sync + 'static) -> Self {
        Self { web: Web::default(), issuer: Box::new(issuer), held: Mutex::default() }
    }

    /// A token can be revoked before its time, so one that is turned down is replaced once.
    pub fn send(&self, request: impl Fn() -> RequestBuilder, deadline: Instant) -> Result<Answer, CallError> {
        let token = self.token(None, deadline)?;
        let answer = self.web.send(request().bearer_auth(&token), deadline)?;
        if answer.status != StatusCode::UNAUTHORIZED {
            return Ok(answer);
        }
        self.web.send(request().bearer_auth(self.token(Some(&token), deadline)?), deadline)
    }

    /// Calls that start together wait for one fetch.
    fn token(&self, turned_down: Option<&str>, deadline: Instant) -> Result<String, CallError> {
        let mut held = self.held.lock().unwrap_or_else(PoisonError::into_inner);
        let now = Instant::now();
        held.take_if(|held| turned_down == Some(&held.token) || held.expires_at <= now);
        if let Some(held) = held.as_ref().filter(|held| now < held.renew_at) {
            return Ok(held.token.clone());
        }
        match (self.issuer)(&self.web, deadline) {
            Ok(Grant { token, life }) => {
                let expires_at = now + life.min(LONGEST_LIFE);
                let renew_at = expires_at - (life / 2).min(MOST_HEADROOM);
                Ok(held.insert(Held { token, renew_at, expires_at }).token.clone())
            }
            Err(error) => held.as_ref().map(|held| held.token.clone()).ok_or(error),
        }
    }
}

/// Asks a token endpoint or a metadata service. `source` names the credential in an error.
pub fn ask_for_grant(web: &Web, source: &str, request: RequestBuilder, deadline: Instant) -> Result<Grant, CallError> {
    let answer = web.send(request, deadline)?;
    let body: Value = serde_json::from_slice(&answer.body).unwrap_or_default();
    if answer.status.is_success() {
        return grant_in(&body, "access_token").ok_or_else(|| unknown(format!("the answer for {source} has no token")));
    }
    let said =
        quote::line(&format!("HTTP {} {} {}", answer.status, text(&body["error"]), text(&body["error_description"])));
    let cause = format!("cannot get a token for {source}: {said}");
    Err(match answer.status {
        StatusCode::TOO_MANY_REQUESTS => CallError::Refused(RefusalKind::Throttled, cause),
        status if status.is_server_error() => unknown(cause),
        _ => unauthorized(cause),
    })
}

/// Some issuers give the life, and some the end; some as a number, and some as text.
pub fn grant_in(body: &Value, token_key: &str) -> Option<Grant> {
    let number = |key: &str| body[key].as_u64().or_else(|| body[key].as_str()?.parse().ok());
    let until_end = || Some(number("expires_on")?.saturating_sub(unix_seconds()));
    let life = number("expires_in").or_else(until_end).map_or(MOST_HEADROOM, Duration::from_secs);
    Some(Grant { token: body[token_key].as_str().filter(|token| !token.is_empty())?.to_owned(), life })
}

pub fn unix_seconds() -> u64 {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

pub fn post_form(url: &str, fields: &[(&str, &str)]) -> Result<RequestBuilder, CallError> {
    let encoded = Url::parse_with_params("form:", fields).map_err(unknown)?.query().unwrap_or_default().to_owned();
    Ok(web::client()?.post(url).header(CONTENT_TYPE, "application/x-www-form-urlencoded").body(encoded))
}

pub fn unauthorized(cause: impl ToString) -> CallError {
    CallError::Refused(RefusalKind::Auth, cause.to_string())
}
