//! The one shape of every answer that is not a success.

use std::{fmt::Display, io};

use axum::{
    Json,
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use muster_core::Rejection;
use muster_model::JobId;
use muster_protocol::api::{self, ProblemKind};

use crate::{driver::Stopping, files::IntakeError, tokens::TokenError, vault::AWAY};

#[derive(Debug)]
pub struct Problem {
    status: StatusCode,
    body: api::Problem,
}

macro_rules! kinds {
    ($($name:ident: $kind:ident, $status:ident;)+) => {
        impl Problem {$(
            pub fn $name(message: impl Display) -> Self {
                let body = api::Problem { error: ProblemKind::$kind, message: message.to_string() };
                Self { status: StatusCode::$status, body }
            }
        )+}
    };
}

kinds! {
    invalid: Invalid, BAD_REQUEST;
    unauthenticated: Unauthenticated, UNAUTHORIZED;
    forbidden: Forbidden, FORBIDDEN;
    not_found: NotFound, NOT_FOUND;
    conflict: Conflict, CONFLICT;
    too_large: TooLarge, PAYLOAD_TOO_LARGE;
    internal: Internal, INTERNAL_SERVER_ERROR;
    unavailable: Unavailable, SERVICE_UNAVAILABLE;
}

impl Problem {
    pub fn with(self, status: StatusCode) -> Self {
        Self { status, ..self }
    }

    /// Only what is the server's fault.
    pub fn log(&self) {
        if self.body.error == ProblemKind::Internal {
            tracing::warn!("a request failed: {}", self.body.message);
        }
    }

    pub fn no_job(job: JobId) -> Self {
        Self::not_found(format!("there is no job {job}"))
    }

    pub fn no_node(name: &str) -> Self {
        Self::not_found(format!("there is no node {name:?}"))
    }

    pub fn no_pool(name: &str) -> Self {
        Self::not_found(format!("there is no pool {name:?}"))
    }

    pub fn bad_file(error: impl Display, is_too_large: bool) -> Self {
        if is_too_large { Self::too_large(error) } else { Self::invalid(error) }
    }

    pub fn unreadable(what: &str, error: &io::Error) -> Self {
        let message = format!("the server cannot read {what}: {error}");
        if error.kind() == AWAY { Self::unavailable(message) } else { Self::internal(message) }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        self.log();
        let mut response = (self.status, Json(self.body)).into_response();
        if self.status == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}

impl From<muster_store::Error> for Problem {
    fn from(error: muster_store::Error) -> Self {
        match error {
            muster_store::Error::Away(_) => Self::unavailable(format!("the server has lost its database: {error}")),
            _ => Self::internal(format!("the server's database failed: {error}")),
        }
    }
}

impl From<Stopping> for Problem {
    fn from(stopping: Stopping) -> Self {
        Self::unavailable(stopping)
    }
}

impl From<Rejection> for Problem {
    fn from(rejection: Rejection) -> Self {
        match rejection {
            Rejection::NotFound(_) => Self::not_found(rejection),
            Rejection::Conflict(_) => Self::conflict(rejection),
            Rejection::Stale => Self::unavailable(rejection),
        }
    }
}

impl From<TokenError> for Problem {
    fn from(error: TokenError) -> Self {
        match error {
            TokenError::Unknown(_) => Self::not_found(error),
            TokenError::NameTaken(_) | TokenError::LastAdmin(_) => Self::conflict(error),
            TokenError::Store(error) => error.into(),
        }
    }
}

impl From<IntakeError> for Problem {
    fn from(error: IntakeError) -> Self {
        match &error {
            IntakeError::Table(each) => Self::bad_file(each, each.is_too_large()),
            IntakeError::Archive(_) => Self::invalid(error),
            IntakeError::TooLarge(_) => Self::too_large(error),
            IntakeError::Io(cause) if cause.kind() == AWAY => Self::unavailable(error),
            IntakeError::Io(_) => Self::internal(error),
        }
    }
}
