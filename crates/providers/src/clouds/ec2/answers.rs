//! What Muster reads of EC2's answers.

use muster_model::scaling::{MachineState, Sighting};
use serde::Deserialize;

use super::{api::Set, instance::Disks};
use crate::clouds::settings::MACHINE_TAG;

/// The set must be there, so that some other page is not taken for an empty listing.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Page {
    pub reservation_set: Set<Reservation>,
    pub next_token: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reservation {
    pub instances_set: Set<Instance>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Instance {
    pub instance_id: String,
    #[serde(default)]
    instance_state: State,
    #[serde(default)]
    state_reason: State,
    #[serde(default)]
    tag_set: Set<Tag>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct State {
    name: String,
    message: String,
}

#[derive(Deserialize)]
struct Tag {
    key: String,
    #[serde(default)]
    value: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Images {
    #[serde(default)]
    pub images_set: Set<Image>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Image {
    root_device_name: String,
    #[serde(default)]
    block_device_mapping: Set<Mapping>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Mapping {
    device_name: String,
    ebs: Option<serde::de::IgnoredAny>,
}

impl Instance {
    pub fn tag(&self, key: &str) -> Option<&str> {
        self.tag_set.item.iter().find(|tag| tag.key == key).map(|tag| tag.value.as_str())
    }

    pub fn state(&self) -> MachineState {
        match self.instance_state.name.as_str() {
            "pending" => MachineState::Starting,
            "running" => MachineState::Running,
            "stopped" => MachineState::Stopped,
            "terminated" => MachineState::Gone,
            // While it is stopping or shutting down, its tasks may still run.
            _ => MachineState::Unknown,
        }
    }

    pub fn sighting(&self) -> Option<Sighting> {
        let detail = Some(self.state_reason.message.clone()).filter(|reason| !reason.is_empty());
        Some(Sighting { name: self.tag(MACHINE_TAG)?.to_owned(), state: self.state(), detail })
    }
}

impl Image {
    pub fn disks(self) -> Disks {
        let volumes = self.block_device_mapping.item.into_iter().filter(|it| it.ebs.is_some());
        // A root device of /dev/sda1 may be mapped as /dev/sda.
        let others = volumes.map(|it| it.device_name).filter(|name| !self.root_device_name.starts_with(name)).collect();
        Disks { others, root: self.root_device_name }
    }
}
