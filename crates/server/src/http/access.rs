//! Who is calling, and whether their role allows it.

use std::sync::Arc;

use axum::{
    extract::FromRequestParts,
    http::{HeaderMap, header, request},
};
use muster_model::Role;
use muster_store::JobSummary;
use muster_trust::Token;

use super::{Problem, Result};
use crate::{Parts, activity::Busy};

/// The holder of any valid token.
pub struct Caller {
    pub name: String,
    pub role: Role,
    pub share: u32,
    _busy: Busy,
}

impl Caller {
    /// `deed` completes "only they or an admin may ... it".
    pub fn may(&self, deed: &str, JobSummary { id, owner, .. }: &JobSummary) -> Result<()> {
        if self.role == Role::Admin || self.name == *owner {
            return Ok(());
        }
        Err(Problem::forbidden(format!("job {id} belongs to {owner}; only they or an admin may {deed} it")))
    }
}

pub fn bearer(headers: &HeaderMap) -> Result<&str> {
    let value = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    match value {
        Some((scheme, secret)) if scheme.eq_ignore_ascii_case("bearer") => Ok(secret.trim()),
        _ => Err(Problem::unauthenticated("there is no token; send the header `Authorization: Bearer TOKEN`")),
    }
}

impl FromRequestParts<Arc<Parts>> for Caller {
    type Rejection = Problem;

    async fn from_request_parts(request: &mut request::Parts, parts: &Arc<Parts>) -> Result<Self> {
        let record = match super::sessions::holder(request, parts)? {
            Some(record) => Some(record),
            None => parts.tokens.find(&bearer(&request.headers)?.parse::<Token>().map_err(Problem::unauthenticated)?),
        };
        let record = record
            .ok_or_else(|| Problem::unauthenticated("the server does not know this token; it may have been revoked"))?;
        Ok(Self { name: record.name, role: record.role, share: record.share, _busy: parts.activity.busy() })
    }
}

macro_rules! at_least {
    ($name:ident, $roles:pat) => {
        pub struct $name(Caller);

        impl std::ops::Deref for $name {
            type Target = Caller;

            fn deref(&self) -> &Caller {
                &self.0
            }
        }

        impl FromRequestParts<Arc<Parts>> for $name {
            type Rejection = Problem;

            async fn from_request_parts(request: &mut request::Parts, parts: &Arc<Parts>) -> Result<Self> {
                let caller = Caller::from_request_parts(request, parts).await?;
                if matches!(caller.role, $roles) { Ok(Self(caller)) } else { Err(too_low(&caller, Role::$name)) }
            }
        }
    };
}

at_least!(Viewer, Role::Viewer | Role::User | Role::Admin);
at_least!(User, Role::User | Role::Admin);
at_least!(Admin, Role::Admin);

fn too_low(Caller { name, role, .. }: &Caller, needed: Role) -> Problem {
    Problem::forbidden(format!("the token {name:?} has the role {role}, and this needs the role {needed}"))
}
