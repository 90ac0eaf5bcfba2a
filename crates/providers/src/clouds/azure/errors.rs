//! Sorts Azure's errors by their codes. Quota has none of its own, and is told by its text.

use muster_model::{
    RefusalKind::{self, Auth, Capacity, Invalid, Quota, Throttled},
    scaling::CallError,
};
use serde_json::Value;

use crate::{
    backend::unknown,
    clouds::{
        bearer::{items, text},
        web::Answer,
    },
    quote,
};

const NO_CAPACITY: &[&str] = &["skunotavailable", "allocationfailed", "overconstrained", "subnetisfull"];
const PASSING: &[&str] = &["internal", "retryable", "inprogress", "preempted", "canceled", "inuse", "nicreserved"];

pub struct Failure {
    /// `None` for the failure of an operation.
    status: Option<u16>,
    /// In lower case, with those of the details.
    codes: Vec<String>,
    cause: String,
}

impl Failure {
    pub fn of_answer(answer: &Answer) -> Self {
        let body: Value = serde_json::from_slice(&answer.body).unwrap_or_default();
        let status = Some(answer.status.as_u16());
        if body["error"].is_object() {
            return Self { status, ..Self::of_error(&body["error"]) };
        }
        Self { status, codes: Vec::new(), cause: quote::line(&format!("Azure says {}", answer.excerpt())) }
    }

    pub fn of_error(error: &Value) -> Self {
        let all = || std::iter::once(error).chain(items(&error["details"]));
        let said: Vec<_> = all().map(|one| format!("{}: {}", text(&one["code"]), text(&one["message"]))).collect();
        let cause = quote::line(&format!("Azure says {}", said.join(" ")));
        Self { status: None, codes: all().map(|one| text(&one["code"]).to_lowercase()).collect(), cause }
    }

    /// A machine that has failed keeps the cause in its instance view, as `ProvisioningState/failed/CODE`.
    pub fn of_machine(machine: &Value) -> Self {
        let mut statuses = items(&machine["properties"]["instanceView"]["statuses"]).iter();
        let failed = statuses.find_map(|it| Some((text(&it["code"]).strip_prefix("ProvisioningState/failed/")?, it)));
        let (code, message) = failed.map_or(("InternalError", "it failed"), |(code, it)| (code, text(&it["message"])));
        Self::of_error(&serde_json::json!({"code": code, "message": message}))
    }

    pub fn cause(self) -> String {
        self.cause
    }

    fn has(&self, parts: &[&str]) -> bool {
        self.codes.iter().any(|code| parts.iter().any(|part| code.contains(part)))
    }

    /// A proxy's 404 says nothing of the resource.
    pub fn is_missing(&self) -> bool {
        self.status == Some(404) && self.has(&["notfound"])
    }

    pub fn is_taken(&self) -> bool {
        self.status == Some(412)
    }

    pub fn kind(&self) -> Option<RefusalKind> {
        let names_quota = self.has(&["operationnotallowed"]) && self.cause.to_lowercase().contains("quota");
        match self.status {
            Some(429) => Some(Throttled),
            _ if self.has(&["toomanyrequests", "throttled"]) => Some(Throttled),
            _ if self.has(NO_CAPACITY) => Some(Capacity),
            _ if names_quota || self.has(&["quotaexceeded", "limitreached"]) => Some(Quota),
            _ if self.has(&["disallowedbypolicy"]) => Some(Invalid),
            _ if self.has(&["authorizationfailed"]) => Some(Auth),
            Some(401 | 403) => Some(Auth),
            _ if self.has(PASSING) || self.codes == ["conflict"] => None,
            Some(408) => None,
            Some(400..500) | None => Some(Invalid),
            Some(_) => None,
        }
    }

    /// A machine that has failed stays so, and what could pass needs another.
    pub fn for_good(self) -> CallError {
        CallError::Refused(self.kind().filter(|kind| *kind != Throttled).unwrap_or(Capacity), self.cause)
    }
}

impl From<Failure> for CallError {
    fn from(failure: Failure) -> Self {
        match failure.kind() {
            Some(kind) => Self::Refused(kind, failure.cause),
            None => unknown(failure.cause),
        }
    }
}
