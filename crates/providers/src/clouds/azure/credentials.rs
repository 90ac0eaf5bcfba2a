//! Azure's usual credentials, in the order of its SDKs. Files are read at each renewal, as Kubernetes rotates them.

use std::{
    fs,
    process::Command,
    time::{Duration, Instant},
};

use muster_model::scaling::CallError;

use crate::{
    backend::unknown,
    clouds::{
        bearer::{Grant, ask_for_grant, grant_in, post_form, unauthorized},
        web::{self, Web, variable},
    },
    program,
};

const SECRET: &str = "AZURE_CLIENT_SECRET";
const TOKEN_FILE: &str = "AZURE_FEDERATED_TOKEN_FILE";
const CERTIFICATE: &str = "AZURE_CLIENT_CERTIFICATE_PATH";
const CLIENT: &str = "AZURE_CLIENT_ID";
const METADATA_PATIENCE: Duration = Duration::from_secs(3);

/// `resource` is the address of the Resource Manager that the token is for.
pub fn grant(web: &Web, resource: &str, deadline: Instant) -> Result<Grant, CallError> {
    if let Some(secret) = variable(SECRET) {
        return of_application(web, resource, SECRET, &[("client_secret", &secret)], deadline);
    }
    if let Some(path) = variable(TOKEN_FILE) {
        let unread = |error| unauthorized(format!("cannot read {path}, which {TOKEN_FILE} names: {error}"));
        let assertion = fs::read_to_string(&path).map_err(unread)?;
        let kind = ("client_assertion_type", "urn:ietf:params:oauth:client-assertion-type:jwt-bearer");
        return of_application(web, resource, TOKEN_FILE, &[kind, ("client_assertion", assertion.trim())], deadline);
    }
    if variable(CERTIFICATE).is_some() {
        return Err(unauthorized(format!("Muster cannot use {CERTIFICATE}; set {SECRET} or {TOKEN_FILE}")));
    }
    of_managed_identity(web, resource, deadline).or_else(|error| {
        of_cli(resource, deadline).map_err(|cli| {
            let (CallError::Refused(_, cause) | CallError::Unknown(cause)) = &error;
            let cause = format!(
                "the server has no Azure credentials ({cause}; {cli}); start it with AZURE_TENANT_ID, {CLIENT} and \
                 {SECRET} set, or run `az login` as its user"
            );
            // Silence may be a passing fault of a real metadata service.
            if let CallError::Refused(kind, _) = error { CallError::Refused(kind, cause) } else { unknown(cause) }
        })
    })
}

fn of_application(
    web: &Web,
    resource: &str,
    source: &str,
    proof: &[(&str, &str)],
    deadline: Instant,
) -> Result<Grant, CallError> {
    let needed = |name| variable(name).ok_or_else(|| unauthorized(format!("the server has {source}, but no {name}")));
    let (tenant, client) = (needed("AZURE_TENANT_ID")?, needed(CLIENT)?);
    if !tenant.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c)) {
        return Err(unauthorized("the server's AZURE_TENANT_ID is neither a tenant's id nor its domain"));
    }
    let authority = variable("AZURE_AUTHORITY_HOST").unwrap_or_else(|| "login.microsoftonline.com".to_owned());
    let scheme = if authority.contains("://") { "" } else { "https://" };
    let url = format!("{scheme}{}/{tenant}/oauth2/v2.0/token", authority.trim_end_matches('/'));
    let scope = format!("{resource}/.default");
    let fields = [&[("grant_type", "client_credentials"), ("client_id", &client), ("scope", &scope)], proof].concat();
    ask_for_grant(web, &format!("the server's {source}"), post_form(&url, &fields)?, deadline)
}

fn of_managed_identity(web: &Web, resource: &str, deadline: Instant) -> Result<Grant, CallError> {
    let client = web::client()?;
    let request = match variable("IDENTITY_ENDPOINT").zip(variable("IDENTITY_HEADER")) {
        // App Service and Container Apps.
        Some((url, key)) => client.get(url).header("X-IDENTITY-HEADER", key).query(&[("api-version", "2019-08-01")]),
        None => {
            let host = variable("AZURE_POD_IDENTITY_AUTHORITY_HOST");
            let host = host.as_deref().unwrap_or("http://169.254.169.254").trim_end_matches('/');
            let request = client.get(format!("{host}/metadata/identity/oauth2/token")).header("Metadata", "true");
            request.query(&[("api-version", "2018-02-01")]).timeout(METADATA_PATIENCE)
        }
    };
    let request = request.query(&[("resource", Some(resource.to_owned())), ("client_id", variable(CLIENT))]);
    ask_for_grant(web, "a managed identity", request, deadline)
}

fn of_cli(resource: &str, deadline: Instant) -> Result<Grant, String> {
    let mut az = Command::new("az");
    az.args(["account", "get-access-token", "--output", "json", "--resource", resource]);
    let ran = program::input(&[]).and_then(|input| program::run(az, input, deadline));
    let ran = ran.map_err(|error| format!("cannot run `az`: {error}"))?;
    if ran.code() != Some(0) {
        return Err(format!("`az` {}", ran.failure()));
    }
    let grant = serde_json::from_slice(&ran.stdout).ok().and_then(|printed| grant_in(&printed, "accessToken"));
    grant.ok_or_else(|| "`az` has printed no token".to_owned())
}
