//! Signed calls to EC2, and the one to Systems Manager that names an image.

use std::time::Instant;

use muster_model::{RefusalKind, cloud::Cloud, scaling::CallError};
use reqsign_aws_v4::RequestSigner;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{credentials::Credentials, errors::Failure, query};
use crate::{
    backend::{invalid, unknown},
    clouds::web::{self, Web},
};

pub struct Api {
    region: String,
    endpoint: Option<String>,
    credentials: Credentials,
    web: Web,
}

/// A list in EC2's XML.
#[derive(Deserialize)]
pub struct Set<T> {
    #[serde(default = "Vec::new")]
    pub item: Vec<T>,
}

impl<T> Default for Set<T> {
    fn default() -> Self {
        Self { item: Vec::new() }
    }
}

pub type Outcome<T> = Result<Result<T, Failure>, CallError>;

impl Api {
    pub fn new(cloud: &Cloud) -> Self {
        let (region, endpoint) = (cloud.text("region").unwrap_or_default(), cloud.text("endpoint"));
        let credentials = Credentials::new(cloud.text("profile"));
        Self { region: region.to_owned(), endpoint: endpoint.map(str::to_owned), credentials, web: Web::default() }
    }

    pub fn url(&self, service: &str) -> Result<String, String> {
        let region = &self.region;
        if !region.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-') {
            return Err(format!("`region`: {region:?} is no region's name; write it like eu-west-1"));
        }
        let domain = if region.starts_with("cn-") { "amazonaws.com.cn" } else { "amazonaws.com" };
        Ok(match &self.endpoint {
            Some(endpoint) => format!("{}/", endpoint.replacen("://ec2", &format!("://{service}"), 1)),
            None => format!("https://{service}.{region}.{domain}/"),
        })
    }

    pub fn call<T: DeserializeOwned>(&self, action: &str, members: &Value, deadline: Instant) -> Outcome<T> {
        let pairs = query::pairs(action, members).map_err(invalid)?;
        let form = form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
        let headers = [("content-type", "application/x-www-form-urlencoded; charset=utf-8")];
        let body = match self.post("ec2", action, &headers, form, deadline)? {
            Ok(body) => body,
            Err(failure) => return Ok(Err(failure)),
        };
        let garbled = |error| unknown(format!("{action}: the answer is not EC2's: {error}"));
        quick_xml::de::from_reader(&*body).map(Ok).map_err(garbled)
    }

    pub fn parameter(&self, name: &str, deadline: Instant) -> Result<String, CallError> {
        let headers = [("content-type", "application/x-amz-json-1.1"), ("x-amz-target", "AmazonSSM.GetParameters")];
        let body = self.post("ssm", "GetParameters", &headers, json!({"Names": [name]}).to_string(), deadline)??;
        let answer: Value =
            serde_json::from_slice(&body).map_err(|error| unknown(format!("GetParameters: {error}")))?;
        let value = answer["Parameters"][0]["Value"].as_str().map(str::to_owned);
        value.ok_or_else(|| invalid(format!("`image`: Systems Manager has no parameter {name:?} in {}", self.region)))
    }

    fn post(
        &self,
        service: &str,
        action: &str,
        headers: &[(&str, &str)],
        body: String,
        deadline: Instant,
    ) -> Outcome<Vec<u8>> {
        let url = self.url(service).map_err(invalid)?;
        let hash = hex::encode(muster_trust::sha256(body.as_bytes()));
        let head = http::Request::post(&url).header("x-amz-content-sha256", hash);
        let head = headers.iter().fold(head, |head, (name, value)| head.header(*name, *value)).body(());
        let (mut head, ()) = head.map_err(|error| invalid(format!("`endpoint`: {error}")))?.into_parts();
        self.credentials.sign(&mut head, RequestSigner::new(service, &self.region), deadline)?;
        let answer = self.web.send(web::client()?.post(url).headers(head.headers).body(body), deadline)?;
        if answer.status.is_success() {
            return Ok(Ok(answer.body));
        }
        let failure = Failure::of(action, &answer);
        match failure.kind() {
            Some(RefusalKind::Throttled) => self.web.note_throttled(),
            Some(RefusalKind::Auth) => self.credentials.forget(),
            _ => {}
        }
        Ok(Err(failure))
    }
}
