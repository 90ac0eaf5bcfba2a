//! Azure's virtual machines.

mod api;
mod check;
mod credentials;
mod errors;
mod machine;

use std::{
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Instant,
};

use muster_model::{
    RefusalKind,
    cloud::Cloud,
    scaling::{CallError, Machine, MachinePhase, MachineState, Shape, Sighting},
};
use reqwest::Method;
use serde_json::Value;

use self::{
    api::{Api, COMPUTE, DISKS, NETWORK},
    machine::{Settings, group_of, plain},
};
use super::{
    CloudBackend, Request,
    json::{items, text},
    listing,
    settings::{CLUSTER_TAG, MACHINE_TAG},
    trial,
    web::{self, time_to_next_look},
};
use crate::{
    Boot, Site,
    backend::{Backend, invalid, unknown},
};

const MACHINES: &str = "Microsoft.Compute/virtualMachines";
/// In the order in which they can be deleted.
const PARTS: &[(&str, &str)] = &[
    ("Microsoft.Network/networkInterfaces", NETWORK),
    ("Microsoft.Network/publicIPAddresses", NETWORK),
    ("Microsoft.Compute/disks", DISKS),
];
/// A group's listing has no power states. Each costs a request, so a listing asks after a few machines in turn.
const LOOKS_PER_LISTING: usize = 10;

pub struct Azure {
    cloud: Cloud,
    site: Site,
    api: Api,
    looks: AtomicUsize,
}

impl Azure {
    pub fn new(cloud: Cloud, site: Site) -> Self {
        Self { api: Api::new(cloud.text("endpoint")), cloud, site, looks: AtomicUsize::new(0) }
    }

    fn path(&self, collection: &str) -> Result<String, CallError> {
        Ok(format!("{}/providers/{collection}", group_of(&self.cloud).map_err(invalid)?))
    }

    fn is_ours(&self, resource: &Value) -> bool {
        resource["tags"][CLUSTER_TAG] == self.site.tag.to_string()
    }

    fn machines(&self, deadline: Instant) -> Result<Vec<Value>, CallError> {
        let mut machines = self.api.list(&format!("{}?{COMPUTE}", self.path(MACHINES)?), deadline)?;
        let is_of_pool = |it: &Value| self.site.tag.number_in(&self.site.pool, text(&it["name"])).is_some();
        machines.retain(|machine| self.is_ours(machine) && is_of_pool(machine));
        Ok(machines)
    }

    fn look_at(&self, name: &str, deadline: Instant) -> Result<Option<Value>, CallError> {
        self.api.get(&format!("{}/{name}?{COMPUTE}&$expand=instanceView", self.path(MACHINES)?), deadline)
    }

    /// A machine that Azure has turned down or failed to make can leave parts that were never attached. Gives each
    /// part's machine and path.
    fn parts(&self, deadline: Instant) -> Result<Vec<(String, String)>, CallError> {
        let mut found = Vec::new();
        for (collection, version) in PARTS {
            let path = self.path(collection)?;
            let parts = match self.api.list(&format!("{path}?{version}"), deadline) {
                // There is no such group, which is why the launch was refused.
                Err(CallError::Refused(RefusalKind::Invalid, _)) => break,
                parts => parts?,
            };
            // Disks inherit the machine's tags, also a data disk that `request` wants kept.
            let is_data = |part: &Value| *version == DISKS && part["properties"]["osType"].is_null();
            for part in parts.iter().filter(|it| self.is_ours(it) && !is_data(it)) {
                let name = plain("name", text(&part["name"])).map_err(unknown)?;
                found.push((text(&part["tags"][MACHINE_TAG]).to_owned(), format!("{path}/{name}?{version}")));
            }
        }
        Ok(found)
    }

    /// A machine is not gone while a part of it is left, so its delete is repeated. Azure keeps the card of one that it
    /// has refused reserved for three minutes.
    fn remains_of(&self, mut deleted: BTreeSet<&str>, deadline: Instant) -> Vec<Sighting> {
        if !deleted.is_empty()
            && let Ok(parts) = self.parts(deadline)
        {
            deleted.retain(|name| parts.iter().any(|(machine, _)| machine == name));
        }
        let sighting = |name: &str| Sighting { name: name.to_owned(), state: MachineState::Stopped, detail: None };
        deleted.into_iter().map(sighting).collect()
    }
}

fn provisioning(machine: &Value) -> &str {
    text(&machine["properties"]["provisioningState"])
}

/// With or without its instance view. One whose update or extension has failed can still be running.
fn sighting(machine: &Value) -> Sighting {
    let view = &machine["properties"]["instanceView"];
    let power = items(&view["statuses"]).iter().find_map(|status| text(&status["code"]).strip_prefix("PowerState/"));
    let (state, detail) = match (provisioning(machine), power) {
        ("Creating", _) => (MachineState::Starting, None),
        (_, Some("running")) => (MachineState::Running, None),
        ("Failed", None | Some("stopped" | "deallocated")) if view.is_object() => {
            (MachineState::Stopped, Some(errors::of_machine(machine).cause))
        }
        (_, Some(power @ ("stopped" | "deallocated"))) => (MachineState::Stopped, Some(format!("it is {power}"))),
        ("Failed" | "Deleting", _) => (MachineState::Unknown, None),
        _ => (MachineState::Running, None),
    };
    Sighting { name: text(&machine["name"]).to_owned(), state, detail }
}

impl Backend for Azure {
    fn check(&self, shapes: &[Arc<Shape>], deadline: Instant) -> Result<Vec<String>, String> {
        trial::requests(self, &self.site, shapes)?;
        self.look_up(shapes, deadline).or_else(|error| trial::warning_or_error(trial::UNCHECKED, error))
    }

    /// The address of an earlier call's operation is lost with that call, but the machine shows how it has gone.
    fn launch(&self, machine: &Machine, boot: &Boot, deadline: Instant) -> Result<(), CallError> {
        let Request { url, body, .. } = self.preview(machine, boot).map_err(invalid)?;
        let (name, began, mut was_seen) = (&machine.name, Instant::now(), false);
        let deleted = || CallError::Refused(RefusalKind::Capacity, "it was deleted while Azure made it".to_owned());
        loop {
            match self.look_at(name, deadline)? {
                Some(found) if !self.is_ours(&found) => {
                    return Err(invalid(format!(
                        "a machine {name:?} exists without this cluster's tag, and is left alone"
                    )));
                }
                Some(found) => match provisioning(&found) {
                    "Succeeded" => return Ok(()),
                    "Failed" | "Canceled" => return Err(errors::of_machine(&found).for_good()),
                    "Deleting" => return Err(deleted()),
                    _ => was_seen = true,
                },
                None if was_seen => return Err(deleted()),
                None => match self.api.call(Method::PUT, &url, Some(&body), deadline)? {
                    Err(failure) if failure.is_taken => {}
                    outcome => return self.api.follow(outcome?, deadline)?.map_or(Ok(()), |it| Err(it.for_good())),
                },
            }
            web::pause("Azure to make the machine", time_to_next_look(began), deadline)?;
        }
    }

    fn list(&self, known: &[Machine], deadline: Instant) -> Result<Vec<Sighting>, CallError> {
        let mut machines = self.machines(deadline)?;
        let turn = self.looks.fetch_add(LOOKS_PER_LISTING, Ordering::Relaxed) % machines.len().max(1);
        machines.rotate_left(turn);
        for machine in machines.iter_mut().take(LOOKS_PER_LISTING).filter(|it| provisioning(it) != "Creating") {
            match self.look_at(text(&machine["name"]), deadline) {
                Ok(Some(closer)) => *machine = closer,
                Ok(None) => {}
                // The listing is whole without it.
                Err(_) => break,
            }
        }
        let launching = listing::launching(known);
        let seen = machines.iter().map(|machine| match sighting(machine) {
            seen if launching.contains(&*seen.name) && matches!(provisioning(machine), "Creating" | "Failed") => {
                Sighting { state: MachineState::Unknown, ..seen }
            }
            seen => seen,
        });
        let seen: Vec<_> = seen.collect();
        let is_deleted = |it: &&Machine| matches!(it.phase, MachinePhase::Deleting(_) | MachinePhase::Refused);
        let mut deleted: BTreeSet<_> = known.iter().filter(is_deleted).map(|it| it.name.as_str()).collect();
        deleted.retain(|name| seen.iter().all(|it| it.name != *name));
        Ok([seen, self.remains_of(deleted, deadline)].concat())
    }

    fn terminate(&self, Machine { name, .. }: &Machine, deadline: Instant) -> Result<(), CallError> {
        if let Some(found) = self.look_at(name, deadline)? {
            if !self.is_ours(&found) {
                return Ok(());
            }
            self.api.delete(&format!("{}/{name}?{COMPUTE}", self.path(MACHINES)?), deadline)?;
            if provisioning(&found) == "Succeeded" {
                return Ok(());
            }
        }
        let mut own = self.parts(deadline)?.into_iter().filter(|(machine, _)| machine == name);
        own.try_for_each(|(_, path)| self.api.delete(&path, deadline))
    }
}

impl CloudBackend for Azure {
    fn preview(&self, Machine { name, shape, .. }: &Machine, boot: &Boot) -> Result<Request, String> {
        let body = Settings::of(&self.cloud, shape)?.body(&self.site, name, shape.spot, &boot.user_data)?;
        let path = format!("{}/providers/{MACHINES}/{name}?{COMPUTE}", group_of(&self.cloud)?);
        Ok(Request { method: "PUT", url: self.api.url(&path), body })
    }
}
