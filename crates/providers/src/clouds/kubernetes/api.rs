//! Calls about the pods of one namespace, and what their failures mean.

use std::{
    sync::{Arc, Mutex, PoisonError},
    time::Instant,
};

use muster_model::{RefusalKind, cloud::Cloud, scaling::CallError};
use reqwest::{Certificate, Client, Identity, Method, Proxy, Url};
use serde_json::Value;

use super::kubeconfig::{self, Access};
use crate::{
    backend::unknown,
    clouds::{
        json::text,
        web::{self, Web, cause_of},
    },
    quote,
};

pub struct Api {
    cloud: Cloud,
    web: Web,
    session: Mutex<Option<Arc<Session>>>,
}

struct Session {
    client: Client,
    pods: Url,
    token: Option<String>,
    renew_at: Instant,
}

pub struct Call<'a> {
    pub method: Method,
    pub pod: Option<&'a str>,
    pub query: &'a [(&'a str, &'a str)],
    pub body: Option<&'a Value>,
}

/// With any status.
pub struct Reply {
    pub status: u16,
    pub body: Value,
    /// By the API server's clock, which also stamps the pods.
    pub time: jiff::Timestamp,
    excerpt: String,
}

impl Api {
    pub fn new(cloud: Cloud) -> Self {
        Self { cloud, web: Web::default(), session: Mutex::default() }
    }

    /// A credential can be replaced before its time, so one that is turned down is looked for once more.
    pub fn send(&self, call: Call, deadline: Instant) -> Result<Reply, CallError> {
        let session = self.session(None, deadline)?;
        match self.send_in(&session, &call, deadline)? {
            Reply { status: 401, .. } => self.send_in(&*self.session(Some(&session), deadline)?, &call, deadline),
            reply => Ok(reply),
        }
    }

    fn send_in(&self, session: &Session, call: &Call, deadline: Instant) -> Result<Reply, CallError> {
        let mut url = session.pods.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.extend(call.pod);
        }
        let mut request = session.client.request(call.method.clone(), url).query(call.query);
        if let Some(token) = &session.token {
            request = request.bearer_auth(token);
        }
        if let Some(body) = call.body {
            request = request.json(body);
        }
        let answer = self.web.send(request, deadline)?;
        let date = answer.header("date").and_then(|date| httpdate::parse_http_date(date).ok()?.try_into().ok());
        Ok(Reply {
            status: answer.status.as_u16(),
            body: serde_json::from_slice(&answer.body).unwrap_or_default(),
            time: date.unwrap_or_else(jiff::Timestamp::now),
            excerpt: answer.excerpt(),
        })
    }

    /// Calls that start together wait for one run of a plugin.
    fn session(&self, turned_down: Option<&Arc<Session>>, deadline: Instant) -> Result<Arc<Session>, CallError> {
        let mut held = self.session.lock().unwrap_or_else(PoisonError::into_inner);
        held.take_if(|held| turned_down.is_some_and(|it| Arc::ptr_eq(it, held)));
        if let Some(session) = held.as_ref().filter(|session| Instant::now() < session.renew_at) {
            return Ok(session.clone());
        }
        match kubeconfig::find(&self.cloud, deadline).and_then(|access| self.open(access)) {
            Ok(session) => Ok(held.insert(Arc::new(session)).clone()),
            // The old credential serves until it is turned down.
            Err(cause) => held.clone().ok_or(CallError::Refused(RefusalKind::Auth, cause)),
        }
    }

    fn open(&self, access: Access) -> Result<Session, String> {
        let namespace = self.cloud.text("namespace").or(access.namespace.as_deref()).unwrap_or("default");
        let url = Url::parse(&access.server).ok().filter(|url| ["https", "http"].contains(&url.scheme()));
        let mut pods = url.ok_or("the `server` of the kubeconfig's cluster is not a URL that starts with https://")?;
        if let Ok(mut path) = pods.path_segments_mut() {
            path.pop_if_empty().extend(["api", "v1", "namespaces", namespace, "pods"]);
        }
        let bad =
            |what: &'static str| move |error| format!("cannot use the {what} for Kubernetes: {}", cause_of(error));
        let mut builder = web::builder().tls_danger_accept_invalid_certs(access.skips_verification);
        if let Some(pem) = &access.authority {
            builder = builder.tls_certs_only(Certificate::from_pem_bundle(pem).map_err(bad("certificate authority"))?);
        }
        if let Some(pem) = &access.identity {
            builder = builder.identity(Identity::from_pem(pem).map_err(bad("client certificate"))?);
        }
        if let Some(proxy) = &access.proxy {
            builder = builder.proxy(Proxy::all(proxy).map_err(bad("`proxy-url`"))?);
        } else if access.is_in_cluster || matches!(pods.host_str(), Some("localhost" | "127.0.0.1" | "[::1]")) {
            builder = builder.no_proxy();
        }
        let client = builder.build().map_err(bad("TLS settings"))?;
        Ok(Session { client, pods, token: access.token, renew_at: Instant::now() + access.life })
    }
}

impl Reply {
    /// A proxy's page must not read as an empty listing, nor its 404 as a pod that is gone.
    pub fn of_kind(self, kind: &str) -> Result<Self, CallError> {
        if (200..300).contains(&self.status) && self.body["kind"] == kind { Ok(self) } else { Err(self.failure()) }
    }

    pub fn is_no_such_pod(&self) -> bool {
        self.status == 404 && self.body["details"]["kind"] == "pods"
    }

    pub fn failure(&self) -> CallError {
        if self.body["kind"] != "Status" && ![401, 403, 429].contains(&self.status) {
            return unknown(format!("the answer is not one of Kubernetes: {}", quote::line(&self.excerpt)));
        }
        let message = self.body["message"].as_str().unwrap_or(&self.excerpt);
        let cause = format!("Kubernetes says: {}", quote::line(message));
        let kind = match self.status {
            403 if message.contains("exceeded quota") || message.contains("status unknown for quota") => {
                RefusalKind::Quota
            }
            // Admission forbids too, and only authorization names the user.
            403 if text(&self.body["message"]).contains("is forbidden: ") && !message.contains("User \"") => {
                RefusalKind::Invalid
            }
            401 | 403 => RefusalKind::Auth,
            429 => RefusalKind::Throttled,
            400 | 404 | 405 | 413 | 415 | 422 => RefusalKind::Invalid,
            _ => return unknown(cause),
        };
        CallError::Refused(kind, cause)
    }
}
