//! The local cluster's own process.

use std::{
    fs::{self, File},
    net::SocketAddr,
    os::unix::fs::MetadataExt,
    path::PathBuf,
    process::ExitCode,
    time::{Duration, Instant},
};

use anyhow::{Context, anyhow, bail};
use muster_client::{Client, write_private};
use muster_model::{Labels, NodeState, Size, Span, limits, names};
use muster_server::Server;
use tokio::time::{sleep, timeout};

use super::{ALIVE_LOCK, CLIENTS_LOCK, Folder, descriptors};
use crate::daemon::{self, Role};

const LOG_LIMIT: Size = Size::mib(1);
/// Clients take the lock for an instant, to see whether it is held.
const LOCK_LIMIT: Duration = Duration::from_secs(2);
const JOIN_LIMIT: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(2);

pub fn main(folder: PathBuf, idle: Span) -> ExitCode {
    descriptors::close_inherited();
    // It fails only for the leader of a group, and a client does not start us as one.
    let _ = rustix::process::setsid();
    daemon::run(Role::LocalCluster, serve(Folder(folder), idle))
}

async fn serve(folder: Folder, idle: Span) -> anyhow::Result<String> {
    // The locks must outlast the server and the agent, so only the end of the process gives them up.
    let alive: &File = Box::leak(Box::new(claim(&folder).await?));
    let _records = Records(&folder);
    write_private(&folder.pid(), format!("{}\n", std::process::id()).as_bytes()).context("cannot record the pid")?;

    let server: &Server = Box::leak(Box::new(start_server(&folder).await?));
    let address = format!("https://{}", server.address());
    let agent = tokio::spawn(muster_agent::run(muster_agent::Config {
        data_dir: folder.0.join("agent"),
        servers: vec![address.clone()],
        token: folder.token("join.token")?,
        token_file: None,
        name: None,
        pool: daemon::agent::DEFAULT_POOL.to_owned(),
        cpus: None,
        memory: None,
        gpus: None,
        labels: Labels::new(),
        address: None,
        watchers: Vec::new(),
        retention: daemon::agent_retention::from_environment(),
    }));
    let life = async {
        // A node that is drained, or will not join, is no reason to keep clients from seeing why.
        let _ = timeout(JOIN_LIMIT, joined(&Client::new(folder.target(address.clone())?)?)).await;
        write_private(&folder.address(), format!("{address}\n").as_bytes()).context("cannot record the address")?;
        tracing::info!("the local cluster is at {address}, and leaves after {idle} with nothing to do");
        linger(&folder, server, alive, idle).await
    };
    tokio::select! {
        cause = life => cause,
        error = server.failed() => Err(error),
        ended = agent => ended?.and(Err(anyhow!("the agent stopped"))),
    }
}

async fn claim(folder: &Folder) -> anyhow::Result<File> {
    let began = Instant::now();
    while began.elapsed() < LOCK_LIMIT {
        if let Some(lock) = folder.try_lock(ALIVE_LOCK, File::try_lock).context("cannot take the lock")? {
            return Ok(lock);
        }
        sleep(POLL).await;
    }
    bail!("another local cluster runs in {}", folder.0.display())
}

/// Takes the pid and the address away at an exit, unless the folder has become another cluster's.
struct Records<'a>(&'a Folder);

impl Drop for Records<'_> {
    fn drop(&mut self) {
        if fs::read_to_string(self.0.pid()).is_ok_and(|pid| pid.trim() == std::process::id().to_string()) {
            self.0.forget_address();
        }
    }
}

/// The machines of a cluster that was killed still dial its last port, so it takes that one if it can.
async fn start_server(folder: &Folder) -> anyhow::Result<Server> {
    if let Ok(last) = fs::read_to_string(folder.last_listen())
        && last.parse::<SocketAddr>().is_ok_and(|address| address.ip().is_loopback())
        && let Ok(server) = Server::start(server_config(folder, &last)).await
    {
        return Ok(server);
    }
    let server = Server::start(server_config(folder, "127.0.0.1:0")).await?;
    write_private(&folder.last_listen(), server.address().to_string().as_bytes()).context("cannot record the port")?;
    Ok(server)
}

fn server_config(folder: &Folder, listen: &str) -> muster_server::Config {
    let logins = ["USER", "LOGNAME"].into_iter().filter_map(|name| std::env::var(name).ok());
    // The server has a token of its own that is named `join`.
    let login = logins.into_iter().find(|login| login != "join" && names::check("token", login).is_ok());
    muster_server::Config {
        data_dir: folder.server(),
        listen: listen.to_owned(),
        advertise: Vec::new(),
        db: None,
        storage: None,
        retention: Default::default(),
        lost_after: muster_server::DEFAULT_LOST_AFTER,
        output_limit: limits::DEFAULT_OUTPUT,
        upload_limit: limits::DEFAULT_UPLOAD,
        checkpoint_limit: limits::DEFAULT_CHECKPOINT,
        notify: None,
        admin_name: login.unwrap_or_else(|| daemon::server::ADMIN_NAME.to_owned()),
        is_local: true,
        exposure: Default::default(),
    }
}

async fn joined(client: &Client) {
    let is_here = |state| !matches!(state, NodeState::Unreachable | NodeState::Lost | NodeState::Preparing);
    while !client.nodes().await.is_ok_and(|nodes| nodes.iter().any(|node| is_here(node.state))) {
        sleep(POLL).await;
    }
}

/// Gives the reason to leave.
async fn linger(folder: &Folder, server: &Server, alive: &File, idle: Span) -> anyhow::Result<String> {
    let is_idle = || server.idle_for() >= Duration::from(idle);
    loop {
        sleep((idle / 4).clamp(Span::millis(20), Span::seconds(1)).into()).await;
        if alive.metadata()?.nlink() == 0 {
            return Ok(format!("{} was deleted", folder.0.display()));
        }
        if let Err(error) = trim_log(folder) {
            tracing::warn!("cannot shorten the log: {error}");
        }
        // With the lock no client can arrive, but one may have come and gone just before it.
        if is_idle()
            && let Some(lock) = folder.try_lock(CLIENTS_LOCK, File::try_lock)?
            && is_idle()
        {
            std::mem::forget(lock);
            return Ok(format!("no job and no client for {idle}"));
        }
    }
}

/// The log is our standard error, opened to append, so it can be emptied under the writer.
fn trim_log(folder: &Folder) -> std::io::Result<()> {
    if fs::metadata(folder.log()).is_ok_and(|log| log.len() > LOG_LIMIT.0) {
        let kept = fs::copy(folder.log(), folder.log().with_extension("old"));
        folder.open("log")?.set_len(0)?;
        kept?;
    }
    Ok(())
}
