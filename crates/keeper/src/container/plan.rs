//! What a container is made of, and how that is put to Docker.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use muster_model::{AssignmentId, Resources, RunSpec, Size, Span, Volume, exit::End, template::Values};
use muster_user::User;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::gpus;
use crate::{bench::Bench, checkpoints, environment, messages::Start, metrics, mounts, program::c_text, workdir};

/// Where a container sees the folder that the keeper lends. A `workdir` keeps its own path.
pub const LENT_FOLDER: &str = "/muster/work";
const CPU_PERIOD_US: u64 = 100_000;
/// The least that the kernel and Docker accept.
const LEAST_CPU_QUOTA_US: u64 = 1000;
const LEAST_MEMORY: Size = Size::mib(6);
const LONGEST_ARGUMENT: usize = 128 << 10;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    pub slot: PathBuf,
    pub id: AssignmentId,
    pub image: String,
    /// The image's.
    pub user: String,
    /// It replaces the image's.
    pub pools_user: Option<Arc<User>>,
    pub argv: Vec<String>,
    pub environment: Vec<String>,
    pub folder: Volume,
    pub is_lent: bool,
    /// On the host.
    pub metrics_file: String,
    /// A gang's members reach each other at their nodes' addresses, on any port.
    pub on_host_network: bool,
    /// The job's own paths, with its `workdir`. An outer one comes before those inside it.
    pub volumes: Vec<Volume>,
    pub resources: Resources,
    pub gpus: Vec<String>,
    pub timeout: Option<Span>,
    pub grace: Span,
    pub ok_codes: Vec<u8>,
}

impl Plan {
    pub fn new(bench: &Bench, run: &RunSpec, start: &Start, values: &Values, folder: &Path) -> Result<Self, End> {
        let image = start.image.clone().ok_or_else(|| End::NodeFault("the agent named no image".to_owned()))?;
        let host = folder.components().collect::<PathBuf>().into_os_string().into_string();
        let host = host.map_err(|_| End::NodeFault(format!("Docker cannot mount {folder:?}, which is not UTF-8")))?;
        let is_lent = workdir::named_by(run).is_none();
        let container = if is_lent { LENT_FOLDER.to_owned() } else { host.clone() };
        let folder = Volume { host, container, read_only: false };

        let mut volumes = run.volumes.clone();
        let is_folder =
            |volume: &Volume| [&volume.host, &volume.container].map(Path::new) == [Path::new(&folder.host); 2];
        if !is_lent && !volumes.iter().any(is_folder) {
            volumes.push(folder.clone());
        }
        volumes.sort_by(|a, b| Path::new(&a.container).cmp(Path::new(&b.container)));

        let mut own = environment::own(run, start, values, &bench.header, Path::new(&folder.container))
            .map_err(|name| End::CannotStart(format!("the variable {name:?} holds a NUL byte")))?;
        own.extend(environment::metrics_file(Path::new(metrics::IN_A_CONTAINER)));
        own.extend(environment::checkpoint_folder(Path::new(checkpoints::IN_CONTAINER)));
        let is_free = |(name, _): &(&str, &str)| !run.env.keys().chain(&run.secrets).any(|set| set == name);
        let of_user = bench.user().into_iter().flat_map(User::variables).filter(is_free);
        let own = own.iter().map(|variable| variable.to_string_lossy().into_owned());
        let environment: Vec<_> = of_user.map(|(name, value)| format!("{name}={value}")).chain(own).collect();
        let argv = values.argv(&run.command);
        argv.iter().try_for_each(|argument| c_text("the command", argument.as_str()).map(drop))?;
        if argv.first().is_none_or(String::is_empty) {
            return Err(End::CannotStart("the command is empty".to_owned()));
        }
        if argv.iter().chain(&environment).any(|text| text.len() >= LONGEST_ARGUMENT) {
            return Err(End::CannotStart("an argument or a variable is too long (128 KiB each at most)".to_owned()));
        }
        let metrics_file = metrics::path(&bench.lent, start.id);
        bench
            .user()
            .map_or_else(
                || metrics::create_for_any_user(&metrics_file),
                |user| metrics::create_for(user, &metrics_file),
            )
            .map_err(|error| End::NodeFault(format!("cannot make the file for metrics: {error}")))?;
        Ok(Self {
            slot: bench.slot.path.clone(),
            metrics_file: metrics_file.to_string_lossy().into_owned(),
            id: start.id,
            image: image.name,
            user: image.user,
            pools_user: bench.header.user.clone(),
            argv,
            environment,
            folder,
            is_lent,
            on_host_network: start.seat.is_some(),
            volumes,
            resources: start.resources,
            gpus: start.gpus.clone(),
            timeout: run.timeout,
            grace: run.grace,
            ok_codes: run.ok_codes.clone(),
        })
    }

    /// On the host.
    pub fn checkpoint_folder(&self) -> String {
        crate::lent::folder_of(&self.slot).join(crate::layout::CHECKPOINT).to_string_lossy().into_owned()
    }

    pub fn runs_as_root(&self) -> bool {
        matches!(self.user.split(':').next(), Some("" | "0" | "root"))
    }

    /// The body of the call that creates it. `sources` are the real paths of the volumes.
    pub fn config(&self, sources: &[PathBuf], labels: Value) -> Value {
        let all = mounts::all();
        // Unlike `Binds`, `Mounts` never creates a folder that is missing.
        let mount = |volume: &Volume| json!({"Type": "bind", "Source": volume.host, "Target": volume.container, "ReadOnly": volume.read_only});
        let volumes = self.volumes.iter().zip(sources).map(|(volume, source)| {
            let mut mount = mount(volume);
            if self.pools_user.is_some() {
                // Docker follows links as root. This is where they led for the user.
                mount["Source"] = source.to_string_lossy().into();
            }
            // Docker refuses this for a mount that passes nothing on.
            if mounts::holding(&all, source).is_some_and(|holder| holder.propagates) {
                mount["BindOptions"] = json!({"Propagation": "rslave"});
            }
            mount
        });
        let metrics = json!({"Type": "bind", "Source": self.metrics_file, "Target": metrics::IN_A_CONTAINER});
        let checkpoint =
            json!({"Type": "bind", "Source": self.checkpoint_folder(), "Target": checkpoints::IN_CONTAINER});
        let mounts: Vec<_> =
            self.is_lent.then(|| mount(&self.folder)).into_iter().chain(volumes).chain([metrics, checkpoint]).collect();

        let Resources { cpus, memory, .. } = self.resources;
        let memory = if memory.0 > 0 { memory.max(LEAST_MEMORY).0 } else { 0 };
        let machine = rustix::system::sysinfo();
        let half_of_machine = u64::from(machine.mem_unit).saturating_mul(machine.totalram as _) / 2;
        // Unlike `NanoCpus`, a quota may be more than the machine has, as an agent's `--cpus` may be.
        let quota = if cpus.0 > 0 { cpus.0.saturating_mul(CPU_PERIOD_US / 1000).max(LEAST_CPU_QUOTA_US) } else { 0 };
        // Docker's init then passes a signal on to all that a shell has started.
        let environment = [&self.environment[..], &["TINI_KILL_PROCESS_GROUP=1".to_owned()]].concat();
        let mut config = json!({
            "Image": self.image,
            // With an entrypoint of its own, a container does not inherit the image's command.
            "Entrypoint": self.argv,
            "Env": gpus::confine(environment, &self.gpus),
            "WorkingDir": self.folder.container,
            "Labels": labels,
            "StopSignal": "SIGTERM",
            "Healthcheck": {"Test": ["NONE"]},
            "HostConfig": {
                // As pid 1, a program without a handler would ignore SIGTERM.
                "Init": true,
                "LogConfig": {"Type": "none"},
                "Mounts": mounts,
                "NetworkMode": if self.on_host_network { "host" } else { "default" },
                "DeviceRequests": gpus::requests(&self.gpus),
                "CpuPeriod": CPU_PERIOD_US,
                "CpuQuota": quota,
                "Memory": memory,
                "MemorySwap": memory,
                "ShmSize": if memory > 0 { memory } else { half_of_machine },
            },
        });
        if let Some(user) = &self.pools_user {
            config["User"] = format!("{}:{}", user.uid, user.gid).into();
            let host = &mut config["HostConfig"];
            host["GroupAdd"] = user.groups.iter().map(u32::to_string).collect();
            // The image is the job's choice, and may hold a setuid program.
            (host["SecurityOpt"], host["CapDrop"]) = (json!(["no-new-privileges"]), json!(["ALL"]));
            // A daemon that remaps ids would make it another user.
            host["UsernsMode"] = "host".into();
        }
        config
    }
}
