//! EC2's query protocol: from a request in the API's own member names to the pairs of a form.

use std::collections::BTreeMap;

use serde_json::Value;

/// The lists that have another name on the wire.
const LISTS: &[(&str, &str)] = &[
    ("BlockDeviceMappings", "BlockDeviceMapping"),
    ("ElasticInferenceAccelerators", "ElasticInferenceAccelerator"),
    ("Filters", "Filter"),
    ("Groups", "SecurityGroupId"),
    ("ImageIds", "ImageId"),
    ("InstanceIds", "InstanceId"),
    ("Ipv4Prefixes", "Ipv4Prefix"),
    ("Ipv6Addresses", "Ipv6Address"),
    ("Ipv6Prefixes", "Ipv6Prefix"),
    ("LicenseSpecifications", "LicenseSpecification"),
    ("MetricCategoryIds", "MetricCategoryId"),
    ("NetworkInterfaces", "NetworkInterface"),
    ("PrivateIpAddresses", "PrivateIpAddress"),
    ("SecondaryInterfaces", "SecondaryInterface"),
    ("SecurityGroupIds", "SecurityGroupId"),
    ("SecurityGroups", "SecurityGroup"),
    ("StandbyAvailabilityZones", "StandbyAvailabilityZone"),
    ("TagSpecifications", "TagSpecification"),
    ("Tags", "Tag"),
    ("Values", "Value"),
];
/// Inside a network interface, these keep their names.
const KEPT_IN_INTERFACES: &[&str] = &["Ipv6Addresses", "PrivateIpAddresses"];

pub type Pairs = BTreeMap<String, String>;

pub fn pairs(action: &str, members: &Value) -> Result<Pairs, String> {
    let mut pairs = Pairs::from([("Action".into(), action.into()), ("Version".into(), "2016-11-15".into())]);
    flatten("", members, &mut pairs).map(|()| pairs)
}

fn flatten(path: &str, value: &Value, pairs: &mut Pairs) -> Result<(), String> {
    let text = match value {
        Value::Null => return Ok(()),
        Value::Array(items) => {
            return (1..).zip(items).try_for_each(|(number, item)| flatten(&format!("{path}.{number}"), item, pairs));
        }
        Value::Object(members) => {
            return members.iter().try_for_each(|(name, value)| flatten(&member(path, name, value)?, value, pairs));
        }
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    match pairs.insert(path.to_owned(), text) {
        Some(_) => Err(format!("`request` cannot set {path}")),
        None => Ok(()),
    }
}

fn member(path: &str, name: &str, value: &Value) -> Result<String, String> {
    if !name.starts_with(|c: char| c.is_ascii_uppercase()) || !name.chars().all(|c| c.is_ascii_alphanumeric()) {
        return Err(format!("`request`: {name:?} is no member of RunInstances; write them like EbsOptimized"));
    }
    let is_kept = path.starts_with("NetworkInterface.") && KEPT_IN_INTERFACES.contains(&name);
    let name = match LISTS.iter().find(|(list, wire)| *list == name || *wire == name) {
        Some((list, wire)) if *list == name && !is_kept => wire,
        Some((list, wire)) if *wire == name && (value.is_array() || value.is_object()) => {
            return Err(format!("`request`: write {list} for {name}"));
        }
        _ => name,
    };
    Ok(if path.is_empty() { name.to_owned() } else { format!("{path}.{name}") })
}
