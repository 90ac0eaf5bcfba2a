//! A machine that is only a folder and some processes, as with the `local` and `ssh` providers.
//!
//! The agent runs under its supervisor, which starts it again and adopts every orphan. `muster warden` does on a host of
//! `ssh` what `local` does in the server, and exits.

mod folder;

use std::{
    env,
    io::{self, Read, Write},
    path::Path,
    process::ExitCode,
    time::{Duration, Instant},
};

pub(crate) use folder::{MachineFolder, Orders, list};
use muster_model::scaling::{CallError, MachineState, Sighting};
use serde::{Deserialize, Serialize};

use crate::backend::unknown;

/// Begins the line that holds an [`Answer`]. A login's own scripts may print others.
pub(crate) const ANSWER: &str = "muster-warden ";
const DEADLINE: Duration = Duration::from_secs(60);
const MOST_INPUT_BYTES: u64 = 4 << 20;

/// A server reads this from the wardens of earlier releases too.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Answer {
    Done,
    Machines(Vec<Seen>),
    Invalid(String),
    Failed(String),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Seen {
    name: String,
    /// `None` if that is not known.
    running: Option<bool>,
    detail: Option<String>,
}

impl From<Sighting> for Seen {
    fn from(Sighting { name, state, detail }: Sighting) -> Self {
        Self { name, running: (state != MachineState::Unknown).then_some(state == MachineState::Running), detail }
    }
}

impl From<Seen> for Sighting {
    fn from(Seen { name, running, detail }: Seen) -> Self {
        let state = match running {
            Some(true) => MachineState::Running,
            Some(false) => MachineState::Stopped,
            None => MachineState::Unknown,
        };
        Self { name, state, detail }
    }
}

/// `muster warden list FOLDER`, `start FOLDER NAME` or `remove FOLDER NAME`.
pub fn main() -> ExitCode {
    let arguments: Vec<_> = env::args_os().skip(2).collect();
    let word = |at: usize| arguments.get(at).and_then(|word| word.to_str());
    let deadline = Instant::now() + DEADLINE;
    let take = |folder, name| MachineFolder::take(folder, name, deadline).map_err(unknown);
    let outcome = match (word(0), arguments.get(1).map(Path::new), word(2)) {
        (Some("list"), Some(folder), None) => {
            let seen = list(folder, deadline).map_err(unknown);
            seen.map(|seen| Answer::Machines(seen.into_iter().map(Seen::from).collect()))
        }
        (Some("start"), Some(folder), Some(name)) => {
            read_orders().map_err(unknown).and_then(|it| take(folder, name)?.start(&it)).map(|()| Answer::Done)
        }
        (Some("remove"), Some(folder), Some(name)) => {
            take(folder, name).and_then(|machine| machine.remove().map_err(unknown)).map(|()| Answer::Done)
        }
        _ => {
            let _ = writeln!(io::stderr(), "`muster warden` is for a pool's provider to start; run `muster agent`");
            return ExitCode::from(2);
        }
    };
    let answer = outcome.unwrap_or_else(|error| match error {
        CallError::Refused(_, cause) => Answer::Invalid(cause),
        CallError::Unknown(cause) => Answer::Failed(cause),
    });
    // If the connection has broken, the server asks again.
    let _ = writeln!(io::stdout(), "\n{ANSWER}{}", serde_json::to_string(&answer).expect("an answer has no map"));
    ExitCode::SUCCESS
}

fn read_orders() -> io::Result<Orders> {
    // The parser's own message could quote the token.
    let env = serde_json::from_reader(io::stdin().lock().take(MOST_INPUT_BYTES));
    Ok(Orders { program: env::current_exe()?, env: env.map_err(|_| io::Error::other("its input was cut short"))? })
}
