//! `muster bridge`: the Python client's way to a cluster, so that it finds, trusts and waits for a server as we do.
//!
//! A request is one line of JSON on standard input. A reply is one line of JSON on standard output, and then as many
//! bytes as it announces. The first reply comes unasked, and says which cluster was found. Both sides come in one
//! wheel, so this is no public protocol.

use std::{
    collections::BTreeMap,
    io::{self, BufRead, Read, Seek},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use clap::Args;
use muster_client::{Error, Home, Relayed, pack::Survey};
use muster_model::{JobId, Size, job_file::JobDraft, secrets};
use muster_protocol::api::ProblemKind;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::{
    cli::Access,
    cluster::{Cluster, Location, Patience},
    commands::fetch,
    failure::{Exit, Failure, Result},
    submission::{self, Submission},
    terminal,
};

/// A larger body waits on disk until it is whole, so that a repeated request repeats no byte.
const IN_MEMORY_BYTES: usize = 8 << 20;
const PIECE_BYTES: usize = 64 << 10;

#[derive(Args)]
pub struct Flags {
    /// Use the local cluster, whatever has been saved or set since the caller first found it
    #[arg(long)]
    local: bool,
    /// The caller has reached the server before, so its absence is worth waiting out
    #[arg(long)]
    known: bool,
}

#[derive(Deserialize)]
struct Request {
    action: Action,
    timeout_ms: Option<u64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Action {
    Relay(Relayed),
    /// The text of a job file.
    Submit(String),
    /// One archive of a user's folder, less what it ignores, and of all that is in the caller's own.
    Upload {
        users: Option<String>,
        own: PathBuf,
    },
    Fetch {
        job: JobId,
        dir: PathBuf,
    },
    SetSecret {
        name: String,
        value: secrets::Value,
    },
    DeleteSecret(String),
}

/// The `error` of a reply. A refusal has the server's own word.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Trouble {
    Unreachable,
    Untrusted,
    Timeout,
    #[serde(untagged)]
    Refused(ProblemKind),
}

impl Trouble {
    pub fn of(error: &Error) -> Self {
        match error {
            Error::Unreachable { .. } | Error::Standby { .. } | Error::Broken { .. } => Self::Unreachable,
            Error::Untrusted { .. } => Self::Untrusted,
            Error::Refused(problem) => Self::Refused(problem.error),
            Error::Garbled { .. } | Error::Spool(_) => Self::Refused(ProblemKind::Internal),
        }
    }
}

pub async fn execute(flags: Flags, access: &Access) -> Result {
    let mut requests = read_requests();
    let location =
        match if flags.local { Home::find().map(Location::Local).map_err(Failure::from) } else { access.locate() } {
            Ok(location) => location,
            Err(failure) => return refuse(failure, None, ProblemKind::Unauthenticated),
        };
    let cluster = match Cluster::connect(&location, Patience::RideOut).await {
        Ok(cluster) if flags.known => cluster.known(),
        Ok(cluster) => cluster,
        Err(failure) => return refuse(failure, None, ProblemKind::Unavailable),
    };
    reply(match &location {
        Location::Local(home) => json!({"home": home.path().to_string_lossy()}),
        Location::Remote(target) => json!({"server": target.servers.join(","), "token": target.token.reveal()}),
    })?;

    while let Some(line) = requests.recv().await {
        let request: Request = serde_json::from_str(&line).map_err(Failure::usage)?;
        let limit = request.timeout_ms.map_or(Duration::MAX, Duration::from_millis);
        let outcome = tokio::time::timeout(limit, perform(request.action, &cluster)).await;
        match (outcome, cluster.take_trouble()) {
            (Ok(Ok(())), _) => {}
            // With no request gone wrong, the only refusal is that of a role which may not submit.
            (Ok(Err(failure)), trouble) => drop(refuse(failure, trouble, ProblemKind::Forbidden)?),
            (Err(_), _) => {
                terminal::print_json_line(&json!({"error": Trouble::Timeout, "message": "the server does not answer"}))?
            }
        }
    }
    Ok(Exit::Success)
}

/// The end of the input means that the caller has gone, and ends this process in the middle of any wait.
fn read_requests() -> mpsc::Receiver<String> {
    let (sender, receiver) = mpsc::channel(1);
    std::thread::spawn(move || {
        let _ = io::stdin().lock().lines().map_while(io::Result::ok).try_for_each(|line| sender.blocking_send(line));
        std::process::exit(0)
    });
    receiver
}

async fn perform(action: Action, cluster: &Cluster) -> Result<()> {
    match action {
        Action::Relay(relayed) => relay(&relayed, cluster).await,
        Action::Submit(text) => {
            let job = JobDraft::parse("job", text.as_bytes())?.finish()?;
            let mut submission = Submission::of(job, false, cluster.location())?;
            submission.send_files(cluster).await?;
            let job = submission.submit(cluster).await?;
            submission.warn_of_caveats(cluster).await;
            reply(json!(job.id))
        }
        Action::Upload { users, own } => {
            let limit = Size(submission::submitter(cluster).await?.upload_limit_bytes);
            let users = users.map(|folder| submission::survey(&folder, limit)).transpose()?;
            let mut own = Survey::of_everything(&own, &own, None)?;
            own.limit_to(limit)?;
            let archive = Arc::new(users.as_ref().map_or_else(|| own.pack(), |users| users.pack_with(Some(&own)))?);
            reply(json!(cluster.ask(async |client| client.send_upload(&archive).await).await?.id))
        }
        Action::SetSecret { name, value } => {
            secrets::check_name(&name).map_err(Failure::usage)?;
            reply(json!(cluster.ask(async |client| client.set_secret(&name, &value).await).await?))
        }
        Action::DeleteSecret(name) => {
            secrets::check_name(&name).map_err(Failure::usage)?;
            cluster.ask(async |client| client.delete_secret(&name).await).await?;
            reply(Value::Null)
        }
        Action::Fetch { job, dir } => reply(json!(fetch::download(cluster, job, &dir).await?.1)),
    }
}

async fn relay(relayed: &Relayed, cluster: &Cluster) -> Result<()> {
    let answer = cluster.ask(async |client| {
        let mut body = tempfile::spooled_tempfile(IN_MEMORY_BYTES);
        let headers: BTreeMap<_, _> = client.relay(relayed, &mut body).await?;
        let bytes = body.stream_position().and_then(|bytes| body.rewind().map(|()| bytes)).map_err(Error::Spool)?;
        Ok((headers, bytes, body))
    });
    let (headers, bytes, mut body) = answer.await?;
    terminal::print_json_line(&json!({"value": headers, "bytes": bytes}))?;
    let mut piece = vec![0; PIECE_BYTES];
    loop {
        // Once bytes have been announced, nothing else can be said: the caller learns of a failure from our exit.
        match body.read(&mut piece).map_err(|_| Failure::ClosedPipe)? {
            0 => return Ok(()),
            read => terminal::print(&piece[..read]).map_err(|_| Failure::ClosedPipe)?,
        }
    }
}

fn reply(value: Value) -> Result<()> {
    terminal::print_json_line(&json!({"value": value}))
}

/// `otherwise` names a failure that is neither bad input nor that of a request.
fn refuse(failure: Failure, trouble: Option<Trouble>, otherwise: ProblemKind) -> Result {
    let Failure::Said(exit, message) = failure else { return Err(failure) };
    let kind = if exit == Exit::Usage { ProblemKind::Invalid } else { otherwise };
    terminal::print_json_line(&json!({"error": trouble.unwrap_or(Trouble::Refused(kind)), "message": message}))?;
    Ok(exit)
}
