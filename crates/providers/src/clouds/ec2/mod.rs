//! Amazon EC2.

mod answers;
mod api;
mod credentials;
mod errors;
mod instance;
mod query;

use std::{collections::BTreeMap, sync::Arc, time::Instant};

use muster_model::{
    RefusalKind,
    cloud::Cloud,
    scaling::{CallError, Machine, MachineState, Shape, Sighting},
};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use self::{
    answers::{Images, Instance, Page, Reservation},
    api::Api,
    instance::{Disks, PARAMETER, Settings},
};
use super::{
    CloudBackend, Request,
    listing::{MOST_PAGES, too_many_pages},
    settings::{CLUSTER_TAG, MACHINE_TAG},
    trial,
};
use crate::{
    Boot, Site,
    backend::{Backend, invalid, unknown},
};

const PAGE: u32 = 500;

pub struct Ec2 {
    cloud: Cloud,
    site: Site,
    api: Api,
}

impl Ec2 {
    pub fn new(cloud: Cloud, site: Site) -> Self {
        Self { api: Api::new(&cloud), cloud, site }
    }

    /// By tags, since a new id may be unknown to a read for a while, and one such id fails the whole call.
    fn instances(&self, name: Option<&str>, deadline: Instant) -> Result<Vec<Instance>, CallError> {
        let cluster = self.site.tag.to_string();
        let tags: Vec<_> = [(CLUSTER_TAG, &*cluster)].into_iter().chain(name.map(|it| (MACHINE_TAG, it))).collect();
        let filters = tags.iter().map(|(key, value)| json!({"Name": format!("tag:{key}"), "Values": [value]}));
        let (mut members, mut instances) = (json!({"Filters": Value::from_iter(filters), "MaxResults": PAGE}), vec![]);
        for _ in 0..MOST_PAGES {
            let page: Page = self.api.call("DescribeInstances", &members, deadline)??;
            instances.extend(page.reservation_set.item.into_iter().flat_map(|it| it.instances_set.item));
            let Some(token) = page.next_token.filter(|token| !token.is_empty()) else {
                instances.retain(|instance| tags.iter().all(|(key, value)| instance.tag(key) == Some(value)));
                return Ok(instances);
            };
            members["NextToken"] = token.into();
        }
        Err(too_many_pages())
    }

    fn disks(&self, image: &str, deadline: Instant) -> Result<Disks, CallError> {
        let id = match image.strip_prefix(PARAMETER) {
            Some(parameter) => self.api.parameter(parameter, deadline)?,
            None => image.to_owned(),
        };
        let found = match self.api.call::<Images>("DescribeImages", &json!({"ImageIds": [id]}), deadline)? {
            Err(failure) if failure.code.starts_with("InvalidAMIID") => None,
            images => images?.images_set.item.pop(),
        };
        let missing = || invalid(format!("`image`: the account sees no {image} in this `region`"));
        found.map(|image| image.disks()).ok_or_else(missing)
    }

    /// Each family's first shape is tried with DryRun, which tests the right to launch.
    fn try_out(&self, shapes: &[Arc<Shape>], deadline: Instant) -> Result<Vec<String>, CallError> {
        self.instances(None, deadline)?;
        let mut warnings = Vec::new();
        for shape in shapes.chunk_by(|a, b| a.family() == b.family()).map(|family| &family[0]) {
            let settings = Settings::of(&self.cloud, shape).map_err(invalid)?;
            let (name, disks) = (trial::name(&self.site), self.disks(&settings.image, deadline)?);
            let mut members = settings.members(&self.site, &name, shape.spot, &disks, "").map_err(invalid)?;
            members["DryRun"] = true.into();
            match self.api.call::<IgnoredAny>("RunInstances", &members, deadline)? {
                Err(failure) if failure.code == "DryRunOperation" => {}
                Err(failure) if failure.kind() == Some(RefusalKind::Auth) => return Err(failure.into()),
                Err(failure) if failure.code == "UnknownParameter" => return Err(failure.into()),
                Err(failure) => warnings.push(format!("shape {}: {}", shape.name, CallError::from(failure))),
                Ok(_) => warnings.push("the `endpoint` has taken a dry run for a launch".to_owned()),
            }
        }
        Ok(warnings)
    }
}

impl Backend for Ec2 {
    fn check(&self, shapes: &[Arc<Shape>], deadline: Instant) -> Result<Vec<String>, String> {
        trial::requests(self, &self.site, shapes)?;
        self.try_out(shapes, deadline).or_else(|error| trial::warning_or_error(trial::UNCHECKED, error))
    }

    /// The machine's name is the client token, so a repeated call is answered with the first one's instance.
    fn launch(&self, machine: &Machine, boot: &Boot, deadline: Instant) -> Result<(), CallError> {
        let (name, settings) = (&machine.name, Settings::of(&self.cloud, &machine.shape).map_err(invalid)?);
        let disks = self.disks(&settings.image, deadline)?;
        let members = settings.members(&self.site, name, machine.shape.spot, &disks, &boot.user_data);
        match self.api.call::<Reservation>("RunInstances", &members.map_err(invalid)?, deadline)? {
            // The pool has changed since an earlier call, which made the machine.
            Err(failure) if failure.code == "IdempotentParameterMismatch" => {
                let unseen = || unknown("an earlier launch has made the instance, and EC2 does not list it yet");
                self.instances(Some(name), deadline)?.first().map(drop).ok_or_else(unseen)
            }
            launched => Ok(launched.map(drop)?),
        }
    }

    fn list(&self, _: &[Machine], deadline: Instant) -> Result<Vec<Sighting>, CallError> {
        let mut seen: Vec<_> = self.instances(None, deadline)?.iter().filter_map(Instance::sighting).collect();
        // A terminated instance is listed for an hour, and must not hide a living one of its name.
        seen.sort_by_key(|sighting| sighting.state != MachineState::Gone);
        let by_name: BTreeMap<_, _> = seen.into_iter().map(|sighting| (sighting.name.clone(), sighting)).collect();
        Ok(by_name.into_values().collect())
    }

    /// An instance that reads do not show yet comes up in a later listing, and is deleted then.
    fn terminate(&self, machine: &Machine, deadline: Instant) -> Result<(), CallError> {
        let instances = self.instances(Some(&machine.name), deadline)?;
        for instance in instances.iter().filter(|instance| instance.state() != MachineState::Gone) {
            let members = json!({"InstanceIds": [instance.instance_id]});
            match self.api.call::<IgnoredAny>("TerminateInstances", &members, deadline)? {
                Err(failure) if failure.code != "InvalidInstanceID.NotFound" => return Err(failure.into()),
                _ => {}
            }
        }
        Ok(())
    }
}

impl CloudBackend for Ec2 {
    fn preview(&self, machine: &Machine, boot: &Boot) -> Result<Request, String> {
        let (settings, spot) = (Settings::of(&self.cloud, &machine.shape)?, machine.shape.spot);
        let body = settings.members(&self.site, &machine.name, spot, &Disks::unknown(), &boot.user_data)?;
        Ok(Request { method: "POST", url: format!("{}?Action=RunInstances", self.api.url("ec2")?), body })
    }
}
