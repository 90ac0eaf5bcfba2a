//! The body of `instances.insert`, from a pool's settings.

use muster_model::{cloud::Cloud, scaling::Shape};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    Site,
    clouds::{
        passthrough::{List, lay_over},
        settings::{Disk, Tags, with_own_tags},
    },
};

const LONGEST_NAME: usize = 63;
/// Without it, the shutdown of a spot machine starts with its notice.
const NOTICE_SECONDS: &str = "120";

const LISTS: &[List] = &[
    List { pointer: "/metadata/items", amends_own: |_, item| item["key"] == "startup-script" },
    List { pointer: "/disks", amends_own: |_, disk| disk["boot"] == true },
    List { pointer: "/networkInterfaces", amends_own: |position, _| position == 0 },
];
const FIXED: &[&str] = &[
    "/name",
    "/zone",
    "/labels/muster-cluster",
    "/labels/muster-machine",
    "/metadata/items/0",
    "/disks/0/autoDelete",
    "/deletionProtection",
];

#[derive(Deserialize)]
pub struct Settings {
    project: String,
    pub zone: String,
    pub machine_type: String,
    image: String,
    disk: Option<Disk>,
    network: Option<String>,
    subnet: Option<String>,
    public_ip: Option<bool>,
    identity: Option<String>,
    #[serde(default)]
    tags: Tags,
    #[serde(default)]
    request: Value,
}

/// For what becomes a part of a URL.
pub fn plain<'a>(key: &str, name: &'a str) -> Result<&'a str, String> {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "-.:".contains(c);
    if name.starts_with(|c: char| c.is_ascii_alphanumeric()) && name.chars().all(is_plain) {
        return Ok(name);
    }
    Err(format!("`{key}`: {name:?} is not a name of Compute Engine, which has lower-case letters, digits and `-`"))
}

/// From `projects/` on, if it is a path or a URL of the API.
fn full_path<'a>(key: &str, given: &'a str) -> Result<Option<&'a str>, String> {
    let path = given.strip_prefix("https://").and_then(|url| url.split_once("/compute/v1/")).map_or(given, |it| it.1);
    path.split('/').try_for_each(|part| plain(key, part).map(drop))?;
    Ok(Some(path).filter(|path| path.starts_with("projects/")))
}

fn is_label_char(c: char) -> bool {
    (c.is_alphanumeric() && !c.is_uppercase()) || "_-".contains(c)
}

impl Settings {
    pub fn of(cloud: &Cloud, shape: &Shape) -> Result<Self, String> {
        let settings: Self = cloud.settings_for(shape).map_err(|error| format!("shape {:?}: {error}", shape.name))?;
        plain("project", &settings.project)?;
        plain("zones", &settings.zone)?;
        plain("machine_types", &settings.machine_type)?;
        Ok(settings)
    }

    pub fn image(&self) -> Result<String, String> {
        if let Some(path) = full_path("image", &self.image)? {
            return Ok(path.to_owned());
        }
        match self.image.split('/').collect::<Vec<_>>()[..] {
            [_] | ["family", _] => Ok(format!("projects/{}/global/images/{}", self.project, self.image)),
            ["global", "images", ..] => Ok(format!("projects/{}/{}", self.project, self.image)),
            [project, family] => Ok(format!("projects/{project}/global/images/family/{family}")),
            _ => {
                Err(format!("`image`: write {:?} as PROJECT/FAMILY or projects/PROJECT/global/images/NAME", self.image))
            }
        }
    }

    /// A subnet names its network, so the default one is only for a machine that has neither.
    pub fn network(&self) -> Result<Option<String>, String> {
        let given = self.network.as_deref().or(self.subnet.is_none().then_some("default"));
        given.map(|network| self.path("network", network, "global/networks")).transpose()
    }

    pub fn subnet(&self) -> Result<Option<String>, String> {
        let region = self.zone.rsplit_once('-').map_or(&*self.zone, |(region, _)| region);
        let collection = format!("regions/{region}/subnetworks");
        self.subnet.as_deref().map(|subnet| self.path("subnet", subnet, &collection)).transpose()
    }

    fn path(&self, key: &str, given: &str, collection: &str) -> Result<String, String> {
        Ok(match full_path(key, given)? {
            Some(path) => path.to_owned(),
            None if given.contains('/') => format!("projects/{}/{given}", self.project),
            None => format!("projects/{}/{collection}/{given}", self.project),
        })
    }

    pub fn body(&self, site: &Site, name: &str, is_spot: bool, script: &str) -> Result<Value, String> {
        let labels = self.labels(site, name)?;
        let mut body = json!({
            "name": name,
            "machineType": format!("zones/{}/machineTypes/{}", self.zone, self.machine_type),
            "labels": labels,
            "deletionProtection": false,
            "disks": [self.boot_disk()?],
            "networkInterfaces": [self.card()?],
            "scheduling": self.scheduling(is_spot),
            // It runs at every boot, which brings the agent back.
            "metadata": {"items": [{"key": "startup-script", "value": script}]},
        });
        if let Some(email) = &self.identity {
            let scopes = ["https://www.googleapis.com/auth/cloud-platform"];
            body["serviceAccounts"] = json!([{"email": email, "scopes": scopes}]);
        }
        lay_over(&mut body, &self.request, LISTS, FIXED)?;
        let gpus = body.get_mut("guestAccelerators").and_then(Value::as_array_mut).into_iter().flatten();
        for kind in gpus.filter_map(|gpu| gpu.get_mut("acceleratorType")) {
            self.put_in_zone("acceleratorTypes", kind);
        }
        let disks = body["disks"].as_array_mut().into_iter().flatten();
        for kind in disks.filter_map(|disk| disk.pointer_mut("/initializeParams/diskType")) {
            self.put_in_zone("diskTypes", kind);
        }
        // Every disk that is made for the machine goes with it, and can be found if the machine never comes to be.
        let disks = body["disks"].as_array_mut().into_iter().flatten();
        for disk in disks.filter(|disk| disk["initializeParams"].is_object() && disk["autoDelete"] != false) {
            disk["autoDelete"] = true.into();
            if disk["type"] != "SCRATCH" {
                muster_model::cloud::overlay(&mut disk["initializeParams"], &json!({"labels": labels}));
            }
        }
        Ok(body)
    }

    /// The API wants such a type with its zone, and one `request` serves all of a pool's zones.
    fn put_in_zone(&self, collection: &str, kind: &mut Value) {
        if let Some(name) = kind.as_str().filter(|name| !name.contains('/')) {
            *kind = format!("zones/{}/{collection}/{name}", self.zone).into();
        }
    }

    fn labels(&self, site: &Site, name: &str) -> Result<Tags, String> {
        let pool: String =
            site.pool.to_lowercase().replace(|c| !is_label_char(c), "-").chars().take(LONGEST_NAME).collect();
        let labels = with_own_tags(&self.tags, site, &pool, name)?;
        let fits = |word: &str| word.chars().count() <= LONGEST_NAME && word.chars().all(is_label_char);
        for (key, value) in &self.tags {
            if !(key.starts_with(char::is_alphabetic) && fits(key) && fits(value)) {
                return Err(format!(
                    "`tags`: {key:?}: {value:?} is no label of Compute Engine; use up to {LONGEST_NAME} lower-case \
                     letters, digits, `_` and `-`, and start the name with a letter"
                ));
            }
        }
        Ok(labels)
    }

    fn boot_disk(&self) -> Result<Value, String> {
        let mut made_from = json!({"sourceImage": self.image()?});
        if let Some(size) = self.disk {
            made_from["diskSizeGb"] = size.gib().to_string().into();
        }
        Ok(json!({"boot": true, "autoDelete": true, "initializeParams": made_from}))
    }

    fn card(&self) -> Result<Value, String> {
        let paths = [("network", self.network()?), ("subnetwork", self.subnet()?)];
        let mut card: Value = paths.into_iter().filter_map(|(key, path)| Some((key, path?))).collect();
        if self.public_ip != Some(false) {
            card["accessConfigs"] = json!([{"type": "ONE_TO_ONE_NAT", "name": "External NAT"}]);
        }
        Ok(card)
    }

    fn scheduling(&self, is_spot: bool) -> Value {
        if is_spot {
            return json!({
                "provisioningModel": "SPOT",
                "instanceTerminationAction": "DELETE",
                "onHostMaintenance": "TERMINATE",
                "automaticRestart": false,
                "preemptionNoticeDuration": {"seconds": NOTICE_SECONDS},
            });
        }
        json!({"onHostMaintenance": if self.can_migrate() { "MIGRATE" } else { "TERMINATE" }})
    }

    /// Not with GPUs (the A and G series, apart from the old g1-small), TPUs, the H series or bare metal.
    fn can_migrate(&self) -> bool {
        let is_bound = self.machine_type.starts_with(['a', 'g', 'h']) || self.machine_type.starts_with("ct");
        let has_gpus_added = self.request["guestAccelerators"].as_array().is_some_and(|gpus| !gpus.is_empty());
        self.machine_type == "g1-small" || !(is_bound || has_gpus_added || self.machine_type.ends_with("-metal"))
    }
}
