//! Ends the requests that are under way when their token is revoked, or their session is ended.

use std::{io, sync::Arc};

use axum::{
    body::{Body, HttpBody},
    extract::Request,
    http::{HeaderMap, Method},
    middleware::Next,
    response::{IntoResponse, Response},
};
use futures_util::StreamExt;
use muster_model::records::Digest;
use muster_trust::Token;

use super::{Problem, State, access};
use crate::{Parts, news::Topic, sessions::SESSION_PREFIX};

/// What a request was let in by.
pub enum Pass {
    Token(Digest),
    Session(String),
}

impl Pass {
    /// `None` if it is not valid now, which the handler will say.
    pub fn of(headers: &HeaderMap, parts: &Parts) -> Option<Self> {
        let pass = match access::bearer(headers).ok()? {
            session if session.starts_with(SESSION_PREFIX) => Self::Session(session.to_owned()),
            token => Self::Token(Digest(token.parse::<Token>().ok()?.hash())),
        };
        pass.is_valid(parts).then_some(pass)
    }

    fn is_valid(&self, parts: &Parts) -> bool {
        let token = match self {
            Self::Token(hash) => Some(*hash),
            Self::Session(session) => parts.sessions.token_of(session),
        };
        token.is_some_and(|token| parts.tokens.with_hash(token).is_some())
    }

    pub async fn revoked(&self, parts: &Parts) {
        let mut news = parts.news.subscribe(Topic::Access);
        while self.is_valid(parts) {
            news.changed().await;
        }
    }
}

/// To a handler it is as if its client had hung up.
pub async fn watch(parts: State, request: Request, next: Next) -> Response {
    // A deletion waits for nothing, and may be that of the very token or session.
    let Some(pass) = Pass::of(request.headers(), &parts).filter(|_| request.method() != Method::DELETE) else {
        return next.run(request).await;
    };
    let response = tokio::select! {
        biased;
        () = pass.revoked(&parts) => None,
        response = next.run(request) => Some(response),
    };
    match response {
        Some(response) if response.body().size_hint().exact().is_some() => response,
        Some(response) => response.map(|body| while_valid(body, pass, parts.0)),
        None => {
            Problem::unauthenticated("the token was revoked, or the session ended, during this request").into_response()
        }
    }
}

fn while_valid(body: Body, pass: Pass, parts: Arc<Parts>) -> Body {
    Body::from_stream(body.into_data_stream().map(move |piece| match pass.is_valid(&parts) {
        true => piece.map_err(io::Error::other),
        false => Err(io::Error::other("the token was revoked")),
    }))
}
