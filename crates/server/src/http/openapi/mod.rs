//! `/openapi.json`. A handler's `#[utoipa::path]` gives its route, its body and its successes. Its arguments give the
//! rest, so the role and the query that are described are those that it takes.

pub mod files;
mod signature;

use std::sync::Arc;

use axum::{
    Router,
    extract::Request,
    http::{StatusCode, header},
    middleware::Next,
    response::Response,
    routing::get,
};
use bytes::Bytes;
use muster_model::{JobId, TaskIndex};
use muster_protocol::api;
use serde_json::{Value, json};
use utoipa::OpenApi;
use utoipa_axum::router::{OpenApiRouter, UtoipaMethodRouter};

pub use self::signature::{Access, Handler, Signature};
use super::{Problem, Result};
use crate::Parts;

/// Routes each of these handlers, and describes it.
macro_rules! described {
    ($($module:ident: $($handler:ident),+;)+) => {{
        let mut api = $crate::http::openapi::Described::new();
        $($(
            let signature = $crate::http::openapi::Handler::signature(&$module::$handler);
            api = api.add([stringify!($module), stringify!($handler)], signature, utoipa_axum::routes!($module::$handler));
        )+)+
        api.into_router()
    }};
}
pub(super) use described;

#[derive(OpenApi)]
#[openapi(
    info(
        title = "Muster",
        description = "A success is sent only after the change is durable. Every failure has the body `Problem`. A list is \
            an array of at most `limit` entries: the next page comes `after` its last entry, and a shorter page is the \
            last. A query refuses an unknown key, and ignores one with an empty value."
    ),
    components(schemas(api::Problem, JobId, TaskIndex))
)]
struct Head;

pub struct Described {
    router: OpenApiRouter<Arc<Parts>>,
    /// By the id of the operation.
    signatures: Vec<(String, Signature)>,
}

impl Described {
    pub fn new() -> Self {
        Self { router: OpenApiRouter::with_openapi(Head::openapi()), signatures: Vec::new() }
    }

    pub fn add(mut self, name: [&str; 2], signature: Signature, mut route: UtoipaMethodRouter<Arc<Parts>>) -> Self {
        let id = name.join("_");
        for item in route.1.paths.values_mut() {
            for operation in [&mut item.get, &mut item.post, &mut item.put, &mut item.delete].into_iter().flatten() {
                (operation.operation_id, operation.tags) = (Some(id.clone()), Some(vec![name[0].to_owned()]));
            }
        }
        self.signatures.push((id, signature));
        Self { router: self.router.routes(route), ..self }
    }

    pub fn into_router(self) -> Router<Arc<Parts>> {
        let (router, document) = self.router.split_for_parts();
        let mut document = json!(document);
        document["components"]["securitySchemes"] = json!({"token": {"type": "http", "scheme": "bearer"}});
        for (path, item) in document["paths"].as_object_mut().into_iter().flatten() {
            for (method, operation) in item.as_object_mut().into_iter().flatten() {
                if let Some((_, signature)) = self.signatures.iter().find(|(id, _)| operation["operationId"] == *id) {
                    add_parameters(operation, path, signature);
                    add_answers(operation, path, method, signature);
                }
            }
        }
        widen_unsigned(&mut document);
        let document = Bytes::from(document.to_string());
        router.route("/openapi.json", get(async || ([(header::CONTENT_TYPE, "application/json")], document)))
    }
}

/// For all other routes, so that one under `/v1/` cannot work until it is described.
pub async fn refuse_undescribed(request: Request, next: Next) -> Result<Response> {
    match request.uri().path() {
        path if path.starts_with("/v1/") => Err(Problem::internal(format!("the route of {path:?} is not described"))),
        _ => Ok(next.run(request).await),
    }
}

fn reference(schema: &str) -> Value {
    json!({"$ref": format!("#/components/schemas/{schema}")})
}

/// The formats of OpenAPI are signed, and would leave out the upper half of a `u32` or a `u64`.
fn widen_unsigned(value: &mut Value) {
    let most = match value["format"].as_str().filter(|_| value["minimum"].as_f64().is_some_and(|least| least >= 0.0)) {
        Some("int32") => Some(u32::MAX.into()),
        Some("int64") => Some(u64::MAX),
        _ => None,
    };
    match (value, most) {
        (Value::Object(schema), Some(most)) => {
            schema.remove("format");
            schema.entry("maximum").or_insert(most.into());
        }
        (Value::Object(parts), None) => parts.values_mut().for_each(widen_unsigned),
        (Value::Array(parts), _) => parts.iter_mut().for_each(widen_unsigned),
        _ => {}
    }
}

fn add_parameters(operation: &mut Value, path: &str, signature: &Signature) {
    let mut all = operation["parameters"].as_array().cloned().unwrap_or_default();
    for name in path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}')) {
        let schema = match name {
            "job" => reference("JobId"),
            "index" => reference("TaskIndex"),
            _ => json!({"type": "string", "minLength": 1}),
        };
        if !all.iter().any(|declared| declared["name"] == name) {
            all.push(json!({"name": name, "in": "path", "required": true, "schema": schema}));
        }
    }
    for mut key in signature.query.iter().map(|key| json!(key)) {
        key["allowEmptyValue"] = (key["required"] != true).into();
        all.push(key);
    }
    operation["parameters"] = all.into();
    operation["security"] = json!([{"token": []}]);
    if let Some(role) = signature.role {
        operation["x-least-role"] = role.word().into();
    }
}

fn add_answers(operation: &mut Value, path: &str, method: &str, signature: &Signature) {
    let (names_a_thing, has_body) = (path.contains('{'), operation.get("requestBody").is_some());
    let forbidden = signature.role.map(|role| format!("This needs the role {role}, or more"));
    let failures = [
        (400, (names_a_thing || has_body || !signature.query.is_empty()).then_some("A bad key, value or file")),
        (401, Some("The token is missing or unknown")),
        (403, forbidden.as_deref()),
        (404, names_a_thing.then_some("There is no such thing")),
        (409, (method != "get").then_some("It is in the wrong state for this")),
        (413, has_body.then_some("Past a limit, which the message names")),
        (500, Some("The server's fault")),
        (503, Some("The same request may work later")),
    ];
    let Some(answers) = operation["responses"].as_object_mut() else { return };
    for (status, meaning) in failures.into_iter().filter_map(|(status, meaning)| Some((status, meaning?))) {
        answers.entry(status.to_string()).or_insert_with(|| json!({"description": meaning}));
    }
    for (status, answer) in answers {
        let Ok(status) = status.parse::<StatusCode>() else { continue };
        if status.as_u16() >= 400 {
            answer["content"] = json!({"application/json": {"schema": reference("Problem")}});
        }
        if answer["description"].as_str().is_none_or(str::is_empty) {
            answer["description"] = status.canonical_reason().into();
        }
    }
}
