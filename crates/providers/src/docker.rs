//! Each machine is a container on the server's own Docker daemon, with the agent as its first process.

use std::{
    fs::File,
    io::{self, Cursor, Read},
    net::IpAddr,
    path::Path,
    sync::Arc,
    time::Instant,
};

use muster_docker::{Engine, Error, Listed, PullError};
use muster_model::{
    RefusalKind, Volume,
    scaling::{CallError, Machine, MachineState, Shape, Sighting},
};
use serde_json::{Value, json};

use crate::{
    Boot, Site,
    backend::{Backend, invalid, unknown},
    lock::Turn,
    quote,
};

const SITE_LABEL: &str = "muster.pool";
const PROGRAM: &str = "/muster/muster";
const DATA_FOLDER: &str = "/muster/data";
const CPU_PERIOD_US: u64 = 100_000;
/// The least that the kernel accepts.
const LEAST_CPU_QUOTA_US: u64 = 1000;
const TAR_BLOCK: u64 = 512;
/// How the kernel and the loader say that a program does not fit a system.
const UNFIT: [&str; 5] =
    ["exec format error", "no such file or directory", "error while loading shared", "glibc_", "error relocating"];

pub struct Docker {
    pub site: Site,
    pub image: String,
    pub network: Option<String>,
    pub volumes: Vec<Volume>,
}

fn sort(error: Error) -> CallError {
    let cause = quote::line(&error.to_string());
    if matches!(error.status(), Some(400 | 403 | 404)) { invalid(format!("Docker: {cause}")) } else { unknown(cause) }
}

fn name_of(container: &Listed) -> Option<&str> {
    container.names.iter().filter_map(|name| name.strip_prefix('/')).find(|name| !name.contains('/'))
}

impl Docker {
    fn label(&self) -> String {
        format!("{}/{}", self.site.tag, self.site.pool)
    }

    fn turn(&self, name: &str, deadline: Instant) -> Result<Turn, CallError> {
        Turn::take(&self.site.folder.join("docker"), name, deadline).map_err(unknown)
    }

    fn find(&self, engine: &Engine, name: &str) -> Result<Option<Listed>, CallError> {
        let all = engine.list(SITE_LABEL, &self.label()).map_err(unknown)?;
        Ok(all.into_iter().find(|container| name_of(container) == Some(name)))
    }

    /// A pull goes on after its call has timed out, or a large image would never arrive.
    fn fetch_image(&self, engine: &Engine, deadline: Instant) -> Result<(), CallError> {
        let sort = |error| match error {
            PullError::Missing(cause) => invalid(cause),
            PullError::Unavailable(cause) | PullError::Node(cause) => CallError::Refused(RefusalKind::Capacity, cause),
        };
        let is_there = || engine.find_image(&self.image, &[]).map(|found| found.is_some()).map_err(sort);
        if is_there()? {
            return Ok(());
        }
        let pulling = |_| unknown(format!("the image {:?} is still being pulled", self.image));
        let _turn = self.turn("image", deadline).map_err(pulling)?;
        if is_there()? { Ok(()) } else { engine.pull(&self.image, &[], &|| true).map(drop).map_err(sort) }
    }

    fn config(&self, shape: &Shape, boot: &Boot) -> Value {
        let mount =
            |it: &Volume| json!({"Type": "bind", "Source": it.host, "Target": it.container, "ReadOnly": it.read_only});
        let quota = shape.cpus.map(|cpus| ((cpus.as_f64() * CPU_PERIOD_US as f64) as u64).max(LEAST_CPU_QUOTA_US));
        let memory = shape.memory.map(|memory| memory.0);
        json!({
            "Image": self.image,
            "Entrypoint": [PROGRAM],
            "Cmd": ["agent", "--data-dir", DATA_FOLDER],
            "Env": Vec::from_iter(boot.env.iter().map(|(name, value)| format!("{name}={value}"))),
            "Labels": {SITE_LABEL: self.label()},
            "Healthcheck": {"Test": ["NONE"]},
            "HostConfig": {
                "Init": false,
                "NetworkMode": self.network.as_deref().unwrap_or("host"),
                "Mounts": Vec::from_iter(self.volumes.iter().map(mount)),
                "CpuPeriod": quota.map(|_| CPU_PERIOD_US),
                "CpuQuota": quota,
                "Memory": memory,
                "MemorySwap": memory,
                "LogConfig": {"Type": "json-file", "Config": {"max-size": "4m"}},
            },
        })
    }

    fn create(&self, engine: &Engine, machine: &Machine, boot: &Boot) -> Result<String, CallError> {
        let name = &machine.name;
        engine.create(name, &self.config(&machine.shape, boot)).or_else(|error| {
            // The name is taken from the moment at which the daemon begins on an earlier call.
            if error.status() != Some(409) || engine.state(name).map_err(unknown)?.is_none() {
                return Err(sort(error));
            }
            let foreign = || invalid(format!("a container that is not this pool's has the name {name}"));
            self.find(engine, name)?.map(|container| container.id).ok_or_else(foreign)
        })
    }

    fn explain(&self, words: String) -> String {
        let lower = words.to_lowercase();
        if !lower.contains(PROGRAM) && !lower.contains("exec user process")
            || !UNFIT.iter().any(|it| lower.contains(it))
        {
            return words;
        }
        format!(
            "the agent's program cannot run in the image {:?} ({words}); use an image with glibc for this processor, \
             or give the pool a statically linked `agent`",
            self.image
        )
    }

    fn cause_of_stop(&self, engine: &Engine, id: &str) -> Option<String> {
        let state = engine.state(id).ok()??;
        let how = match state.out_of_memory {
            true => "its container ran out of memory".to_owned(),
            false => format!("its container exited with code {}", state.exit_code),
        };
        Some(self.explain(quote::with_last_lines(&how, &engine.last_lines(id, 5).unwrap_or_default())))
    }
}

/// The program and a data folder that any user of the image can write to, without the program in memory.
fn archive(binary: &Path) -> io::Result<io::Take<impl Read + use<>>> {
    let file = File::open(binary)?;
    let size = file.metadata()?.len();
    let mut head = Vec::new();
    let folder = tar::EntryType::Directory;
    for (path, kind, mode, size) in [
        ("/muster", folder, 0o755, 0),
        (DATA_FOLDER, folder, 0o777, 0),
        (PROGRAM, tar::EntryType::Regular, 0o755, size),
    ] {
        let mut header = tar::Header::new_ustar();
        header.set_path(&path[1..])?;
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_size(size);
        header.set_cksum();
        head.extend(header.as_bytes());
    }
    let length = head.len() as u64 + size.next_multiple_of(TAR_BLOCK) + 2 * TAR_BLOCK;
    Ok(Cursor::new(head).chain(file.take(size)).chain(io::repeat(0)).take(length))
}

fn is_loopback(url: &str) -> bool {
    let address = url.trim().trim_start_matches("https://");
    let host = address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']']);
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
}

impl Backend for Docker {
    fn check(&self, shapes: &[Arc<Shape>], deadline: Instant) -> Result<Vec<String>, String> {
        if shapes.iter().any(|shape| shape.gpus > Some(0)) {
            return Err("a `docker` pool cannot have `gpus`, as Docker would give all its machines the same GPUs; \
                        run `muster agent` on the host, and give the jobs an `image`"
                .to_owned());
        }
        let engine = Engine::connect().map_err(|error| error.to_string())?;
        if let Some(network) = &self.network
            && !engine.has_network(network).map_err(|error| error.to_string())?
        {
            return Err(format!("Docker has no network {network:?}; make it with `docker network create`"));
        }
        // Only a warning: a server in a container does not see the daemon's folders.
        let missing = self.volumes.iter().filter(|volume| !Path::new(&volume.host).exists());
        let mut warnings: Vec<_> = missing.map(|it| format!("the volume {:?} is not on the server", it.host)).collect();
        match self.fetch_image(&engine, deadline) {
            Ok(()) => {}
            Err(CallError::Refused(RefusalKind::Invalid, cause)) => return Err(cause),
            Err(CallError::Refused(_, cause) | CallError::Unknown(cause)) => warnings.push(cause),
        }
        Ok(warnings)
    }

    fn launch(&self, machine: &Machine, boot: &Boot, deadline: Instant) -> Result<(), CallError> {
        if let Some(network) = self.network.as_ref().filter(|network| *network != "host")
            && let Some(server) = boot.env.get("MUSTER_SERVER").filter(|urls| urls.split(',').all(is_loopback))
        {
            return Err(invalid(format!(
                "a container on the network {network:?} cannot reach the server at {server}; leave `network` out, or \
                 give the server another --listen and --advertise"
            )));
        }
        let engine = Engine::connect().map_err(unknown)?;
        if self.find(&engine, &machine.name)?.is_none() {
            self.fetch_image(&engine, deadline)?;
        }
        // Once the caller has given up, it may have deleted the machine.
        let in_time = || (Instant::now() < deadline).then_some(()).ok_or_else(|| unknown("Docker took too long"));
        let _turn = self.turn(&machine.name, deadline)?;
        in_time()?;
        let id = match self.find(&engine, &machine.name)? {
            Some(container) if container.state != "created" => return Ok(()),
            Some(container) => container.id,
            None => self.create(&engine, machine, boot)?,
        };
        let unreadable = |error| unknown(format!("cannot read the agent's program {:?}: {error}", boot.binary));
        engine.unpack(&id, archive(&boot.binary).map_err(unreadable)?).map_err(sort)?;
        engine.start(&id).map_err(|error| match error {
            Error::Refused { message, .. } => invalid(self.explain(quote::line(&message))),
            Error::Away(cause) => unknown(cause),
        })
    }

    fn list(&self, _: &[Machine], deadline: Instant) -> Result<Vec<Sighting>, CallError> {
        let engine = Engine::connect().map_err(unknown)?;
        let sighting = |container: &Listed| {
            let state = match container.state.as_str() {
                "created" => MachineState::Starting,
                "running" | "paused" | "restarting" => MachineState::Running,
                "exited" | "dead" | "removing" => MachineState::Stopped,
                _ => MachineState::Unknown,
            };
            let has_cause = container.state == "exited" && Instant::now() < deadline;
            let detail = has_cause.then(|| self.cause_of_stop(&engine, &container.id)).flatten();
            Some(Sighting { name: name_of(container)?.to_owned(), state, detail })
        };
        Ok(engine.list(SITE_LABEL, &self.label()).map_err(unknown)?.iter().filter_map(sighting).collect())
    }

    fn terminate(&self, machine: &Machine, deadline: Instant) -> Result<(), CallError> {
        let _turn = self.turn(&machine.name, deadline)?;
        let engine = Engine::connect().map_err(unknown)?;
        self.find(&engine, &machine.name)?.map_or(Ok(()), |container| engine.remove(&container.id).map_err(unknown))
    }
}
