//! AWS's errors, sorted by their code. The status says little: no capacity is a 500.

use muster_model::{RefusalKind, scaling::CallError};
use serde::Deserialize;

use crate::{backend::unknown, clouds::web::Answer};

pub struct Failure {
    /// Empty if the answer was not AWS's.
    pub code: String,
    cause: String,
    is_ours: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Response {
    errors: Errors,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Errors {
    error: Vec<Entry>,
}

/// As EC2 writes it in XML, and Systems Manager in JSON.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Entry {
    #[serde(alias = "__type")]
    code: String,
    #[serde(default, alias = "message")]
    message: String,
}

impl Failure {
    pub fn of(action: &str, answer: &Answer) -> Self {
        let xml = || quick_xml::de::from_reader::<_, Response>(&*answer.body).ok()?.errors.error.into_iter().next();
        let Some(Entry { code, message }) = xml().or_else(|| serde_json::from_slice(&answer.body).ok()) else {
            let code = if answer.status == 429 { "Throttling" } else { "" }.to_owned();
            return Self { code, cause: format!("{action}: {}", answer.excerpt()), is_ours: false };
        };
        let code = code.rsplit('#').next().unwrap_or_default().to_owned();
        let message: String = match code.as_str() {
            // Their messages quote the signed request, with its session token.
            "SignatureDoesNotMatch" | "InvalidSignatureException" => "check the secret key and the clock".into(),
            _ => message.lines().next().unwrap_or_default().chars().take(500).collect(),
        };
        Self { cause: format!("{action}: {code}: {message}"), code, is_ours: answer.status.is_client_error() }
    }

    pub fn kind(&self) -> Option<RefusalKind> {
        Some(match self.code.as_str() {
            "RequestLimitExceeded" | "RequestResourceCountExceeded" | "Throttling" | "ThrottlingException" => {
                RefusalKind::Throttled
            }
            "AuthFailure" | "UnauthorizedOperation" | "OptInRequired" | "Blocked" | "PendingVerification" => {
                RefusalKind::Auth
            }
            "InvalidClientTokenId" | "MissingAuthenticationToken" | "UnrecognizedClientException" => RefusalKind::Auth,
            code if ["AccessDenied", "Expired", "Signature"].iter().any(|word| code.contains(word)) => {
                RefusalKind::Auth
            }
            // The type is not offered in the zone.
            "Unsupported" | "SpotMaxPriceTooLow" | "UnfulfillableCapacity" | "ReservationCapacityExceeded" => {
                RefusalKind::Capacity
            }
            code if code.starts_with("Insufficient") => RefusalKind::Capacity,
            "MaxSpotInstanceCountExceeded" => RefusalKind::Quota,
            code if code.ends_with("LimitExceeded") => RefusalKind::Quota,
            "RequestTimeout" | "ConcurrentTagAccess" | "IncorrectInstanceState" => return None,
            _ if self.is_ours => RefusalKind::Invalid,
            _ => return None,
        })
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
