//! The values in a URL, with refusals in the API's shape.

use std::time::Duration;

use axum::{
    extract::FromRequestParts,
    http::{Uri, request},
};
use muster_protocol::api::PAGE;
use serde::{Deserialize, de::DeserializeOwned};
use tokio::time::Instant;
use utoipa::{
    IntoParams, PartialSchema, ToSchema,
    openapi::{ObjectBuilder, RefOr, Schema, Type},
};

use super::{Problem, Result};

const LONGEST_WAIT_MS: u64 = 60_000;

pub struct Path<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned + Send> FromRequestParts<S> for Path<T> {
    type Rejection = Problem;

    async fn from_request_parts(request: &mut request::Parts, state: &S) -> Result<Self> {
        let path = axum::extract::Path::from_request_parts(request, state).await;
        path.map(|path| Self(path.0)).map_err(|rejection| {
            let cause = rejection.body_text().trim_start_matches("Invalid URL: ").escape_debug().to_string();
            Problem::invalid(format!("{:?} holds a bad id or name: {cause}", request.uri.path()))
        })
    }
}

/// A key with an empty value counts as left out.
pub struct Query<T>(pub T);

impl<S: Sync, T: DeserializeOwned> FromRequestParts<S> for Query<T> {
    type Rejection = Problem;

    async fn from_request_parts(request: &mut request::Parts, _: &S) -> Result<Self> {
        let pairs = request.uri.query().unwrap_or_default().split('&');
        let pairs = pairs.filter(|pair| !matches!(pair.split_once('='), Some((_, "")))).collect::<Vec<_>>();
        let uri = format!("/?{}", pairs.join("&")).parse::<Uri>().map_err(Problem::invalid)?;
        axum::extract::Query::try_from_uri(&uri).map(|query| Self(query.0)).map_err(|rejection| {
            let cause =
                std::error::Error::source(&rejection).map_or_else(|| rejection.body_text(), ToString::to_string);
            Problem::invalid(format!("bad query: {}", cause.escape_debug()))
        })
    }
}

/// A larger one is refused, not cut: a client takes a short page for the last.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "usize")]
pub struct Limit(pub usize);

impl Default for Limit {
    fn default() -> Self {
        Self(PAGE)
    }
}

impl TryFrom<usize> for Limit {
    type Error = String;

    fn try_from(limit: usize) -> std::result::Result<Self, String> {
        if (1..=PAGE).contains(&limit) { Ok(Self(limit)) } else { Err(format!("must be from 1 to {PAGE}")) }
    }
}

impl PartialSchema for Limit {
    fn schema() -> RefOr<Schema> {
        let number = ObjectBuilder::new().schema_type(Type::Integer);
        number.minimum(Some(1)).maximum(Some(PAGE)).default(Some(PAGE.into())).into()
    }
}

impl ToSchema for Limit {}

/// A page of a list that is sorted by name.
#[derive(Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
pub struct ByName {
    /// A name, which need not exist.
    after: String,
    #[param(inline)]
    limit: Limit,
}

impl ByName {
    pub fn page<T>(&self, sorted: impl IntoIterator<Item = T>, name: fn(&T) -> &str) -> Vec<T> {
        sorted.into_iter().skip_while(|entry| name(entry) <= self.after.as_str()).take(self.limit.0).collect()
    }
}

/// Of a chunk that a node sends or asks for.
#[derive(Deserialize)]
pub struct Offset {
    pub offset: u64,
}

/// For how many milliseconds the answer may wait for news. More than 60,000 counts as that.
#[derive(Clone, Copy, Default, Deserialize, ToSchema)]
pub struct WaitMs(u64);

impl WaitMs {
    pub fn deadline(self) -> Instant {
        Instant::now() + Duration::from_millis(self.0.min(LONGEST_WAIT_MS))
    }
}
