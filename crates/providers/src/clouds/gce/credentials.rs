//! Google's application default credentials. The files are read at each renewal, so a key can be rotated in place.

use std::{
    fs,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use muster_model::scaling::CallError;
use ring::{
    rand::SystemRandom,
    signature::{RSA_PKCS1_SHA256, RsaKeyPair},
};
use rustls::pki_types::{PrivatePkcs8KeyDer, pem::PemObject};
use serde_json::{Value, json};

use crate::{
    backend::unknown,
    clouds::{
        bearer::{Grant, ask_for_grant, post_form, unauthorized, unix_seconds},
        json::text,
        web::{self, Web, variable},
    },
};

const FILE_VARIABLE: &str = "GOOGLE_APPLICATION_CREDENTIALS";
const TOKEN_URL: &str = "https://oauth2.googleapis.com/token";
const SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";
const ASSERTION_SECONDS: u64 = 3600;
const METADATA_PATIENCE: Duration = Duration::from_secs(5);

pub fn grant(web: &Web, deadline: Instant) -> Result<Grant, CallError> {
    match variable(FILE_VARIABLE).map(PathBuf::from).or_else(file_of_gcloud) {
        Some(path) => from_file(web, &path, deadline),
        None => from_metadata(web, deadline),
    }
}

fn file_of_gcloud() -> Option<PathBuf> {
    let folder = variable("CLOUDSDK_CONFIG").or_else(|| Some(format!("{}/.config/gcloud", variable("HOME")?)))?;
    Some(Path::new(&folder).join("application_default_credentials.json")).filter(|path| path.exists())
}

fn from_file(web: &Web, path: &Path, deadline: Instant) -> Result<Grant, CallError> {
    let source = format!("the credentials in {}", path.display());
    let bad = |cause: &str| unauthorized(format!("cannot use {source}: {cause}"));
    let bytes = fs::read(path).map_err(|error| bad(&error.to_string()))?;
    let file: Value = serde_json::from_slice(&bytes).map_err(|_| bad("the file is not JSON"))?;
    let field = |key: &str| file[key].as_str().ok_or_else(|| bad(&format!("the file has no `{key}`")));
    let url = file["token_uri"].as_str().unwrap_or(TOKEN_URL);
    let request = match field("type")? {
        "service_account" => {
            let assertion = assertion(&file, field("client_email")?, field("private_key")?, url);
            let assertion = assertion.ok_or_else(|| bad("`private_key` is not an RSA key in PKCS #8"))?;
            let grant_type = "urn:ietf:params:oauth:grant-type:jwt-bearer";
            post_form(url, &[("grant_type", grant_type), ("assertion", &assertion)])?
        }
        "authorized_user" => {
            let [id, secret, token] = ["client_id", "client_secret", "refresh_token"].map(|key| Ok((key, field(key)?)));
            let fields: Result<Vec<_>, CallError> =
                [Ok(("grant_type", "refresh_token")), id, secret, token].into_iter().collect();
            post_form(url, &fields?)?
        }
        other => return Err(bad(&format!("its type is {other:?}; give a service_account or an authorized_user"))),
    };
    ask_for_grant(web, &source, request, deadline)
}

fn assertion(file: &Value, email: &str, pem: &str, audience: &str) -> Option<String> {
    let key =
        RsaKeyPair::from_pkcs8(PrivatePkcs8KeyDer::from_pem_slice(pem.as_bytes()).ok()?.secret_pkcs8_der()).ok()?;
    let now = unix_seconds();
    let header = json!({"alg": "RS256", "typ": "JWT", "kid": text(&file["private_key_id"])});
    let claims = json!({"iss": email, "scope": SCOPE, "aud": audience, "iat": now, "exp": now + ASSERTION_SECONDS});
    let signed = [header, claims].map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    let mut signature = vec![0; key.public().modulus_len()];
    key.sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), signed.as_bytes(), &mut signature).ok()?;
    Some(format!("{signed}.{}", URL_SAFE_NO_PAD.encode(signature)))
}

/// Silence may be a passing fault of a real metadata server, so it refuses no launch for good.
fn from_metadata(web: &Web, deadline: Instant) -> Result<Grant, CallError> {
    let host = variable("GCE_METADATA_HOST").unwrap_or_else(|| "metadata.google.internal".to_owned());
    let url = format!("http://{host}/computeMetadata/v1/instance/service-accounts/default/token");
    let request = web::client()?.get(url).header("Metadata-Flavor", "Google").timeout(METADATA_PATIENCE);
    ask_for_grant(web, "the service account of the server's machine", request, deadline).map_err(|error| match error {
        CallError::Unknown(cause) => unknown(format!(
            "the server has no Google credentials ({cause}); start it with {FILE_VARIABLE} set, or run \
             `gcloud auth application-default login` as its user"
        )),
        refusal => refusal,
    })
}
