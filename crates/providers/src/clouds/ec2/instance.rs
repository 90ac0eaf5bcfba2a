//! From a shape to the members of RunInstances.

use base64::{Engine, engine::general_purpose::STANDARD};
use muster_model::{cloud::Cloud, scaling::Shape};
use serde::Deserialize;
use serde_json::{Value, json};

use super::query;
use crate::{
    Site,
    clouds::{
        passthrough::{List, lay_over},
        settings::{CLUSTER_TAG, Disk, MACHINE_TAG, Tags},
    },
};

pub const PARAMETER: &str = "resolve:ssm:";
const MOST_USER_DATA: usize = 16 << 10;
/// cloud-init runs user data at the first boot only, and what is in this folder at every later one.
const AT_EVERY_BOOT: &str = r#"#!/bin/sh
case $0 in */cloud/instance*/scripts/*)
    again=${0%/cloud/instance*}/cloud/scripts/per-boot
    mkdir -p "$again" && (umask 077 && cp "$0" "$again/muster") && chmod 700 "$again/muster" ;;
esac
"#;
const LISTS: &[List] = &[
    List { pointer: "/BlockDeviceMappings", amends_own: |_, disk| disk["DeviceName"].is_null() },
    List {
        pointer: "/NetworkInterfaces",
        amends_own: |_, card| {
            ["DeviceIndex", "NetworkCardIndex"].iter().all(|key| card[key].is_null() || card[key] == 0)
        },
    },
];
const FIXED: &[&str] = &[
    "/ClientToken",
    "/MinCount",
    "/MaxCount",
    "/ImageId",
    "/UserData",
    "/TagSpecifications",
    "/DisableApiTermination",
    "/InstanceMarketOptions/MarketType",
    "/InstanceMarketOptions/SpotOptions/SpotInstanceType",
];

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Settings {
    pub image: String,
    machine_type: String,
    zone: Option<String>,
    disk: Option<Disk>,
    identity: Option<String>,
    key_name: Option<String>,
    public_ip: Option<bool>,
    security_groups: Vec<String>,
    tags: Tags,
    request: Value,
}

/// The device names of an image's volumes.
pub struct Disks {
    pub root: String,
    pub others: Vec<String>,
}

impl Disks {
    /// Stands in where the image is not looked up.
    pub fn unknown() -> Self {
        Self { root: "(the image's root device)".to_owned(), others: Vec::new() }
    }
}

impl Settings {
    pub fn of(cloud: &Cloud, shape: &Shape) -> Result<Self, String> {
        let settings: Self = cloud.settings_for(shape).map_err(|error| error.to_string())?;
        let image = &settings.image;
        if !image.starts_with("ami-") && !image.starts_with(PARAMETER) {
            return Err(format!("`image`: {image:?} is neither an id like ami-0abc nor {PARAMETER}PARAMETER"));
        }
        if let Some(group) = settings.security_groups.iter().find(|group| !group.starts_with("sg-")) {
            return Err(format!("`security_groups`: {group:?} is not an id like sg-0abc"));
        }
        match settings.tags.keys().find(|key| [CLUSTER_TAG, MACHINE_TAG].contains(&key.as_str())) {
            Some(key) => Err(format!("`tags`: Muster finds its machines by {key}; leave it out")),
            None => Ok(settings),
        }
    }

    pub fn members(&self, site: &Site, name: &str, spot: bool, disks: &Disks, script: &str) -> Result<Value, String> {
        let user_data = format!("{AT_EVERY_BOOT}{script}");
        if user_data.len() > MOST_USER_DATA {
            return Err(format!("the start-up script has {} bytes, and EC2 takes {MOST_USER_DATA}", user_data.len()));
        }
        let mut tags = self.tags.clone();
        tags.entry("Name".to_owned()).or_insert(name.to_owned());
        tags.extend([(CLUSTER_TAG.to_owned(), site.tag.to_string()), (MACHINE_TAG.to_owned(), name.to_owned())]);
        let tags: Vec<_> = tags.iter().map(|(key, value)| json!({"Key": key, "Value": value})).collect();
        let tagged = ["instance", "volume", "network-interface"].map(|it| json!({"ResourceType": it, "Tags": tags}));
        let subnet = self.zone.as_ref().filter(|zone| zone.starts_with("subnet-"));
        let profile = |it: &String| if it.starts_with("arn:") { json!({"Arn": it}) } else { json!({"Name": it}) };
        let once = json!({"SpotInstanceType": "one-time", "InstanceInterruptionBehavior": "terminate"});
        let mut request = self.request.clone();
        let mut members = json!({
            "ClientToken": name,
            "MinCount": 1,
            "MaxCount": 1,
            "ImageId": self.image,
            "InstanceType": self.machine_type,
            "Placement": self.zone.as_ref().filter(|_| subnet.is_none()).map(|zone| json!({"AvailabilityZone": zone})),
            "InstanceMarketOptions": spot.then(|| json!({"MarketType": "spot", "SpotOptions": once})),
            "InstanceInitiatedShutdownBehavior": (!spot).then_some("terminate"),
            "BlockDeviceMappings": self.volumes(disks, &mut request),
            "NetworkInterfaces": [{
                "DeviceIndex": 0,
                "DeleteOnTermination": true,
                "SubnetId": subnet,
                "Groups": (!self.security_groups.is_empty()).then_some(&self.security_groups),
                "AssociatePublicIpAddress": self.public_ip,
            }],
            "IamInstanceProfile": self.identity.as_ref().map(profile),
            "KeyName": self.key_name,
            // With one hop, a task in a container could not use the machine's role.
            "MetadataOptions": {"HttpEndpoint": "enabled", "HttpTokens": "required", "HttpPutResponseHopLimit": 2},
            "TagSpecifications": tagged,
            "UserData": STANDARD.encode(user_data),
        });
        drop_nulls(&mut members);
        lay_over(&mut members, &request, LISTS, FIXED)?;
        query::pairs("RunInstances", &members).map(|_| members)
    }

    /// An image may ask for its volumes to be kept. An entry of the request for the root device amends Muster's.
    fn volumes(&self, disks: &Disks, request: &mut Value) -> Vec<Value> {
        let mut others: Vec<_> = disks.others.iter().collect();
        let given = request.get_mut("BlockDeviceMappings").and_then(Value::as_array_mut).into_iter().flatten();
        for entry in given.filter_map(Value::as_object_mut) {
            entry.retain(|key, value| key != "DeviceName" || *value != disks.root);
            others.retain(|device| entry.get("DeviceName").is_none_or(|named| named != *device));
        }
        let volume = |device: &String, gib: Option<u64>| json!({"DeviceName": device, "Ebs": {"DeleteOnTermination": true, "VolumeSize": gib}});
        let root = volume(&disks.root, self.disk.map(Disk::gib));
        [root].into_iter().chain(others.into_iter().map(|device| volume(device, None))).collect()
    }
}

fn drop_nulls(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        Value::Object(members) => {
            members.retain(|_, member| !member.is_null());
            members.values_mut().for_each(drop_nulls);
        }
        _ => {}
    }
}
