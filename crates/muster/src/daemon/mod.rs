//! What the long-lived processes share: a log, signals, and a logged cause for every exit.

pub mod agent;
pub mod agent_retention;
mod exposure;
pub mod keeping;
pub mod server;

use std::{process::ExitCode, sync::Mutex, time::Duration};

use anyhow::Context;
use muster_agent::{LogFormat, logging};
use signal_hook::consts::SIGXFSZ;
use tokio::signal::unix::{SignalKind, signal};

/// Starts the last line of the log, and is followed by the cause.
pub const EXIT_PREFIX: &str = "exiting: ";
/// How long the last line may take to reach the server.
const LAST_WORDS: Duration = Duration::from_secs(1);

/// Here, so that a panic on any thread can flush it.
static LOG: Mutex<Option<logging::Guard>> = Mutex::new(None);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Server,
    Agent,
    LocalCluster,
}

#[derive(clap::Args)]
pub struct LogFlags {
    /// `json` writes each line of the log as one object
    #[arg(long, env = muster_protocol::boot::LOG_FORMAT, value_name = "text|json", default_value = "text")]
    log_format: LogFormat,
}

impl LogFlags {
    fn apply(&self) {
        logging::set_format(self.log_format);
    }
}

/// Runs `work` until it fails, gives its reason to leave, or a signal ends it.
pub fn run(role: Role, work: impl Future<Output = anyhow::Result<String>>) -> ExitCode {
    replace_log(Some(logging::init()));
    std::panic::set_hook(Box::new(|panic| {
        if muster_server::panic_is_contained() {
            return tracing::error!("a bug in Muster fails one call of a provider: {panic}");
        }
        tracing::error!("{EXIT_PREFIX}a bug in Muster: {}", panic.to_string().replace('\n', " "));
        replace_log(None);
        std::process::exit(1);
    }));
    let code = match tokio::runtime::Runtime::new() {
        Ok(runtime) => {
            let code = runtime.block_on(async {
                let mut work = std::pin::pin!(work);
                // Signals first: their handlers must be in place before the work begins.
                let (code, was_stopped) = tokio::select! {
                    biased;
                    cause = stop_signal(role) => (log_exit(cause), true),
                    cause = &mut work => (log_exit(cause), false),
                };
                if role == Role::Agent && was_stopped {
                    logging::drain(LAST_WORDS).await;
                }
                code
            });
            // A thread that waits for a hung disk must not keep the process.
            runtime.shutdown_background();
            code
        }
        Err(error) => log_exit(Err(error).context("cannot start the runtime")),
    };
    replace_log(None);
    code
}

fn replace_log(guard: Option<logging::Guard>) {
    if let Ok(mut log) = LOG.lock() {
        *log = guard;
    }
}

fn log_exit(cause: anyhow::Result<String>) -> ExitCode {
    match cause {
        Ok(cause) => {
            tracing::info!("{EXIT_PREFIX}{cause}");
            ExitCode::SUCCESS
        }
        Err(error) => {
            tracing::error!("{EXIT_PREFIX}{error:#}");
            ExitCode::FAILURE
        }
    }
}

/// Signals are caught and never set to be ignored, which tasks would inherit.
async fn stop_signal(role: Role) -> anyhow::Result<String> {
    let kinds = [
        ("SIGTERM", SignalKind::terminate(), true),
        ("SIGINT", SignalKind::interrupt(), true),
        ("SIGQUIT", SignalKind::quit(), true),
        ("SIGHUP", SignalKind::hangup(), false),
        ("SIGUSR1", SignalKind::user_defined1(), false),
        ("SIGUSR2", SignalKind::user_defined2(), false),
        // So that a write past the limit on a file's size fails with its cause.
        ("SIGXFSZ", SignalKind::from_raw(SIGXFSZ), false),
    ];
    let mut listeners = Vec::new();
    for (name, kind, stops) in kinds {
        let mut arrivals = signal(kind).with_context(|| format!("cannot catch {name}"))?;
        listeners.push(Box::pin(async move {
            while arrivals.recv().await.is_some() && !stops {
                // To an agent it is a notice, which its watcher takes.
                if (role, name) != (Role::Agent, "SIGUSR1") {
                    tracing::info!("ignoring {name}");
                }
            }
            name
        }));
    }
    let (name, ..) = futures_util::future::select_all(listeners).await;
    Ok(format!("received {name}{}", if role == Role::Server { "" } else { "; running tasks go on" }))
}
