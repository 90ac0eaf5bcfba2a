//! S3's endpoint, region and credentials, found as AWS's own tools find them.

use std::{
    fmt,
    process::Stdio,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use async_trait::async_trait;
use bytes::Bytes;
use object_store::{
    ClientOptions, CredentialProvider,
    aws::{AmazonS3Builder, AwsCredential, resolve_bucket_region},
    client::{
        HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService, ReqwestConnector,
    },
};
use reqsign_aws_v4::{Credential, DefaultCredentialProvider, SharedConfig};
use reqsign_core::{
    CommandExecute, CommandOutput, Context, FileRead, HttpSend, ProvideCredential, SigningCredential, StaticEnv,
};
use tokio::sync::Mutex;

use crate::{Error, Result, Settings, bucket::PROMPTLY, error::within};

const CONNECT_DEADLINE: Duration = Duration::from_secs(2);
/// Keys that name no expiry are read again after this, since their file may have been rewritten.
const KEYS_KEPT_FOR: Duration = Duration::from_secs(60);
const NO_CREDENTIALS: &str = "none in AWS_ACCESS_KEY_ID, the profile, a web identity, the container or the instance";

tokio::task_local! {
    /// A header for the request that completes an upload, which `object_store` has no way to make conditional.
    pub static CONDITION: Option<(http::HeaderName, String)>;
}

pub async fn configure(builder: AmazonS3Builder, settings: &Settings, bucket: &str) -> Result<AmazonS3Builder> {
    let variables = settings.0.clone().into_iter().collect();
    let (services, doubt) = (Services::default(), Flag::default());
    let was_down = services.was_down.clone();
    let context = Context::new().with_file_read(Machine).with_http_send(services).with_command_execute(Machine);
    let context = context.with_env(StaticEnv { home_dir: settings.get("HOME").map(Into::into), envs: variables });
    let profile = SharedConfig::new().load(&context).await;
    let profile = profile.map_err(|error| Error::Refused(error.to_string()))?;

    let known = settings.known("AWS_").into_iter();
    let mut builder = known.fold(builder, |builder, (key, value)| builder.with_config(key, value));
    let endpoint = settings.get("AWS_ENDPOINT_URL_S3").or(profile.endpoint_url()).or(settings.get("AWS_ENDPOINT"));
    if let Some(endpoint) = endpoint {
        builder = builder.with_endpoint(endpoint);
    }
    if let Some(region) = profile.region() {
        builder = builder.with_region(region);
    } else if endpoint.is_none() {
        let unknown = "the bucket's region cannot be found";
        builder = match within(PROMPTLY, resolve_bucket_region(bucket, &ClientOptions::new())).await {
            Ok(region) => builder.with_region(region),
            Err(Error::Down(cause)) => return Err(Error::Down(format!("{unknown}, as {cause}"))),
            Err(_) => return Err(Error::Refused(format!("{unknown}; check its name, or set AWS_REGION"))),
        };
    }

    // Whoever names credentials must not become the machine's role by a slip in them.
    let is_explicit = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_PROFILE", "AWS_WEB_IDENTITY_TOKEN_FILE"]
        .iter()
        .any(|name| settings.get(name).is_some());
    let chain = match DefaultCredentialProvider::builder() {
        chain if is_explicit => chain.no_ecs().no_imds(),
        chain if settings.is_true("AWS_EC2_METADATA_DISABLED") => chain.no_imds(),
        chain => chain,
    };
    let credentials = Chain { chain: chain.build(), context, last: Mutex::default(), doubt: doubt.clone(), was_down };
    Ok(builder.with_credentials(Arc::new(credentials)).with_http_connector(Conditional(doubt)))
}

type Flag = Arc<AtomicBool>;

struct Chain {
    chain: DefaultCredentialProvider,
    context: Context,
    last: Mutex<Option<(Credential, Instant)>>,
    /// The store has refused a request since then.
    doubt: Flag,
    /// The chain passes over a source that fails, and does not say why.
    was_down: Flag,
}

impl fmt::Debug for Chain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Chain")
    }
}

#[async_trait]
impl CredentialProvider for Chain {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let mut last = self.last.lock().await;
        let is_doubted = self.doubt.swap(false, Ordering::Relaxed);
        let is_good = |(credential, read): &(Credential, Instant)| {
            credential.is_valid() && (credential.expires_in.is_some() || read.elapsed() < KEYS_KEPT_FOR)
        };
        let found = match last.take().filter(|it| !is_doubted && is_good(it)) {
            Some(found) => found,
            None => (self.find().await?, Instant::now()),
        };
        let Credential { access_key_id: key_id, secret_access_key: secret_key, session_token: token, .. } =
            last.insert(found).0.clone();
        Ok(Arc::new(AwsCredential { key_id, secret_key, token }))
    }
}

impl Chain {
    async fn find(&self) -> object_store::Result<Credential> {
        self.was_down.store(false, Ordering::Relaxed);
        let cause = match self.chain.provide_credential(&self.context).await {
            Ok(Some(credential)) => return Ok(credential),
            Ok(None) => NO_CREDENTIALS.to_owned(),
            Err(error) => error.to_string(),
        };
        let source = match self.was_down.load(Ordering::Relaxed) {
            true => HttpError::new(HttpErrorKind::Connect, std::io::Error::other(cause)).into(),
            false => cause.into(),
        };
        Err(object_store::Error::Generic { store: "S3", source })
    }
}

/// The files and programs from which credentials come.
#[derive(Debug)]
struct Machine;

/// The services from which they come.
#[derive(Debug, Default)]
struct Services {
    was_down: Flag,
}

fn unexpected(error: impl fmt::Display) -> reqsign_core::Error {
    reqsign_core::Error::unexpected(error.to_string())
}

impl FileRead for Machine {
    async fn file_read(&self, path: &str) -> reqsign_core::Result<Vec<u8>> {
        tokio::fs::read(path).await.map_err(unexpected)
    }
}

impl HttpSend for Services {
    async fn http_send(&self, request: http::Request<Bytes>) -> reqsign_core::Result<http::Response<Bytes>> {
        let answer = Self::send(request).await;
        let is_up = answer.as_ref().is_ok_and(|it| !it.status().is_server_error() && it.status() != 429);
        self.was_down.fetch_or(!is_up, Ordering::Relaxed);
        answer
    }
}

impl Services {
    async fn send(request: http::Request<Bytes>) -> reqsign_core::Result<http::Response<Bytes>> {
        let failed = |error: reqwest::Error| unexpected(error.without_url());
        let client = reqwest::Client::builder().connect_timeout(CONNECT_DEADLINE).timeout(PROMPTLY);
        // Only the machine's own services speak plain HTTP, and no proxy can reach those.
        let client = if request.uri().scheme_str() == Some("http") { client.no_proxy() } else { client };
        let response = client.build().map_err(failed)?.execute(request.try_into().map_err(failed)?).await;
        let response = response.map_err(failed)?;
        let (status, headers) = (response.status(), response.headers().clone());
        let mut answer = http::Response::new(response.bytes().await.map_err(failed)?);
        (*answer.status_mut(), *answer.headers_mut()) = (status, headers);
        Ok(answer)
    }
}

impl CommandExecute for Machine {
    async fn command_execute<'a>(
        &'a self,
        program: &'a str,
        args: &'a [&'a str],
    ) -> reqsign_core::Result<CommandOutput> {
        let mut command = tokio::process::Command::new(program);
        command.args(args).env_remove("MUSTER_TOKEN").stdin(Stdio::null()).kill_on_drop(true);
        let output =
            within(PROMPTLY, async { command.output().await.map_err(Error::disk) }).await.map_err(unexpected)?;
        Ok(CommandOutput { status: output.status.code().unwrap_or(-1), stdout: output.stdout, stderr: output.stderr })
    }
}

#[derive(Debug)]
struct Conditional(Flag);

#[derive(Debug)]
struct ConditionalClient {
    client: HttpClient,
    doubt: Flag,
}

impl HttpConnector for Conditional {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let client = ReqwestConnector::default().connect(options)?;
        Ok(HttpClient::new(ConditionalClient { client, doubt: self.0.clone() }))
    }
}

#[async_trait]
impl HttpService for ConditionalClient {
    async fn call(&self, mut request: HttpRequest) -> std::result::Result<HttpResponse, HttpError> {
        if let Ok(Some((name, value))) = CONDITION.try_with(Clone::clone) {
            request.headers_mut().extend(value.parse::<http::HeaderValue>().ok().map(|value| (name, value)));
        }
        let response = self.client.execute(request).await?;
        // An expired token gets 400.
        self.doubt.fetch_or(matches!(response.status().as_u16(), 400 | 403), Ordering::Relaxed);
        Ok(response)
    }
}
