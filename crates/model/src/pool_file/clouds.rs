//! The keys of the providers `kubernetes`, `ec2`, `gce` and `azure`.

use serde_json::Value;

use super::{Given, Result, above_zero, within_limit};
use crate::{
    Platform, Size,
    cloud::{Cloud, MACHINE_TYPE, METADATA_URL, Settings, ZONE},
    job_file::{field::Field, keys},
    scaling::Shape,
    wording::quoted,
};

pub const MACHINE_TYPES: &str = "machine_types";
pub const ZONES: &str = "zones";

#[derive(Clone, Copy)]
enum Kind {
    Text,
    Texts,
    Entries,
    Flag,
    Disk,
    Time,
    Url,
    /// A part of the platform's own request.
    Json,
}

struct Key {
    name: &'static str,
    kind: Kind,
    /// A shape may have its own.
    is_of_machines: bool,
    is_needed: bool,
}

const fn of_pool(name: &'static str, kind: Kind) -> Key {
    Key { name, kind, is_of_machines: false, is_needed: false }
}

const fn of_machines(name: &'static str, kind: Kind) -> Key {
    Key { is_of_machines: true, ..of_pool(name, kind) }
}

const fn needed(key: Key) -> Key {
    Key { is_needed: true, ..key }
}

const EVERY_PLATFORM: &[Key] = &[
    of_machines("disk", Kind::Disk),
    of_machines("identity", Kind::Text),
    of_machines("tags", Kind::Entries),
    of_machines("request", Kind::Json),
];

const KUBERNETES: &[Key] = &[
    of_pool("namespace", Kind::Text),
    of_pool("kubeconfig", Kind::Text),
    of_pool("context", Kind::Text),
    of_pool("pending_timeout", Kind::Time),
    needed(of_machines("image", Kind::Text)),
    of_machines(MACHINE_TYPES, Kind::Texts),
    of_machines(ZONES, Kind::Texts),
    of_machines("node_selector", Kind::Entries),
];

const EC2: &[Key] = &[
    needed(of_pool("region", Kind::Text)),
    of_pool("profile", Kind::Text),
    of_pool("endpoint", Kind::Url),
    of_pool(METADATA_URL, Kind::Url),
    needed(of_machines("image", Kind::Text)),
    needed(of_machines(MACHINE_TYPES, Kind::Texts)),
    of_machines(ZONES, Kind::Texts),
    of_machines("security_groups", Kind::Texts),
    of_machines("key_name", Kind::Text),
    of_machines("public_ip", Kind::Flag),
];

const GCE: &[Key] = &[
    needed(of_pool("project", Kind::Text)),
    of_pool("endpoint", Kind::Url),
    of_pool(METADATA_URL, Kind::Url),
    needed(of_machines("image", Kind::Text)),
    needed(of_machines(MACHINE_TYPES, Kind::Texts)),
    needed(of_machines(ZONES, Kind::Texts)),
    of_machines("network", Kind::Text),
    of_machines("subnet", Kind::Text),
    of_machines("public_ip", Kind::Flag),
];

const AZURE: &[Key] = &[
    needed(of_pool("subscription", Kind::Text)),
    needed(of_pool("resource_group", Kind::Text)),
    needed(of_pool("region", Kind::Text)),
    of_pool("endpoint", Kind::Url),
    of_pool(METADATA_URL, Kind::Url),
    needed(of_machines("image", Kind::Text)),
    needed(of_machines(MACHINE_TYPES, Kind::Texts)),
    of_machines(ZONES, Kind::Texts),
    needed(of_machines("subnet", Kind::Text)),
    needed(of_machines("ssh_key", Kind::Text)),
    of_machines("public_ip", Kind::Flag),
];

fn keys_of(platform: Platform) -> impl Iterator<Item = &'static Key> {
    let own = match platform {
        Platform::Kubernetes => KUBERNETES,
        Platform::Ec2 => EC2,
        Platform::Gce => GCE,
        Platform::Azure => AZURE,
    };
    own.iter().chain(EVERY_PLATFORM)
}

pub fn provider_keys(platform: Platform) -> Vec<&'static str> {
    keys_of(platform).map(|key| key.name).collect()
}

pub fn shape_keys(platform: Platform) -> Vec<&'static str> {
    keys_of(platform).filter(|key| key.is_of_machines).map(|key| key.name).collect()
}

pub fn settings(platform: Platform, given: &Given) -> Result<Settings> {
    let present = keys_of(platform).filter_map(|key| Some((key, given.get(key.name)?)));
    present.map(|(key, field)| Ok((key.name.to_owned(), value(key.kind, field)?))).collect()
}

fn value(kind: Kind, field: &Field) -> Result<Value> {
    Ok(match kind {
        Kind::Text => field.filled_text()?.trim().into(),
        Kind::Texts => super::distinct(field, |item| Ok(item.filled_text()?.trim().to_owned()))?.into(),
        Kind::Entries => {
            let entries = within_limit(field, field.pairs()?)?.into_iter();
            entries.map(|(name, value)| Ok((name, Value::from(value.text()?)))).collect::<Result<_>>()?
        }
        Kind::Flag => field.boolean()?.into(),
        Kind::Time => above_zero(field)?.to_string().into(),
        Kind::Disk => match field.parse::<Size>()? {
            size if size < Size::gib(1) => return Err(field.error("that is under 1 GiB; give a unit, like 100GiB")),
            size => size.exact().into(),
        },
        Kind::Url => url(field)?.into(),
        Kind::Json => {
            field.members().ok_or_else(|| field.error("write a map of the platform's own fields"))?;
            serde_json::from_str(&field.node.to_json_text()).map_err(|error| field.error(error))?
        }
    })
}

fn url(field: &Field) -> Result<String> {
    let url = keys::argument(field)?;
    match url.strip_prefix("https://").or(url.strip_prefix("http://")) {
        Some(rest) if rest.contains('@') => Err(field.error("a URL in a pool file cannot hold a password")),
        Some(rest) if !rest.is_empty() && !rest.contains(char::is_whitespace) => {
            Ok(url.trim_end_matches('/').to_owned())
        }
        _ => Err(field.error(format_args!("{} is not a URL that starts with https:// or http://", quoted(&url)))),
    }
}

/// One shape for each machine type in each zone, since a platform runs out of them one by one.
pub fn spread(cloud: &mut Cloud, provider: &Field, written: Vec<Shape>) -> Result<Vec<Shape>> {
    let (mut shapes, are_several) = (Vec::new(), written.len() > 1);
    for mut shape in written {
        let is_missing = |key: &&Key| {
            let value = shape.settings.get(key.name).or(cloud.settings.get(key.name));
            key.is_needed && value.is_none_or(|value| value.as_array().is_some_and(Vec::is_empty))
        };
        if let Some(key) = keys_of(cloud.platform).find(is_missing) {
            let elsewhere = if key.is_of_machines { ", here or in each shape" } else { "" };
            return Err(provider.error(format_args!("the type {} needs `{}`{elsewhere}", cloud.platform, key.name)));
        }
        let [types, zones] = [MACHINE_TYPES, ZONES].map(|key| {
            let listed = shape.settings.remove(key).or_else(|| cloud.settings.get(key).cloned());
            let values = listed.and_then(|list| list.as_array().cloned()).filter(|values| !values.is_empty());
            values.map_or(vec![None], |values| values.into_iter().map(Some).collect())
        });
        within_limit(provider, vec![(); shapes.len() + types.len() * zones.len()])?;
        for (machine_type, zone) in types.iter().flat_map(|one| zones.iter().map(move |other| (one, other))) {
            let mut one = Shape { family: Some(shape.name.clone()), ..shape.clone() };
            let mut words = Vec::from_iter(are_several.then_some(shape.name.as_str()));
            for (key, value) in [(MACHINE_TYPE, machine_type), (ZONE, zone)] {
                one.settings.extend(value.clone().map(|value| (key.to_owned(), value)));
                words.extend(value.as_ref().and_then(Value::as_str));
            }
            if !words.is_empty() {
                one.name = words.join("/");
            }
            shapes.push(one);
        }
    }
    cloud.settings.retain(|key, _| key != MACHINE_TYPES && key != ZONES);
    Ok(shapes)
}

/// The shapes as they were before [`spread`].
pub fn gather<'a>(shapes: impl Iterator<Item = &'a Shape>) -> Vec<Shape> {
    let mut written = Vec::<Shape>::new();
    for shape in shapes {
        if written.last().is_none_or(|last| last.name != shape.family()) {
            written.push(Shape { name: shape.family().to_owned(), family: None, ..shape.clone() });
        }
        let Some(Shape { settings, .. }) = written.last_mut() else { continue };
        for (one, many) in [(MACHINE_TYPE, MACHINE_TYPES), (ZONE, ZONES)] {
            settings.remove(one);
            if let Some(value) = shape.settings.get(one)
                && let Value::Array(list) = settings.entry(many).or_insert(Value::Array(Vec::new()))
                && !list.contains(value)
            {
                list.push(value.clone());
            }
        }
    }
    written
}
