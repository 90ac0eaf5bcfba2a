//! Hosts that the server's user can log in to. Each is a shape.
//!
//! A *note* on the server's disk names a machine's host from before anything is started there until it has been
//! removed. So a machine whose host never answered can be forgotten while that host is still away.

mod binary;
mod host;

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, Write},
    path::PathBuf,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicUsize, Ordering},
    },
    thread,
    time::Instant,
};

use muster_keeper::{
    layout::{create_private_file, create_private_folder},
    remove_tree,
};
use muster_model::{
    RefusalKind,
    scaling::{CallError, Machine, MachinePhase, MachineState, Shape, Sighting},
};

use self::{binary::LastBinary, host::Host};
use crate::{
    Boot, Site,
    backend::{Backend, unknown},
    lock::Turn,
    quote,
};

const MOST_CONNECTIONS: usize = 64;
const MOST_HOSTS_NAMED: usize = 5;

pub struct Ssh {
    options: Vec<String>,
    /// On the hosts.
    folder: String,
    /// The name of this pool's folder in that.
    site: String,
    notes: PathBuf,
    binary: LastBinary,
}

impl Ssh {
    pub fn new(site: &Site, options: Vec<String>, folder: &str) -> Self {
        // A login begins in the home. With `./`, no name passes for an option.
        let below_home = folder.strip_prefix("~/").unwrap_or(if folder == "~" { "" } else { folder });
        let folder = if folder.starts_with('/') { folder.to_owned() } else { format!("./{below_home}") };
        let (notes, site) = (site.folder.join("ssh"), format!("{}-{}", site.tag, site.pool));
        Self { options, folder, site, notes, binary: LastBinary::default() }
    }

    fn note(&self, machine: &str, host: &str) -> io::Result<()> {
        create_private_folder(&self.notes)?;
        let mut note = create_private_file(&self.notes.join(machine))?;
        note.write_all(host.as_bytes())?;
        note.sync_all()?;
        File::open(&self.notes)?.sync_all()
    }

    /// The phase speaks for a server that was restored without its notes.
    fn may_exist(&self, machine: &Machine) -> bool {
        matches!(machine.phase, MachinePhase::Booting | MachinePhase::Joined)
            || self.notes.join(&machine.name).try_exists().unwrap_or(true)
    }

    /// `None` if nothing can be on any host. A leaked machine has a note, but no shape.
    fn host_of(&self, machine: &Machine) -> Option<String> {
        if !self.may_exist(machine) && !matches!(machine.phase, MachinePhase::Deleting(_)) {
            return None;
        }
        let noted = fs::read_to_string(self.notes.join(&machine.name)).ok();
        noted.into_iter().chain([machine.shape.name.clone()]).find(|host| !host.is_empty())
    }

    /// The answers are in the order of the hosts.
    fn ask_all<T: Send + Sync>(
        &self,
        hosts: &[&str],
        deadline: Instant,
        ask: impl Fn(Host) -> Result<T, String> + Sync,
    ) -> Vec<Result<T, String>> {
        let (next, answers) = (AtomicUsize::new(0), Vec::from_iter(hosts.iter().map(|_| OnceLock::new())));
        let work = || {
            while let at = next.fetch_add(1, Ordering::Relaxed)
                && let Some(name) = hosts.get(at)
            {
                answers[at].get_or_init(|| ask(Host { ssh: self, name, deadline }));
            }
        };
        thread::scope(|scope| {
            for _ in 1..hosts.len().min(MOST_CONNECTIONS) {
                // With fewer threads it only takes longer.
                let _ = thread::Builder::new().spawn_scoped(scope, work);
            }
            work();
        });
        answers.into_iter().map(|answer| answer.into_inner().expect("every host has been asked")).collect()
    }
}

impl Backend for Ssh {
    fn check(&self, shapes: &[Arc<Shape>], deadline: Instant) -> Result<Vec<String>, String> {
        let hosts: Vec<_> = shapes.iter().map(|shape| shape.name.as_str()).collect();
        let answers = self.ask_all(&hosts, deadline, |host| host.probe("none"));
        let mut causes: Vec<_> = answers.into_iter().filter_map(Result::err).collect();
        let failed = causes.len();
        if failed > MOST_HOSTS_NAMED {
            causes.truncate(MOST_HOSTS_NAMED);
            causes.push(format!("{failed} of the {} hosts cannot be used", hosts.len()));
        }
        if failed == hosts.len() { Err(format!("no host can be used: {}", causes.join("; "))) } else { Ok(causes) }
    }

    fn launch(&self, machine: &Machine, boot: &Boot, deadline: Instant) -> Result<(), CallError> {
        let _turn = Turn::take(&self.notes, &machine.name, deadline).map_err(unknown)?;
        let host = Host { ssh: self, name: &machine.shape.name, deadline };
        let binary = self.binary.at(&boot.binary).map_err(unknown)?;
        let furnished = host.probe(&binary.digest).and_then(|has| if has { Ok(()) } else { host.copy(&binary) });
        furnished.map_err(|cause| match self.may_exist(machine) {
            true => unknown(cause),
            false => CallError::Refused(RefusalKind::Capacity, cause),
        })?;
        let noted = self.note(&machine.name, host.name);
        noted.map_err(|error| unknown(format!("cannot write to {:?}: {error}", self.notes)))?;
        host.start(&machine.name, &binary, boot)
    }

    fn list(&self, known: &[Machine], deadline: Instant) -> Result<Vec<Sighting>, CallError> {
        let mut expected: BTreeMap<String, Vec<&Machine>> = BTreeMap::new();
        for (host, machine) in known.iter().filter_map(|machine| Some((self.host_of(machine)?, machine))) {
            expected.entry(host).or_default().push(machine);
        }
        let hosts: Vec<_> = expected.keys().map(String::as_str).collect();
        let mut sightings = Vec::new();
        for ((host, machines), answer) in expected.iter().zip(self.ask_all(&hosts, deadline, |host| host.list())) {
            match answer {
                Ok(seen) => {
                    let is_name = |name: &str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
                    for sighting in seen.into_iter().filter(|sighting| is_name(&sighting.name)) {
                        if machines.iter().all(|machine| machine.name != sighting.name) {
                            self.note(&sighting.name, host).map_err(unknown)?;
                        }
                        sightings.push(Sighting { detail: sighting.detail.as_deref().map(quote::line), ..sighting });
                    }
                }
                Err(cause) => sightings.extend(machines.iter().filter(|it| self.may_exist(it)).map(|machine| {
                    Sighting { name: machine.name.clone(), state: MachineState::Unknown, detail: Some(cause.clone()) }
                })),
            }
        }
        Ok(sightings)
    }

    fn terminate(&self, machine: &Machine, deadline: Instant) -> Result<(), CallError> {
        let _turn = Turn::take(&self.notes, &machine.name, deadline).map_err(unknown)?;
        let Some(name) = &self.host_of(machine) else { return Ok(()) };
        match (Host { ssh: self, name, deadline }).remove(&machine.name) {
            Err(cause) if self.may_exist(machine) => Err(unknown(cause)),
            _ => remove_tree(&self.notes.join(&machine.name)).map_err(unknown),
        }
    }
}
