//! The pages' files. They hold no data, so they need no token.

use std::sync::Arc;

use axum::{
    Router,
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Redirect, Response},
    routing::get,
};
use muster_web::{Asset, POLICY, SHELL};

use crate::{
    Parts,
    http::{Problem, Result, query::Path},
};

/// Every address under `/ui/` is the same document, whose script draws what the address names.
pub fn routes() -> Router<Arc<Parts>> {
    let (home, shell) = (get(async || Redirect::temporary("/ui/")), get(async |asked| serve(&SHELL, &asked)));
    Router::new()
        .route("/", home.clone())
        .route("/ui", home)
        .route("/ui/", shell.clone())
        .route("/ui/{*page}", shell)
        .route("/assets/{*name}", get(asset))
}

async fn asset(Path(name): Path<String>, asked: HeaderMap) -> Result<Response> {
    let asset = muster_web::asset(&name).ok_or_else(|| Problem::not_found(format!("there is no file {name:?}")))?;
    Ok(serve(asset, &asked))
}

fn serve(asset: &Asset, asked: &HeaderMap) -> Response {
    let tag = format!("\"{}\"", hex::encode(&muster_trust::sha256(asset.text.as_bytes())[..12]));
    let headers = [
        (header::CONTENT_TYPE, asset.media_type()),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-cache"),
        (header::ETAG, &tag),
    ];
    if asked.get(header::IF_NONE_MATCH).is_some_and(|known| known == &tag) {
        return (StatusCode::NOT_MODIFIED, headers).into_response();
    }
    (headers, asset.text).into_response()
}
