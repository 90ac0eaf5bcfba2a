//! Signs requests with AWS's usual chain of credentials, which are renewed two minutes before they expire.

use std::{
    process::Stdio,
    sync::{Mutex, PoisonError},
    time::{Duration, Instant},
};

use bytes::Bytes;
use muster_model::{RefusalKind, scaling::CallError};
use reqsign_aws_v4::{Credential, DefaultCredentialProvider, RequestSigner};
use reqsign_core::{CommandExecute, CommandOutput, Context, Error, FileRead, HttpSend, OsEnv, Result, Signer};

use crate::clouds::web;

/// For one source, so that the next still gets its turn.
const PATIENCE: Duration = Duration::from_secs(10);

pub struct Credentials {
    profile: Option<String>,
    /// It holds what it has found.
    signer: Mutex<Option<Signer<Credential>>>,
}

impl Credentials {
    pub fn new(profile: Option<&str>) -> Self {
        Self { profile: profile.map(str::to_owned), signer: Mutex::default() }
    }

    pub fn sign(
        &self,
        request: &mut http::request::Parts,
        scope: RequestSigner,
        deadline: Instant,
    ) -> std::result::Result<(), CallError> {
        let fresh = || Signer::new(context(), self.chain(), RequestSigner::new("", ""));
        let signer = self.signer.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert_with(fresh).clone();
        let signer = signer.with_request_signer(scope);
        web::block_on("AWS credentials", deadline, signer.sign(request, None))?.map_err(|error| {
            let next = match &self.profile {
                Some(profile) => format!("check the profile {profile:?} in ~/.aws of the server's user"),
                None => "give the server AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, a profile or a role".to_owned(),
            };
            CallError::Refused(RefusalKind::Auth, format!("there are no AWS credentials ({error}); {next}"))
        })
    }

    /// A key that has no expiry may have been replaced in its file.
    pub fn forget(&self) {
        *self.signer.lock().unwrap_or_else(PoisonError::into_inner) = None;
    }

    /// A named profile may be another account's, so nothing stands in for it.
    fn chain(&self) -> DefaultCredentialProvider {
        let builder = DefaultCredentialProvider::builder();
        match &self.profile {
            Some(profile) => builder.with_profile(profile).no_env().no_web_identity().no_ecs().no_imds().build(),
            None => builder.build(),
        }
    }
}

fn context() -> Context {
    Context::new().with_env(OsEnv).with_file_read(Host).with_http_send(Host).with_command_execute(Host)
}

#[derive(Debug)]
struct Host;

impl FileRead for Host {
    async fn file_read(&self, path: &str) -> Result<Vec<u8>> {
        let cannot =
            |error: std::io::Error| Error::unexpected(format!("cannot read {path}: {error}")).with_source(error);
        tokio::fs::read(path).await.map_err(cannot)
    }
}

impl HttpSend for Host {
    async fn http_send(&self, request: http::Request<Bytes>) -> Result<http::Response<Bytes>> {
        let failed = |error| Error::unexpected(web::cause_of(error));
        let client = web::client().map_err(|error| Error::unexpected(error.to_string()))?;
        let mut request = reqwest::Request::try_from(request).map_err(failed)?;
        *request.timeout_mut() = Some(PATIENCE);
        let response = client.execute(request).await.map_err(failed)?;
        let (status, headers) = (response.status(), response.headers().clone());
        let mut answer = http::Response::new(response.bytes().await.map_err(failed)?);
        (*answer.status_mut(), *answer.headers_mut()) = (status, headers);
        Ok(answer)
    }
}

impl CommandExecute for Host {
    async fn command_execute(&self, program: &str, args: &[&str]) -> Result<CommandOutput> {
        let mut command = tokio::process::Command::new(program);
        let output =
            command.args(args).env_remove("MUSTER_TOKEN").stdin(Stdio::null()).kill_on_drop(true).output().await;
        let output = output.map_err(|error| Error::unexpected(format!("cannot run {program}: {error}")))?;
        Ok(CommandOutput { status: output.status.code().unwrap_or(-1), stdout: output.stdout, stderr: output.stderr })
    }
}
