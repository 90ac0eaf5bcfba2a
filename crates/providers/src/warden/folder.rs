//! Starting, finding and ending a machine, by its folder.
//!
//! ```text
//! NAME.machine/orders   how its agent is started; absent once its removal has begun
//! NAME.machine/alive    locked for as long as its agent or the supervisor lives
//! NAME.machine/log      what those two print
//! NAME.machine/data     the agent's data folder
//! ```

use std::{
    collections::BTreeMap,
    env,
    fs::{self, File},
    io::{self, Read, Seek, SeekFrom, Write},
    os::unix::{ffi::OsStrExt, process::CommandExt},
    path::{Path, PathBuf},
    process::Command,
    time::{Duration, Instant},
};

use muster_keeper::{
    MACHINE_VARIABLE,
    cgroups::Cgroups,
    holds_token,
    layout::{Layout, create_private_file, create_private_folder},
    leftovers, open_files, processes, remains, remove_tree,
};
use muster_model::scaling::{CallError, MachineState, Sighting};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use crate::{
    backend::{invalid, unknown},
    lock::{Turn, is_held},
    program::reap_later,
    quote,
};

const SUFFIX: &str = ".machine";
const KILL_PATIENCE: Duration = Duration::from_secs(5);
/// The server has the agent's whole log.
const MOST_LOG_BYTES: u64 = 4 << 20;
const QUOTED_LOG_BYTES: u64 = 16 << 10;

#[derive(Serialize, Deserialize)]
pub struct Orders {
    pub program: PathBuf,
    pub env: BTreeMap<String, String>,
}

impl Orders {
    fn read(machine: &Path) -> io::Result<Self> {
        // The parser's own message could quote the token.
        serde_json::from_slice(&fs::read(machine.join("orders"))?)
            .map_err(|_| io::Error::other("its orders are damaged"))
    }

    fn write(&self, machine: &Path) -> io::Result<()> {
        create_private_folder(machine)?;
        let draft = machine.join("orders.new");
        create_private_file(&draft)?.write_all(&serde_json::to_vec(self)?)?;
        fs::rename(draft, machine.join("orders"))
    }
}

/// Nobody else starts or removes the machine while this is held.
pub struct MachineFolder {
    path: PathBuf,
    _turn: Turn,
}

impl MachineFolder {
    pub fn take(parent: &Path, name: &str, deadline: Instant) -> io::Result<Self> {
        let turn = Turn::take(parent, name, deadline)?;
        Ok(Self { path: parent.canonicalize()?.join(format!("{name}{SUFFIX}")), _turn: turn })
    }

    pub fn start(&self, orders: &Orders) -> Result<(), CallError> {
        if is_held(&self.path.join("alive")).map_err(unknown)? {
            return Ok(());
        }
        orders.write(&self.path).map_err(|error| unknown(format!("cannot write to {:?}: {error}", self.path)))?;
        self.spawn(orders).map_err(|error| {
            let cause = format!("the agent's program {:?} cannot run here: {error}", orders.program);
            match Errno::from_io_error(&error) {
                Some(Errno::NOENT | Errno::NOEXEC | Errno::ACCESS) => invalid(cause),
                _ => unknown(cause),
            }
        })
    }

    fn spawn(&self, orders: &Orders) -> io::Result<()> {
        // The supervisor inherits the lock, so there is no moment in which it lives and does not show.
        let alive = create_private_file(&self.path.join("alive"))?;
        alive.lock()?;
        let log = File::options().create(true).append(true).open(self.path.join("log"))?;
        let mut command = Command::new(&orders.program);
        // The server's own settings mean something else to an agent.
        for (name, value) in env::vars_os() {
            if name.as_bytes().starts_with(b"MUSTER_") && name != "MUSTER_HOME" || holds_token(&name, &value) {
                command.env_remove(name);
            }
        }
        command.arg0("muster").args(["agent", "--supervise", "--data-dir"]).arg(self.path.join("data"));
        open_files::hand_down(&mut command);
        command.envs(&orders.env).env(MACHINE_VARIABLE, &self.path);
        command.current_dir("/").stdin(alive).stdout(log.try_clone()?).stderr(log).spawn().map(reap_later)
    }

    fn mark(&self) -> Vec<u8> {
        [MACHINE_VARIABLE.as_bytes(), b"=", self.path.as_os_str().as_bytes()].concat()
    }

    /// For a machine that seemed to have no agent. While anything runs on it, it gets a new one.
    fn examine(&self) -> io::Result<(MachineState, Option<String>)> {
        if is_held(&self.path.join("alive"))? {
            return Ok((MachineState::Running, None));
        }
        if !self.path.try_exists()? {
            return Ok((MachineState::Gone, None));
        }
        if processes::marked(&self.mark()).is_empty() {
            let mut end = Vec::new();
            // Without a log there is only less to say.
            let _ = File::open(self.path.join("log")).and_then(|mut log| {
                log.seek(SeekFrom::Start(log.metadata()?.len().saturating_sub(QUOTED_LOG_BYTES)))?;
                log.take(QUOTED_LOG_BYTES).read_to_end(&mut end)
            });
            return Ok((MachineState::Stopped, Some(quote::with_last_lines("its agent has ended", &end))));
        }
        self.spawn(&Orders::read(&self.path)?).map(|()| (MachineState::Running, None))
    }

    pub fn remove(self) -> io::Result<()> {
        let cannot = |error| io::Error::other(format!("cannot remove {:?}: {error}", self.path));
        remove_tree(&self.path.join("orders")).map_err(cannot)?;
        processes::kill_marked(&self.mark(), KILL_PATIENCE);
        // The keepers' journals lead to their cgroups, and to tasks that have neither the mark nor a marked parent.
        let boot = processes::boot();
        for layout in names(&self.path.join("data")).map(|name| Layout(self.path.join("data").join(name))) {
            for slot in names(&layout.slots()).map(|name| layout.slot(&name)) {
                remains::examine(&slot, &boot, &Cgroups::default(), false);
            }
            leftovers::sweep(&layout, false).map_err(cannot)?;
        }
        remove_tree(&self.path).map_err(cannot)
    }
}

fn names(folder: &Path) -> impl Iterator<Item = String> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().filter_map(|entry| entry.file_name().into_string().ok())
}

pub fn list(parent: &Path, deadline: Instant) -> io::Result<Vec<Sighting>> {
    let entries = match fs::read_dir(parent) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?.collect::<io::Result<Vec<_>>>()?,
    };
    // One patience for all, or many removals under way would each add theirs.
    let deadline = deadline.min(Instant::now() + Duration::from_millis(500));
    let sighting = |entry: &fs::DirEntry| {
        let name = entry.file_name().to_str()?.strip_suffix(SUFFIX)?.to_owned();
        let looked = is_held(&entry.path().join("alive")).and_then(|has_agent| match has_agent {
            true => Ok((MachineState::Running, None)),
            false => MachineFolder::take(parent, &name, deadline)?.examine(),
        });
        let (state, detail) = looked.unwrap_or_else(|error| (MachineState::Unknown, Some(error.to_string())));
        trim_log(&entry.path().join("log"));
        (state != MachineState::Gone).then_some(Sighting { name, state, detail })
    };
    Ok(entries.iter().filter_map(sighting).collect())
}

fn trim_log(log: &Path) {
    if fs::metadata(log).is_ok_and(|found| found.len() > MOST_LOG_BYTES) {
        let _ = File::options().write(true).truncate(true).open(log);
    }
}
