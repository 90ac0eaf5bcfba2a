//! Google Compute Engine.

mod api;
mod credentials;
mod errors;
mod instance;

use std::{collections::BTreeSet, sync::Arc, time::Instant};

use muster_model::{
    RefusalKind,
    cloud::{Cloud, ZONE},
    scaling::{CallError, Machine, MachineState, Shape, Sighting},
};
use reqwest::Method;
use serde_json::Value;

use self::{
    api::Api,
    instance::{Settings, plain},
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

/// The rest of an instance is large, and holds its start-up script.
const LISTED_FIELDS: &str =
    "kind,nextPageToken,unreachables,warning,items/*/warning,items/*/instances(name,zone,status,labels)";

pub struct Gce {
    cloud: Cloud,
    site: Site,
    api: Api,
}

impl Gce {
    pub fn new(cloud: Cloud, site: Site) -> Self {
        Self { api: Api::new(cloud.text("endpoint")), cloud, site }
    }

    fn project(&self) -> Result<String, String> {
        Ok(format!("projects/{}", plain("project", self.cloud.text("project").unwrap_or_default())?))
    }

    fn zone(&self, name: &str) -> Result<String, String> {
        Ok(format!("{}/zones/{}", self.project()?, plain("zones", name)?))
    }

    fn is_ours(&self, resource: &Value) -> bool {
        resource["labels"][CLUSTER_TAG] == self.site.tag.to_string()
    }

    /// In every zone, since a machine may be in one that the pool no longer names.
    fn instances(&self, deadline: Instant) -> Result<Vec<Value>, CallError> {
        let path = format!("{}/aggregated/instances", self.project().map_err(invalid)?);
        let filter = format!("labels.{CLUSTER_TAG} = \"{}\"", self.site.tag);
        let mut instances = Vec::new();
        for page in self.api.pages(&path, &[("filter", &filter), ("fields", LISTED_FIELDS)], deadline)? {
            let is_partial = |part: &Value| matches!(text(&part["warning"]["code"]), "UNREACHABLE" | "PARTIAL_SUCCESS");
            let scopes = || page["items"].as_object().into_iter().flatten();
            let silent = scopes().find(|(_, scope)| is_partial(scope)).map(|(name, _)| name.as_str());
            let silent = silent.or(items(&page["unreachables"]).first().map(text));
            if let Some(place) = silent.or(is_partial(&page).then_some("some zones")) {
                return Err(unknown(format!("the listing is partial, as Compute Engine cannot reach {place}")));
            }
            instances.extend(scopes().flat_map(|(_, scope)| items(&scope["instances"])).cloned());
        }
        instances.retain(|instance| self.is_ours(instance));
        Ok(instances)
    }

    /// For a repeated insert that is answered as a new one. The first may still fail.
    fn resume(&self, zone: &str, name: &str, deadline: Instant) -> Result<(), CallError> {
        let Some(instance) = self.api.get(&format!("{zone}/instances/{name}"), deadline)? else {
            return Err(unknown(format!("the name {name:?} is taken, and Compute Engine shows no such instance")));
        };
        if !self.is_ours(&instance) {
            return Err(invalid(format!(
                "an instance {name:?} exists without this cluster's label, and is left alone"
            )));
        }
        let filter = format!("targetId = \"{}\"", text(&instance["id"]));
        let pages = self.api.pages(&format!("{zone}/operations"), &[("filter", &filter)], deadline)?;
        let mut operations = pages.iter().flat_map(|page| items(&page["items"]));
        match operations.find(|operation| operation["operationType"] == "insert") {
            Some(insert) => self.api.follow(zone, insert.clone(), deadline)?.map_or(Ok(()), |it| Err(it.for_good())),
            None if state_of(&instance) == MachineState::Starting => Err(unknown("the instance is still being made")),
            None => Ok(()),
        }
    }

    /// It has no request id, which would bind every later try to the failure of the first.
    fn delete(&self, zone: &str, path: &str, deadline: Instant) -> Result<(), CallError> {
        let began = Instant::now();
        loop {
            let failure = match self.api.call(Method::DELETE, &self.api.url(path), None, deadline)? {
                Ok(operation) => self.api.follow(zone, operation, deadline)?,
                Err(failure) => Some(failure),
            };
            match failure {
                Some(failure) if failure.is_busy => web::pause(path, time_to_next_look(began), deadline)?,
                Some(failure) if !failure.is_missing => return Err(failure.into()),
                _ => return Ok(()),
            }
        }
    }

    /// A disk is made before its instance, and `autoDelete` holds only once it is attached.
    fn delete_disks_of(&self, zone: &str, name: &str, deadline: Instant) -> Result<(), CallError> {
        let filter = format!("labels.{MACHINE_TAG} = \"{name}\"");
        let pages = match self.api.pages(&format!("{zone}/disks"), &[("filter", &filter)], deadline) {
            // There is no such zone, which is why the launch was refused.
            Err(CallError::Refused(RefusalKind::Invalid, _)) => return Ok(()),
            pages => pages?,
        };
        let is_left = |disk: &&Value| self.is_ours(disk) && disk["labels"][MACHINE_TAG] == name;
        for disk in pages.iter().flat_map(|page| items(&page["items"])).filter(is_left) {
            let disk = plain("disk", text(&disk["name"])).map_err(unknown)?;
            self.delete(zone, &format!("{zone}/disks/{disk}"), deadline)?;
        }
        Ok(())
    }

    fn look_up(&self, shapes: &[Arc<Shape>], deadline: Instant) -> Result<Vec<String>, CallError> {
        let settings = shapes.iter().map(|shape| Settings::of(&self.cloud, shape).map_err(invalid));
        let settings: Vec<_> = settings.collect::<Result<_, _>>()?;
        self.instances(deadline)?;
        let (mut needed, mut types) = (BTreeSet::new(), BTreeSet::new());
        for one in &settings {
            let zone = self.zone(&one.zone).map_err(invalid)?;
            types.insert((&one.machine_type, &one.zone, format!("{zone}/machineTypes/{}", one.machine_type)));
            let paths = [("image", one.image().map(Some)), ("network", one.network()), ("subnet", one.subnet())];
            needed.extend(paths.into_iter().filter_map(|(key, path)| Some((key, path.ok()??))));
            needed.insert(("zones", zone));
        }
        let mut warnings = Vec::new();
        // A launch needs no right to read these.
        let mut is_missing = |path: &str| match self.api.get(path, deadline) {
            Err(CallError::Refused(RefusalKind::Auth, cause)) => {
                warnings.push(format!("{path} could not be checked: {cause}"));
                Ok(false)
            }
            found => found.map(|found| found.is_none()),
        };
        for (key, path) in needed {
            if is_missing(&path)? {
                return Err(invalid(format!("`{key}`: Compute Engine has no {path}")));
            }
        }
        let (mut offered, mut lacking) = (BTreeSet::new(), Vec::new());
        for (name, zone, path) in types {
            if is_missing(&path)? {
                lacking.push((name, zone));
            } else {
                offered.insert(name);
            }
        }
        if let Some((name, _)) = lacking.iter().find(|(name, _)| !offered.contains(name)) {
            return Err(invalid(format!("`machine_types`: none of the `zones` has a type {name:?}")));
        }
        warnings.extend(lacking.iter().map(|(name, zone)| format!("the zone {zone} has no machine type {name}")));
        Ok(warnings)
    }
}

fn state_of(instance: &Value) -> MachineState {
    match text(&instance["status"]) {
        "PENDING" | "PROVISIONING" | "STAGING" => MachineState::Starting,
        "RUNNING" | "PENDING_STOP" => MachineState::Running,
        // TERMINATED is stopped, and not deleted.
        "STOPPED" | "SUSPENDED" | "TERMINATED" => MachineState::Stopped,
        _ => MachineState::Unknown,
    }
}

/// A UUID of version 4 in form, and the same for every launch of one machine.
fn request_id(name: &str) -> String {
    let hex = hex::encode(muster_trust::sha256(name.as_bytes()));
    format!("{}-{}-4{}-8{}-{}", &hex[..8], &hex[8..12], &hex[13..16], &hex[17..20], &hex[20..32])
}

impl Backend for Gce {
    fn check(&self, shapes: &[Arc<Shape>], deadline: Instant) -> Result<Vec<String>, String> {
        trial::requests(self, &self.site, shapes)?;
        self.look_up(shapes, deadline).or_else(|error| trial::warning_or_error(trial::UNCHECKED, error))
    }

    /// A repeated insert is answered with the operation of the first.
    fn launch(&self, machine: &Machine, boot: &Boot, deadline: Instant) -> Result<(), CallError> {
        let Request { url, body, .. } = self.preview(machine, boot).map_err(invalid)?;
        let zone = Settings::of(&self.cloud, &machine.shape).and_then(|it| self.zone(&it.zone)).map_err(invalid)?;
        match self.api.call(Method::POST, &url, Some(&body), deadline)? {
            Ok(operation) => match self.api.follow(&zone, operation, deadline)? {
                Some(failure) if failure.is_taken => self.resume(&zone, &machine.name, deadline),
                Some(failure) => Err(failure.for_good()),
                None => Ok(()),
            },
            Err(failure) if failure.is_taken => self.resume(&zone, &machine.name, deadline),
            Err(failure) => Err(failure.into()),
        }
    }

    fn list(&self, known: &[Machine], deadline: Instant) -> Result<Vec<Sighting>, CallError> {
        let launching = listing::launching(known);
        let sighting = |instance: &Value| {
            let name = text(&instance["name"]);
            let state = match state_of(instance) {
                MachineState::Starting if launching.contains(name) => MachineState::Unknown,
                state => state,
            };
            let detail =
                (state == MachineState::Stopped).then(|| format!("its status is {}", text(&instance["status"])));
            Sighting { name: name.to_owned(), state, detail }
        };
        Ok(self.instances(deadline)?.iter().map(sighting).collect())
    }

    fn terminate(&self, machine: &Machine, deadline: Instant) -> Result<(), CallError> {
        let name = &machine.name;
        let zones = match machine.shape.settings.get(ZONE) {
            Some(zone) => vec![text(zone).to_owned()],
            None => {
                let named = self.instances(deadline)?.into_iter().filter(|instance| instance["name"] == *name);
                named.filter_map(|it| Some(text(&it["zone"]).rsplit_once('/')?.1.to_owned())).collect()
            }
        };
        // Nothing was ever sent to a zone whose name is none.
        for zone in zones.iter().filter_map(|zone| self.zone(zone).ok()) {
            let path = format!("{zone}/instances/{name}");
            match self.api.get(&path, deadline)? {
                Some(instance) if self.is_ours(&instance) => self.delete(&zone, &path, deadline)?,
                Some(_) => {}
                None => self.delete_disks_of(&zone, name, deadline)?,
            }
        }
        Ok(())
    }
}

impl CloudBackend for Gce {
    fn preview(&self, machine: &Machine, boot: &Boot) -> Result<Request, String> {
        let settings = Settings::of(&self.cloud, &machine.shape)?;
        let path = format!("{}/instances?requestId={}", self.zone(&settings.zone)?, request_id(&machine.name));
        let body = settings.body(&self.site, &machine.name, machine.shape.spot, &boot.user_data)?;
        Ok(Request { method: "POST", url: self.api.url(&path), body })
    }
}
