//! Sorts Compute Engine's errors by their codes. The status says little: 403 is also throttling, and quota.

use muster_model::RefusalKind::{Auth, Capacity, Invalid, Quota, Throttled};
use serde_json::Value;

use crate::{
    clouds::{
        failure::{Codes, Failure},
        json::{items, text},
        web::Answer,
    },
    quote,
};

pub fn of_answer(answer: &Answer) -> Failure {
    let body: Value = serde_json::from_slice(&answer.body).unwrap_or_default();
    let message = body["error"]["message"].as_str().map_or_else(|| answer.excerpt(), str::to_owned);
    sorted(answer.status.as_u16(), &body["error"], "reason", &message)
}

/// DONE is not success.
pub fn of_operation(operation: &Value) -> Option<Failure> {
    let error = operation.get("error")?;
    let status = operation["httpErrorStatusCode"].as_u64().and_then(|status| status.try_into().ok());
    let messages: Vec<_> = items(&error["errors"]).iter().map(|one| text(&one["message"])).collect();
    Some(sorted(status.unwrap_or(500), error, "code", &messages.join(" ")))
}

fn sorted(status: u16, error: &Value, code_key: &str, message: &str) -> Failure {
    let codes: Vec<_> = items(&error["errors"]).iter().map(|one| text(&one[code_key])).collect();
    let cause = quote::line(&format!("Compute Engine says {}: {message}", codes.first().unwrap_or(&"no")));
    // A request says `quotaExceeded`, and an operation `QUOTA_EXCEEDED`.
    let codes = Codes(codes.iter().map(|code| code.replace('_', "").to_lowercase()).collect());
    let is_busy = codes.have(&["notready"]);
    let kind = match status {
        _ if codes.have(&["ratelimitexceeded", "rateexceeded"]) => Some(Throttled),
        _ if codes.have(&["resourcepoolexhausted", "stockout", "ipspaceexhausted"]) => Some(Capacity),
        _ if codes.have(&["quotaexceeded", "limitexceeded"]) => Some(Quota),
        _ if is_busy => None,
        429 => Some(Throttled),
        401 | 403 => Some(Auth),
        408 => None,
        400..500 => Some(Invalid),
        _ => None,
    };
    Failure { kind, cause, is_missing: codes.have(&["notfound"]), is_taken: codes.have(&["alreadyexists"]), is_busy }
}
