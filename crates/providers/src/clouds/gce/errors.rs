//! Sorts Compute Engine's errors by their codes. The status says little: 403 is also throttling, and quota.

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

pub struct Failure {
    pub status: u16,
    /// A request says `quotaExceeded`, and an operation `QUOTA_EXCEEDED`. Here both are `quotaexceeded`.
    codes: Vec<String>,
    cause: String,
}

impl Failure {
    pub fn of_answer(answer: &Answer) -> Self {
        let body: Value = serde_json::from_slice(&answer.body).unwrap_or_default();
        let message = body["error"]["message"].as_str().map_or_else(|| answer.excerpt(), str::to_owned);
        Self::new(answer.status.as_u16(), &body["error"], "reason", &message)
    }

    /// DONE is not success.
    pub fn of_operation(operation: &Value) -> Option<Self> {
        let error = operation.get("error")?;
        let status = operation["httpErrorStatusCode"].as_u64().and_then(|status| status.try_into().ok());
        let messages: Vec<_> = items(&error["errors"]).iter().map(|one| text(&one["message"])).collect();
        Some(Self::new(status.unwrap_or(500), error, "code", &messages.join(" ")))
    }

    fn new(status: u16, error: &Value, code_key: &str, message: &str) -> Self {
        let codes: Vec<_> = items(&error["errors"]).iter().map(|one| text(&one[code_key])).collect();
        let cause = quote::line(&format!("Compute Engine says {}: {message}", codes.first().unwrap_or(&"no")));
        Self { status, codes: codes.iter().map(|code| code.replace('_', "").to_lowercase()).collect(), cause }
    }

    fn has(&self, parts: &[&str]) -> bool {
        self.codes.iter().any(|code| parts.iter().any(|part| code.contains(part)))
    }

    pub fn is_taken(&self) -> bool {
        self.has(&["alreadyexists"])
    }

    /// A proxy's 404 says nothing of the resource.
    pub fn is_missing(&self) -> bool {
        self.has(&["notfound"])
    }

    pub fn is_busy(&self) -> bool {
        self.has(&["notready"])
    }

    pub fn kind(&self) -> Option<RefusalKind> {
        match self.status {
            _ if self.has(&["ratelimitexceeded", "rateexceeded"]) => Some(Throttled),
            _ if self.has(&["resourcepoolexhausted", "stockout", "ipspaceexhausted"]) => Some(Capacity),
            _ if self.has(&["quotaexceeded", "limitexceeded"]) => Some(Quota),
            _ if self.is_busy() => None,
            429 => Some(Throttled),
            401 | 403 => Some(Auth),
            408 => None,
            400..500 => Some(Invalid),
            _ => None,
        }
    }

    /// The same request id would fetch the same failure for ever, so what could pass needs another machine.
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
