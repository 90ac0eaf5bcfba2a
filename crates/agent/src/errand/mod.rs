//! `muster errand`: a process for one step, check, copy or look at a job's paths.
//!
//! Any of these can hang for ever on a mount. A thread that did so in the agent would keep the agent from dying, and so
//! from being started again. An errand reports by its deadline, and exits once all that it had to kill is gone.
//!
//! Its order is one line of JSON on standard input, and its reports are lines of JSON on standard output. The end of
//! its input means that the agent has died or lost interest. Both sides are always of one build.

mod command;
mod copy;
mod paths;
mod transcript;

use std::{
    io::{self, Write},
    path::PathBuf,
    process::{self, ExitCode},
    sync::{Arc, atomic::AtomicBool, mpsc},
    thread,
};

use muster_keeper::{open_files, processes::Process};
use muster_model::{PoolFile, Span, Step};
use rustix::process::setsid;
use serde::{Deserialize, Serialize};
use signal_hook::consts::SIGUSR1;

const PATH_DEADLINE: Span = Span::seconds(10);
const COPY_DEADLINE: Span = Span::minutes(10);

/// The error says in one line what failed and how.
pub(crate) type Outcome = Result<(), String>;

#[derive(Serialize, Deserialize)]
pub(crate) struct Order {
    pub title: String,
    pub errand: Errand,
    pub node: String,
    pub pool: String,
    /// The soft limit that the agent had before it raised its own.
    pub open_files: Option<u64>,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Errand {
    Step(Step),
    Check(Step),
    /// The archive is the errand's argument, since a path need not be text.
    Copy(PoolFile),
    Paths(Vec<String>),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Report {
    /// It leads a process group.
    Shell(Process),
    Line(String),
    Ended(Outcome),
}

impl Errand {
    pub fn deadline(&self) -> Span {
        match self {
            Self::Step(step) | Self::Check(step) => step.timeout,
            Self::Copy(_) => COPY_DEADLINE,
            Self::Paths(paths) => PATH_DEADLINE * paths.len() as u64,
        }
    }
}

impl Report {
    /// All reports together fit in a pipe, so a frozen agent holds nothing up.
    fn send(&self) {
        let line = serde_json::to_string(self).expect("a report has only text keys") + "\n";
        // An agent that is gone is noticed on standard input.
        let _ = io::stdout().write_all(line.as_bytes());
    }
}

pub fn main() -> ExitCode {
    // A notice is for the agent. It is caught and not ignored, which a step would inherit.
    let _ = signal_hook::flag::register(SIGUSR1, Arc::new(AtomicBool::new(false)));
    let Some(order) = io::stdin().lines().next().and_then(|line| serde_json::from_str::<Order>(&line.ok()?).ok())
    else {
        let _ = writeln!(io::stderr(), "`muster errand` is for the agent to start; run `muster agent`");
        return ExitCode::from(2);
    };
    // Neither fails in a child of the agent.
    let _ = setsid();
    let _ = open_files::restore(order.open_files);
    match &order.errand {
        Errand::Step(step) | Errand::Check(step) => command::run(&order, step),
        Errand::Copy(file) => {
            leave_with_agent();
            let archive = PathBuf::from(std::env::args_os().nth(2).unwrap_or_default());
            let (file, node) = (file.clone(), order.node.clone());
            let copied = within(COPY_DEADLINE, move || copy::install(&archive, &file, &node));
            Report::Ended(copied.map_err(|cause| format!("{} cannot be copied: {cause}", order.title))).send();
        }
        Errand::Paths(paths) => {
            leave_with_agent();
            let look = |path: &String| {
                let owned = PathBuf::from(path);
                within(PATH_DEADLINE, move || paths::look_at(&owned)).map_err(|cause| {
                    let is_missing = matches!(cause.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory);
                    format!(
                        "the path {path:?} cannot be used: {cause}{}",
                        if is_missing { muster_agent_core::MISSING } else { "" }
                    )
                })
            };
            Report::Ended(paths.iter().try_for_each(look)).send();
        }
    }
    ExitCode::SUCCESS
}

fn leave_with_agent() {
    // Without the thread, the errand still ends by its deadline.
    let _ = thread::Builder::new().spawn(|| {
        let _ = io::stdin().read_line(&mut String::new());
        process::exit(0)
    });
}

fn within(deadline: Span, work: impl FnOnce() -> io::Result<()> + Send + 'static) -> io::Result<()> {
    let (sender, outcome) = mpsc::channel();
    thread::Builder::new().spawn(move || sender.send(work()))?;
    outcome
        .recv_timeout(deadline.into())
        .map_err(|_| io::Error::other(format!("it hangs, with no answer in {deadline}")))?
}
