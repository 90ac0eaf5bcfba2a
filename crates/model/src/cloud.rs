//! The settings of a provider that rents machines from a platform.

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Map, Value};

use crate::{Platform, scaling::Shape};

/// Checked keys of a pool file, as JSON. Sizes and times keep their text.
pub type Settings = Map<String, Value>;

pub const MACHINE_TYPE: &str = "machine_type";
pub const ZONE: &str = "zone";
/// Where a machine asks for its own notice.
pub const METADATA_URL: &str = "metadata_url";
/// The keys that say where a pool's machines are. With another value, the provider would not find those that it has.
const WHEREABOUTS: &[&str] = &[
    "namespace",
    "context",
    "kubeconfig",
    "endpoint",
    "profile",
    "region",
    "project",
    "subscription",
    "resource_group",
];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cloud {
    pub platform: Platform,
    /// Without the machine types and zones, which are in the shapes.
    pub settings: Settings,
}

impl Cloud {
    pub fn text(&self, key: &str) -> Option<&str> {
        self.settings.get(key)?.as_str()
    }

    pub fn whereabouts(&self) -> Vec<Option<&str>> {
        WHEREABOUTS.iter().map(|key| self.text(key)).collect()
    }

    /// The provider's keys, with the shape's laid over them.
    pub fn settings_for<T: DeserializeOwned>(&self, shape: &Shape) -> serde_json::Result<T> {
        let mut settings = Value::Object(self.settings.clone());
        overlay(&mut settings, &Value::Object(shape.settings.clone()));
        serde_json::from_value(settings)
    }
}

/// Maps are merged key by key, `null` removes a key, and anything else replaces what was there.
pub fn overlay(base: &mut Value, top: &Value) {
    let (Some(own), Some(others)) = (base.as_object_mut(), top.as_object()) else { return *base = top.clone() };
    for (key, value) in others {
        match own.get_mut(key) {
            Some(_) if value.is_null() => drop(own.remove(key)),
            Some(present) => overlay(present, value),
            None => drop(own.insert(key.clone(), value.clone())),
        }
    }
}

/// A platform's own file of YAML or JSON. An error quotes nothing of it, since it may hold a secret.
pub fn read_document(bytes: &[u8]) -> Result<Value, String> {
    let node = crate::document::parse("file.yaml", bytes);
    let node = node.map_err(|error| format!("line {} is not valid YAML", error.line.unwrap_or(1)))?;
    node.map_or(Ok(Value::Null), |node| serde_json::from_str(&node.to_json_text())).map_err(|error| error.to_string())
}
