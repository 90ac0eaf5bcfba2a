//! Calls, pages and operations of Azure Resource Manager.

use std::time::Instant;

use muster_model::scaling::CallError;
use reqwest::{Method, StatusCode, Url, header::IF_NONE_MATCH};
use serde_json::{Value, json};

use super::{credentials, errors};
use crate::{
    backend::{invalid, unknown},
    clouds::{
        bearer::Bearer,
        failure::{Failure, Outcome},
        json::text,
        listing::{MOST_PAGES, too_many_pages},
        web::{self, Answer, time_to_next_look},
    },
};

pub const COMPUTE: &str = "api-version=2026-04-01";
pub const DISKS: &str = "api-version=2026-03-02";
pub const SKUS: &str = "api-version=2021-07-01";
pub const NETWORK: &str = "api-version=2022-11-01";

pub struct Api {
    bearer: Bearer,
    root: String,
}

impl Api {
    pub fn new(endpoint: Option<&str>) -> Self {
        let root = endpoint.unwrap_or("https://management.azure.com").to_owned();
        let resource = root.clone();
        Self { bearer: Bearer::new(move |web, deadline| credentials::grant(web, &resource, deadline)), root }
    }

    pub fn url(&self, path: &str) -> String {
        format!("{}{path}", self.root)
    }

    /// A body is only ever sent to create, so it never updates a machine that is there.
    pub fn call(
        &self,
        method: Method,
        url: &str,
        body: Option<&Value>,
        deadline: Instant,
    ) -> Result<Outcome<Answer>, CallError> {
        let own = Url::parse(&self.root).map_err(|error| invalid(format!("`endpoint`: {error}")))?.origin();
        // Answers name the next page and the operation, and the token goes to no other host for that.
        if Url::parse(url).ok().is_none_or(|url| url.origin() != own) {
            return Err(unknown(format!("Azure's answer leads away from {}, and is not followed", self.root)));
        }
        let client = web::client()?;
        let bare = || client.request(method.clone(), url);
        let request = || body.map_or_else(bare, |body| bare().header(IF_NONE_MATCH, "*").json(body));
        let answer = self.bearer.send(request, deadline)?;
        if answer.status == StatusCode::TOO_MANY_REQUESTS {
            self.bearer.web.note_throttled();
        }
        Ok(if answer.status.is_success() { Ok(answer) } else { Err(errors::of_answer(&answer)) })
    }

    /// `None` if there is no such thing.
    pub fn get(&self, path: &str, deadline: Instant) -> Result<Option<Value>, CallError> {
        match self.call(Method::GET, &self.url(path), None, deadline)? {
            Err(failure) if failure.is_missing => Ok(None),
            outcome => outcome?.object("Azure").map(Some),
        }
    }

    /// The entries of every page, or an error.
    pub fn list(&self, path: &str, deadline: Instant) -> Result<Vec<Value>, CallError> {
        let (mut entries, mut url) = (Vec::new(), self.url(path));
        for _ in 0..MOST_PAGES {
            let mut page = self.call(Method::GET, &url, None, deadline)??.object("Azure")?;
            let Value::Array(more) = page["value"].take() else {
                return Err(unknown("the answer is not a listing of Azure"));
            };
            entries.extend(more);
            url = text(&page["nextLink"]).to_owned();
            if url.is_empty() {
                return Ok(entries);
            }
        }
        Err(too_many_pages())
    }

    /// Follows what an answer has begun, if anything. Gives how it has failed, if it has.
    pub fn follow(&self, mut answer: Answer, deadline: Instant) -> Result<Option<Failure>, CallError> {
        let began = Instant::now();
        let operation = answer.header("azure-asyncoperation");
        let has_status = operation.is_some();
        let Some(url) = operation.or(answer.header("location")).map(str::to_owned) else { return Ok(None) };
        loop {
            let time = answer.retry_after().unwrap_or_default().max(time_to_next_look(began));
            web::pause("the end of Azure's operation", time, deadline)?;
            answer = match self.call(Method::GET, &url, None, deadline)? {
                Ok(answer) => answer,
                Err(failure) if failure.is_missing => return Err(unknown("Azure does not know its operation")),
                Err(failure) => return Err(failure.into()),
            };
            if !has_status && answer.status != StatusCode::ACCEPTED {
                return Ok(None);
            }
            let state = if has_status { answer.object("Azure")? } else { Value::Null };
            match text(&state["status"]) {
                "Succeeded" => return Ok(None),
                status @ ("Failed" | "Canceled") => {
                    let bare = json!({"code": status, "message": "the operation gives no cause"});
                    return Ok(Some(errors::of_operation(state.get("error").unwrap_or(&bare))));
                }
                _ => {}
            }
        }
    }

    pub fn delete(&self, path: &str, deadline: Instant) -> Result<(), CallError> {
        match self.call(Method::DELETE, &self.url(path), None, deadline)? {
            Err(failure) if failure.is_missing => Ok(()),
            outcome => self.follow(outcome?, deadline)?.map_or(Ok(()), |failure| Err(failure.into())),
        }
    }
}
