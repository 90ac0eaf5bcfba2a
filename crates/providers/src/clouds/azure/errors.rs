//! Sorts Azure's errors by their codes. Quota has none of its own, and is told by its text.

use muster_model::RefusalKind::{self, Auth, Capacity, Invalid, Quota, Throttled};
use serde_json::Value;

use crate::{
    clouds::{
        failure::{Codes, Failure},
        json::{items, text},
        web::Answer,
    },
    quote,
};

const NO_CAPACITY: &[&str] = &["skunotavailable", "allocationfailed", "overconstrained", "subnetisfull"];
const PASSING: &[&str] = &["internal", "retryable", "inprogress", "preempted", "canceled", "inuse", "nicreserved"];

pub fn of_answer(answer: &Answer) -> Failure {
    let body: Value = serde_json::from_slice(&answer.body).unwrap_or_default();
    let status = Some(answer.status.as_u16());
    if body["error"].is_object() {
        of_error(status, &body["error"])
    } else {
        sorted(status, &Codes(Vec::new()), &answer.excerpt())
    }
}

pub fn of_operation(error: &Value) -> Failure {
    of_error(None, error)
}

/// A machine that has failed keeps the cause in its instance view, as `ProvisioningState/failed/CODE`.
pub fn of_machine(machine: &Value) -> Failure {
    let mut statuses = items(&machine["properties"]["instanceView"]["statuses"]).iter();
    let failed = statuses.find_map(|it| Some((text(&it["code"]).strip_prefix("ProvisioningState/failed/")?, it)));
    let (code, message) = failed.map_or(("InternalError", "it failed"), |(code, it)| (code, text(&it["message"])));
    of_operation(&serde_json::json!({"code": code, "message": message}))
}

fn of_error(status: Option<u16>, error: &Value) -> Failure {
    let all = || std::iter::once(error).chain(items(&error["details"]));
    let said: Vec<_> = all().map(|one| format!("{}: {}", text(&one["code"]), text(&one["message"]))).collect();
    sorted(status, &Codes(all().map(|one| text(&one["code"]).to_lowercase()).collect()), &said.join(" "))
}

/// The failure of an operation has no status.
fn sorted(status: Option<u16>, codes: &Codes, said: &str) -> Failure {
    let cause = quote::line(&format!("Azure says {said}"));
    Failure {
        kind: kind(status, codes, &cause),
        cause,
        is_missing: status == Some(404) && codes.have(&["notfound"]),
        is_taken: status == Some(412),
        is_busy: false,
    }
}

fn kind(status: Option<u16>, codes: &Codes, cause: &str) -> Option<RefusalKind> {
    let names_quota = codes.have(&["operationnotallowed"]) && cause.to_lowercase().contains("quota");
    match status {
        Some(429) => Some(Throttled),
        _ if codes.have(&["toomanyrequests", "throttled"]) => Some(Throttled),
        _ if codes.have(NO_CAPACITY) => Some(Capacity),
        _ if names_quota || codes.have(&["quotaexceeded", "limitreached"]) => Some(Quota),
        _ if codes.have(&["disallowedbypolicy"]) => Some(Invalid),
        _ if codes.have(&["authorizationfailed"]) => Some(Auth),
        Some(401 | 403) => Some(Auth),
        _ if codes.have(PASSING) || codes.0 == ["conflict"] => None,
        Some(408) => None,
        Some(400..500) | None => Some(Invalid),
        Some(_) => None,
    }
}
