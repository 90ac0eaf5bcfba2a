//! A provider that the test calls by itself. Its machines join a server that knows nothing of it.

use std::{collections::BTreeMap, fs, path::PathBuf, sync::Arc};

use muster_model::{
    RefusalKind, Span, WallTime,
    scaling::{
        CallError, ClusterTag, Machine, MachinePhase, MachineState, ProviderKind, ProviderSpec, Shape, Sighting,
    },
};
use muster_protocol::boot;
use muster_providers::{Boot, Provider, Site};
use muster_testkit::{Cluster, Signal, process, wait_for, wait_for_some};

pub const POOL: &str = "trial";
pub const MACHINE_VARIABLE: &str = "TEST_MACHINE";

pub type Opener = Arc<dyn Fn(&ProviderSpec, Site) -> Arc<dyn Provider> + Send + Sync>;

#[derive(Clone)]
pub struct Rig<'a> {
    pub cluster: &'a Cluster,
    pub spec: ProviderSpec,
    pub tag: ClusterTag,
    pub binary: PathBuf,
    /// A shape of another name has no settings.
    pub shapes: Vec<Arc<Shape>>,
    pub opener: Opener,
    /// Machines start and end some time after the call, as in a cloud.
    pub lags: bool,
}

pub fn block_on<T>(call: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(call)
}

impl<'a> Rig<'a> {
    pub fn new(cluster: &'a Cluster, kind: ProviderKind) -> Self {
        // Tests share a Docker daemon.
        let tag = ClusterTag(std::process::id() << 10 | u32::from(cluster.address().port() % 512) << 1);
        let spec = ProviderSpec { kind, poll: Span::seconds(1), timeout: Span::seconds(90) };
        let (binary, opener) = (cluster.binary().to_owned(), Arc::new(muster_providers::open));
        Self { cluster, spec, tag, binary, shapes: Vec::new(), opener, lags: false }
    }

    pub fn with_timeout(&self, timeout: Span) -> Self {
        Self { spec: ProviderSpec { timeout, ..self.spec.clone() }, ..self.clone() }
    }

    pub fn of_another_cluster(&self) -> Self {
        Self { tag: ClusterTag(self.tag.0 ^ 1), ..self.clone() }
    }

    pub fn folder(&self) -> PathBuf {
        self.cluster.root().join("provider's folder")
    }

    /// Afresh for each call, as after a restart of the server.
    fn open(&self) -> Arc<dyn Provider> {
        (self.opener)(&self.spec, Site { pool: POOL.to_owned(), tag: self.tag, folder: self.folder() })
    }

    pub fn machine(&self, number: u64, shape: &str) -> Machine {
        let plain = || Arc::new(Shape { name: shape.to_owned(), ..Shape::default() });
        Machine {
            name: self.tag.machine_name(POOL, number),
            number,
            pool: POOL.to_owned(),
            shape: self.shapes.iter().find(|it| it.name == shape).cloned().unwrap_or_else(plain),
            agent: None,
            launched: WallTime(0),
            phase: MachinePhase::Launching,
        }
    }

    pub fn boot(&self, machine: &Machine) -> Boot {
        let admin = self.cluster.command(&[]);
        let inherited = admin.get_envs().filter_map(|(name, value)| Some((name.to_str()?, value?.to_str()?)));
        let mut env: BTreeMap<_, _> = inherited.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
        env.entry(boot::TOKEN.to_owned()).and_modify(|token| *token = self.cluster.token("join"));
        for (name, value) in [(boot::NAME, &*machine.name), (MACHINE_VARIABLE, &machine.name), (boot::POOL, POOL)] {
            env.insert(name.to_owned(), value.to_owned());
        }
        let exports: String = env.iter().map(|(name, value)| format!("export {name}='{value}'\n")).collect();
        let user_data = format!("#!/bin/sh\n{exports}exec '{}' agent --detach\n", self.binary.display());
        Boot { env, user_data, binary: self.binary.clone() }
    }

    pub fn check(&self, shapes: &[&str]) -> Result<Vec<String>, String> {
        block_on(self.open().check(&Vec::from_iter(shapes.iter().map(|name| self.machine(0, name).shape))))
    }

    pub fn launch(&self, machine: &Machine) -> Result<(), CallError> {
        self.launch_with(machine, &self.boot(machine))
    }

    pub fn launch_with(&self, machine: &Machine, boot: &Boot) -> Result<(), CallError> {
        block_on(self.open().launch(machine, boot))
    }

    pub fn list(&self, known: &[&Machine]) -> Result<Vec<Sighting>, CallError> {
        block_on(self.open().list(&Vec::from_iter(known.iter().copied().cloned())))
    }

    pub fn terminate(&self, machine: &Machine) -> Result<(), CallError> {
        block_on(self.open().terminate(machine))
    }

    #[track_caller]
    pub fn states(&self, known: &[&Machine]) -> Vec<(String, MachineState)> {
        let mut states: Vec<_> = self.list(known).unwrap().into_iter().map(|seen| (seen.name, seen.state)).collect();
        // A cloud may go on showing what it has deleted.
        states.retain(|(_, state)| !self.lags || *state != MachineState::Gone);
        states.sort_by(|a, b| a.0.cmp(&b.0));
        states
    }

    /// At once, unless the provider lags.
    #[track_caller]
    pub fn comes_to<T: PartialEq + std::fmt::Debug>(&self, look: impl Fn() -> Vec<T>, expected: &[T]) {
        if self.lags {
            wait_for(&format!("{expected:?}"), || look() == expected);
        } else {
            assert_eq!(look(), expected);
        }
    }

    /// Gives the provider's detail.
    #[track_caller]
    pub fn wait_for_stop(&self, machine: &Machine) -> String {
        let is_stopped = |seen: &Sighting| seen.name == machine.name && seen.state == MachineState::Stopped;
        let stopped = wait_for_some("the machine to stop", || self.list(&[machine]).ok()?.into_iter().find(is_stopped));
        stopped.detail.unwrap_or_default()
    }

    pub fn processes(&self, machine: &Machine) -> Vec<u32> {
        self.cluster.processes_with(MACHINE_VARIABLE, &machine.name)
    }

    /// The supervisor, and the agent beneath it.
    #[track_caller]
    pub fn agent(&self, machine: &Machine) -> [u32; 2] {
        wait_for_some("one agent under one supervisor", || {
            let is_agent = |pid: &u32| process::arguments(*pid).get(1).is_some_and(|verb| verb == "agent");
            let [a, b] = self.processes(machine).into_iter().filter(is_agent).collect::<Vec<_>>()[..] else { None? };
            [[a, b], [b, a]].into_iter().find(|[parent, child]| process::parent(*child) == Some(*parent))
        })
    }

    /// What is left in the provider's folder, apart from empty folders.
    pub fn litter(&self) -> Vec<PathBuf> {
        let kinds = fs::read_dir(self.folder()).into_iter().flatten().map(|entry| entry.unwrap().path());
        kinds.flat_map(|kind| fs::read_dir(kind).unwrap()).map(|entry| entry.unwrap().path()).collect()
    }
}

#[track_caller]
pub fn kill(pids: &[u32]) {
    pids.iter().for_each(|pid| assert!(process::signal(*pid, Signal::KILL)));
    wait_for("the killed to die", || !pids.iter().copied().any(process::is_alive));
}

/// A program for another processor.
pub fn foreign_program(cluster: &Cluster) -> PathBuf {
    let mut bytes = fs::read("/bin/true").unwrap();
    bytes[18..20].copy_from_slice(&[0xff, 0x7f]);
    cluster.executable("foreign", bytes).into()
}

#[track_caller]
pub fn refusal<T: std::fmt::Debug>(result: Result<T, CallError>, expected: RefusalKind) -> String {
    match result {
        Err(CallError::Refused(kind, cause)) if kind == expected => cause,
        other => panic!("expected the refusal {expected}, but got {other:?}"),
    }
}

#[track_caller]
pub fn unknown<T: std::fmt::Debug>(result: Result<T, CallError>) -> String {
    match result {
        Err(CallError::Unknown(cause)) => cause,
        other => panic!("expected an unknown outcome, but got {other:?}"),
    }
}

#[track_caller]
pub fn assert_says(text: &str, words: &str) {
    assert!(text.contains(words), "{text:?} lacks {words:?}");
}
