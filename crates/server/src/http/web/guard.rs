//! Keeps other sites' pages out. No cookie is ever set, so a browser adds no credential to their requests anyway.

use std::net::IpAddr;

use axum::{
    extract::Request,
    http::{HeaderMap, HeaderValue, header, uri::Authority},
    middleware::Next,
    response::{IntoResponse, Response},
};

use crate::http::Problem;

pub async fn other_sites(request: Request, next: Next) -> Response {
    if !request.method().is_safe() && is_cross_site(request.headers()) {
        return Problem::forbidden("a page of another site may change nothing here").into_response();
    }
    let mut response = next.run(request).await;
    let headers = response.headers_mut();
    // A task's output must never be taken for a page, nor stay in a browser's cache.
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.entry(header::CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
    response
}

/// Programs send neither header. The first also holds behind a proxy that rewrites `Host`.
fn is_cross_site(headers: &HeaderMap) -> bool {
    if let Some(site) = headers.get("sec-fetch-site") {
        return site != "same-origin" && site != "none";
    }
    let Some(origin) = headers.get(header::ORIGIN) else { return false };
    let authority = origin.to_str().ok().and_then(|origin| Some(origin.split_once("://")?.1));
    authority.zip(headers.get(header::HOST)).is_none_or(|(authority, host)| host != authority)
}

/// For connections without TLS. A site can point its own name at loopback, but cannot change the `Host` that is sent.
pub async fn plain_http(request: Request, next: Next) -> Response {
    let host = request.headers().get(header::HOST).and_then(|host| host.to_str().ok());
    if !host.is_some_and(is_loopback) {
        return Problem::forbidden("plain HTTP is only for localhost and the loopback addresses").into_response();
    }
    if request.uri().path().starts_with("/agent/") {
        return Problem::invalid("agents speak only TLS; use https://").into_response();
    }
    next.run(request).await
}

/// On any port, as a tunnel may have its own.
fn is_loopback(host: &str) -> bool {
    let Ok(authority) = host.parse::<Authority>() else { return false };
    let name = authority.host().trim_matches(['[', ']']);
    name.eq_ignore_ascii_case("localhost") || name.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_is_loopback() {
        assert!(["127.0.0.1:7420", "localhost", "LOCALHOST:9", "[::1]:80"].into_iter().all(is_loopback));
        assert!(!["", "localhost.example", "127.0.0.1.example:80", "192.0.2.1"].into_iter().any(is_loopback));
    }

    #[test]
    fn an_old_browser_is_known_by_its_origin() {
        let from = |origin| {
            let headers = [(header::HOST, "head:7420"), (header::ORIGIN, origin)];
            is_cross_site(&headers.map(|(name, value)| (name, HeaderValue::from_static(value))).into_iter().collect())
        };
        assert_eq!(["https://head:7420", "https://head:7421", "null"].map(from), [false, true, true]);
    }
}
