//! The processes of a fake's machines.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    os::unix::{fs::symlink, process::CommandExt},
    path::PathBuf,
    process::{Child, Command},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use muster_protocol::boot;
use muster_testkit::Cluster;

use super::{MUSTER, rig::MACHINE_VARIABLE};

pub struct Vms {
    cluster: Arc<Cluster>,
    metadata_url: String,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    machines: BTreeMap<String, Vm>,
    is_stalled: bool,
    must_download: bool,
}

struct Vm {
    command: Command,
    first_process: Option<Child>,
}

impl Vms {
    pub fn new(cluster: Arc<Cluster>, metadata_url: String) -> Self {
        Self { cluster, metadata_url, state: Mutex::default() }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The machine's disk, which is also its agent's data folder.
    pub fn folder(&self, name: &str) -> PathBuf {
        let folder = self.cluster.root().join("vms").join(name);
        fs::create_dir_all(&folder).unwrap();
        folder
    }

    /// A program on the machine, which ends with it.
    pub fn program(&self, name: &str, program: &str) -> Command {
        let mut command = self.cluster.program(program);
        command.env(MACHINE_VARIABLE, name).env(boot::DATA_DIR, self.folder(name)).process_group(0);
        // A launch that names no address must get no notice, and must not ask the real one.
        command.env(boot::METADATA_URL, format!("{}/unnamed", self.metadata_url));
        command
    }

    /// Starts the script, unless the machine runs already, and waits for nothing.
    pub fn boot(&self, name: &str, script: &str) {
        let (path, mut command) = (self.folder(name).join("start-up.sh"), self.program(name, "/bin/sh"));
        if !path.exists() {
            fs::write(&path, script).unwrap();
        }
        command.arg(path);
        self.boot_with(name, command);
    }

    /// The same, for a command from [`Self::program`].
    pub fn boot_with(&self, name: &str, mut command: Command) {
        let mut state = self.state();
        if state.machines.contains_key(name) {
            return;
        }
        let agent = self.folder(name).join("muster");
        if !state.must_download && !agent.exists() {
            symlink(MUSTER, agent).unwrap();
        }
        let log = File::create(self.cluster.root().join(format!("logs/{name}.log"))).unwrap();
        command.stdout(log.try_clone().unwrap()).stderr(log);
        let first_process = (!state.is_stalled).then(|| command.spawn().unwrap());
        state.machines.insert(name.to_owned(), Vm { command, first_process });
    }

    /// Machines start without the agent's program from now on. To save time, they otherwise have it.
    pub fn make_bare(&self) {
        self.state().must_download = true;
    }

    /// Nothing starts on new machines until [`Self::resume`].
    pub fn stall(&self) {
        self.state().is_stalled = true;
    }

    pub fn resume(&self) {
        let mut state = self.state();
        state.is_stalled = false;
        for vm in state.machines.values_mut().filter(|vm| vm.first_process.is_none()) {
            vm.first_process = Some(vm.command.spawn().unwrap());
        }
    }

    pub fn processes(&self, name: &str) -> Vec<u32> {
        self.cluster.processes_with(MACHINE_VARIABLE, name)
    }

    /// Kills all that runs on the machine, and waits for that. Its folder stays, so it can boot again.
    pub fn end(&self, name: &str) {
        let Some(vm) = self.state().machines.remove(name) else { return };
        if let Some(mut child) = vm.first_process {
            child.kill().unwrap();
            child.wait().unwrap();
        }
        self.cluster.kill_all_with(MACHINE_VARIABLE, name);
    }

    /// For good, also those that a late call would still start.
    pub fn end_all(&self) {
        self.stall();
        let names: Vec<_> = self.state().machines.keys().cloned().collect();
        names.iter().for_each(|name| self.end(name));
    }
}
