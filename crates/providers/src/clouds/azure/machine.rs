//! The body that creates a virtual machine with its disk, card and address, from a pool's settings.

use base64::{Engine, engine::general_purpose::STANDARD};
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

const USER: &str = "azureuser";
const MOST_CUSTOM_DATA: usize = 65_535;

const LISTS: &[List] = &[
    List {
        pointer: "/properties/networkProfile/networkInterfaceConfigurations/0/properties/ipConfigurations",
        amends_own: |position, _| position == 0,
    },
    List {
        pointer: "/properties/networkProfile/networkInterfaceConfigurations",
        amends_own: |position, _| position == 0,
    },
];
const FIXED: &[&str] = &[
    "/name",
    "/tags/muster-cluster",
    "/tags/muster-machine",
    "/properties/osProfile/customData",
    "/properties/storageProfile/osDisk/deleteOption",
    "/properties/networkProfile/networkInterfaceConfigurations/0/properties/deleteOption",
];

#[derive(Deserialize)]
pub struct Settings {
    pub region: String,
    pub zone: Option<String>,
    pub machine_type: String,
    image: String,
    disk: Option<Disk>,
    subnet: String,
    ssh_key: String,
    public_ip: Option<bool>,
    identity: Option<String>,
    #[serde(default)]
    tags: Tags,
    #[serde(default)]
    request: Value,
    #[serde(skip)]
    group: String,
}

/// For what becomes a part of a URL.
pub fn plain<'a>(key: &str, name: &'a str) -> Result<&'a str, String> {
    if !name.is_empty() && !name.ends_with('.') && name.chars().all(|c| c.is_alphanumeric() || "-_.()".contains(c)) {
        return Ok(name);
    }
    Err(format!("`{key}`: {name:?} is not a name of Azure, which has letters, digits, `-`, `_` and `.`"))
}

fn resource_id<'a>(key: &str, id: &'a str) -> Result<&'a str, String> {
    id.split('/').skip(1).try_for_each(|part| plain(key, part).map(drop)).map(|()| id)
}

pub fn subscription_of(cloud: &Cloud) -> Result<String, String> {
    Ok(format!("/subscriptions/{}", plain("subscription", cloud.text("subscription").unwrap_or_default())?))
}

pub fn group_of(cloud: &Cloud) -> Result<String, String> {
    let group = plain("resource_group", cloud.text("resource_group").unwrap_or_default())?;
    Ok(format!("{}/resourceGroups/{group}", subscription_of(cloud)?))
}

impl Settings {
    pub fn of(cloud: &Cloud, shape: &Shape) -> Result<Self, String> {
        let settings: Self = cloud.settings_for(shape).map_err(|error| format!("shape {:?}: {error}", shape.name))?;
        plain("region", &settings.region)?;
        Ok(Self { group: group_of(cloud)?, ..settings })
    }

    pub fn image(&self) -> Result<Value, String> {
        if self.image.starts_with('/') {
            let key = match self.image.to_lowercase().split('/').nth(1) {
                Some("communitygalleries") => "communityGalleryImageId",
                Some("sharedgalleries") => "sharedGalleryImageId",
                _ => "id",
            };
            return Ok(json!({key: resource_id("image", &self.image)?}));
        }
        match self.image.split(':').map(|part| plain("image", part)).collect::<Result<Vec<_>, _>>()?[..] {
            [publisher, offer, sku, version] => {
                Ok(json!({"publisher": publisher, "offer": offer, "sku": sku, "version": version}))
            }
            _ => Err(format!("`image`: {:?} is neither PUBLISHER:OFFER:SKU:VERSION nor a resource id", self.image)),
        }
    }

    pub fn subnet(&self) -> Result<String, String> {
        match self.subnet.split_once('/') {
            Some(("", _)) => resource_id("subnet", &self.subnet).map(str::to_owned),
            Some((network, subnet)) => {
                let (network, subnet) = (plain("subnet", network)?, plain("subnet", subnet)?);
                Ok(format!("{}/providers/Microsoft.Network/virtualNetworks/{network}/subnets/{subnet}", self.group))
            }
            None => Err(format!("`subnet`: {:?} is neither NETWORK/SUBNET nor a resource id", self.subnet)),
        }
    }

    pub fn body(&self, site: &Site, name: &str, is_spot: bool, script: &str) -> Result<Value, String> {
        let tags = self.tags(site, name)?;
        let mut body = json!({
            "location": self.region,
            "tags": tags,
            "properties": {
                "hardwareProfile": {"vmSize": self.machine_type},
                "storageProfile": {"imageReference": self.image()?, "osDisk": self.disk()},
                "osProfile": self.system(name, script)?,
                "networkProfile": {
                    "networkApiVersion": "2022-11-01",
                    "networkInterfaceConfigurations": [self.card(name, &tags)?],
                },
            },
        });
        if let Some(zone) = &self.zone {
            body["zones"] = json!([zone]);
        }
        if let Some(identity) = &self.identity {
            body["identity"] = self.identity(identity)?;
        }
        if is_spot {
            let properties = &mut body["properties"];
            (properties["priority"], properties["evictionPolicy"]) = ("Spot".into(), "Delete".into());
            // Never evicted for its price.
            properties["billingProfile"] = json!({"maxPrice": -1});
        }
        lay_over(&mut body, &self.request, LISTS, FIXED)?;
        delete_additions_too(&mut body);
        Ok(body)
    }

    fn tags(&self, site: &Site, name: &str) -> Result<Tags, String> {
        let tags = with_own_tags(&self.tags, site, &site.pool, name)?;
        match self.tags.keys().find(|key| key.contains(['<', '>', '%', '&', '\\', '?', '/'])) {
            Some(key) => Err(format!("`tags`: Azure takes none of < > % & \\ ? / in a name, as in {key:?}")),
            None => Ok(tags),
        }
    }

    fn disk(&self) -> Value {
        let mut disk = json!({"createOption": "FromImage", "deleteOption": "Delete"});
        if let Some(size) = self.disk {
            disk["diskSizeGB"] = size.gib().into();
        }
        disk
    }

    fn system(&self, name: &str, script: &str) -> Result<Value, String> {
        // It is not quoted, as it may be a private key.
        if !self.ssh_key.starts_with("ssh-") {
            return Err("`ssh_key` must be the text of a public key, which starts with ssh-ed25519 or ssh-rsa".into());
        }
        // A bare script would run at the first boot alone.
        let file = json!({"path": "/var/lib/cloud/scripts/per-boot/muster", "permissions": "0700", "content": script});
        let data = format!("#cloud-config\n{}\n", json!({"write_files": [file]}));
        if data.len() > MOST_CUSTOM_DATA {
            return Err(format!("the start-up script has {} bytes, and Azure takes {MOST_CUSTOM_DATA}", data.len()));
        }
        let user = self.request["properties"]["osProfile"]["adminUsername"].as_str().unwrap_or(USER);
        let key = json!({"path": format!("/home/{user}/.ssh/authorized_keys"), "keyData": self.ssh_key});
        Ok(json!({
            "computerName": name,
            "adminUsername": user,
            "customData": STANDARD.encode(data),
            "linuxConfiguration": {"disablePasswordAuthentication": true, "ssh": {"publicKeys": [key]}},
        }))
    }

    fn card(&self, name: &str, tags: &Tags) -> Result<Value, String> {
        let mut addresses = json!({"primary": true, "subnet": {"id": self.subnet()?}});
        if self.public_ip != Some(false) {
            addresses["publicIPAddressConfiguration"] = json!({
                "name": format!("{name}-ip"),
                "tags": tags,
                "sku": {"name": "Standard"},
                "properties": {"deleteOption": "Delete", "publicIPAllocationMethod": "Static"},
            });
        }
        let addresses = [json!({"name": "primary", "properties": addresses})];
        let properties = json!({"primary": true, "deleteOption": "Delete", "ipConfigurations": addresses});
        Ok(json!({"name": format!("{name}-nic"), "tags": tags, "properties": properties}))
    }

    fn identity(&self, given: &str) -> Result<Value, String> {
        let id = match given {
            "system" => return Ok(json!({"type": "SystemAssigned"})),
            id if id.starts_with('/') => resource_id("identity", id)?.to_owned(),
            name => {
                let collection = "providers/Microsoft.ManagedIdentity/userAssignedIdentities";
                format!("{}/{collection}/{}", self.group, plain("identity", name)?)
            }
        };
        Ok(json!({"type": "UserAssigned", "userAssignedIdentities": {id: {}}}))
    }
}

/// By Azure's default, a disk or a card that `request` adds would outlive the machine.
fn delete_additions_too(body: &mut Value) {
    let mark = |part: Option<&mut Value>| {
        if let Some(Value::Object(fields)) = part {
            fields.entry("deleteOption").or_insert_with(|| "Delete".into());
        }
    };
    for disk in entries(body, "/properties/storageProfile/dataDisks").filter(|disk| disk["createOption"] != "Attach") {
        mark(Some(disk));
    }
    for card in entries(body, "/properties/networkProfile/networkInterfaceConfigurations") {
        mark(card.get_mut("properties"));
        for addresses in entries(card, "/properties/ipConfigurations") {
            mark(addresses.pointer_mut("/properties/publicIPAddressConfiguration/properties"));
        }
    }
}

fn entries<'a>(value: &'a mut Value, pointer: &str) -> std::slice::IterMut<'a, Value> {
    value.pointer_mut(pointer).and_then(Value::as_array_mut).map(|list| list.iter_mut()).unwrap_or_default()
}
