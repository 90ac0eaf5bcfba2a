//! Calls, pages and operations of Compute Engine's v1 API.

use std::time::Instant;

use muster_model::{RefusalKind, scaling::CallError};
use reqwest::Method;
use serde_json::Value;

use super::{credentials, errors};
use crate::{
    backend::unknown,
    clouds::{
        bearer::Bearer,
        failure::{Failure, Outcome},
        json::text,
        listing::{MOST_PAGES, too_many_pages},
        web::{self, time_to_next_look},
    },
};

pub struct Api {
    bearer: Bearer,
    root: String,
}

impl Api {
    pub fn new(endpoint: Option<&str>) -> Self {
        let root = format!("{}/compute/v1", endpoint.unwrap_or("https://compute.googleapis.com"));
        Self { bearer: Bearer::new(credentials::grant), root }
    }

    pub fn url(&self, path: &str) -> String {
        format!("{}/{path}", self.root)
    }

    pub fn call(
        &self,
        method: Method,
        url: &str,
        body: Option<&Value>,
        deadline: Instant,
    ) -> Result<Outcome<Value>, CallError> {
        let client = web::client()?;
        let bare = || client.request(method.clone(), url);
        let answer = self.bearer.send(|| body.map_or_else(bare, |body| bare().json(body)), deadline)?;
        if answer.status.is_success() {
            return answer.object("Compute Engine").map(Ok);
        }
        let failure = errors::of_answer(&answer);
        if failure.kind == Some(RefusalKind::Throttled) {
            self.bearer.web.note_throttled();
        }
        Ok(Err(failure))
    }

    /// `None` if there is no such thing.
    pub fn get(&self, path: &str, deadline: Instant) -> Result<Option<Value>, CallError> {
        match self.call(Method::GET, &self.url(path), None, deadline)? {
            Err(failure) if failure.is_missing => Ok(None),
            outcome => Ok(Some(outcome?)),
        }
    }

    /// All of them, or an error.
    pub fn pages(&self, path: &str, query: &[(&str, &str)], deadline: Instant) -> Result<Vec<Value>, CallError> {
        let mut pages: Vec<Value> = Vec::new();
        while pages.len() < MOST_PAGES {
            let token = pages.last().map(|page| ("pageToken", text(&page["nextPageToken"])));
            let url = reqwest::Url::parse_with_params(&self.url(path), query.iter().copied().chain(token));
            let page = self.call(Method::GET, url.map_err(unknown)?.as_str(), None, deadline)??;
            if !text(&page["kind"]).starts_with("compute#") {
                return Err(unknown("the answer is not a listing of Compute Engine"));
            }
            let is_last = text(&page["nextPageToken"]).is_empty();
            pages.push(page);
            if is_last {
                return Ok(pages);
            }
        }
        Err(too_many_pages())
    }

    /// `zone` is the path of the operation's zone. Gives how it has failed, if it has.
    pub fn follow(&self, zone: &str, mut operation: Value, deadline: Instant) -> Result<Option<Failure>, CallError> {
        let (began, name) = (Instant::now(), text(&operation["name"]).to_owned());
        if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-') {
            return Err(unknown("the answer is not an operation of Compute Engine"));
        }
        while operation["status"] != "DONE" {
            web::pause(&format!("the end of {name}"), time_to_next_look(began), deadline)?;
            let found = self.get(&format!("{zone}/operations/{name}"), deadline)?;
            operation = found.ok_or_else(|| unknown(format!("Compute Engine does not know its {name}")))?;
        }
        Ok(errors::of_operation(&operation))
    }
}
