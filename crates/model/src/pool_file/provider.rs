//! `provider`.

use super::{Neighbours, Result, above_zero, clouds, hosts, nested, within_limit};
use crate::{
    Platform, Span,
    cloud::Cloud,
    job_file::{field::Field, keys, volumes},
    scaling::{ProviderKind, ProviderSpec},
    wording::{most_like, quoted},
};

pub const TYPES: &[&str] = &["local", "command", "ssh", "docker", "kubernetes", "ec2", "gce", "azure"];
const TIMEOUT: Span = Span::minutes(1);
const POLL: Span = Span::seconds(10);
/// For a provider that is asked on the server's own machine.
const NEARBY_POLL: Span = Span::seconds(1);
const SSH_FOLDER: &str = ".muster";

/// `None` if there is no such type.
pub fn keys_of(word: &str) -> Option<Vec<&'static str>> {
    let own = match word {
        "local" => vec![],
        "command" => vec!["program"],
        "ssh" => vec!["hosts", "options", "folder"],
        "docker" => vec!["image", "network", "volumes"],
        _ => clouds::provider_keys(word.parse().ok()?),
    };
    Some([&own[..], &["type", "poll", "timeout"]].concat())
}

/// With the hosts, if it is `ssh`.
pub fn read(field: &Field, neighbours: Neighbours) -> Result<(ProviderSpec, Vec<String>)> {
    let members = field.members().ok_or_else(|| field.error("write a map, like {type: local}"))?;
    let (_, word) = members
        .iter()
        .find(|(key, _)| key == "type")
        .ok_or_else(|| field.error(format_args!("it has no `type`; add one of {}", TYPES.join(", "))))?;
    let platform = word.text()?.parse::<Platform>().ok();
    let Some(known) = keys_of(word.text()?) else {
        let (other, nearest) = (quoted(word.text()?), most_like(word.text()?, TYPES));
        return Err(word.error(format_args!("unknown type {other}; the nearest valid type is `{nearest}`")));
    };
    let (word, given) = (word.text()?, nested(field, &known)?);
    let poll = if matches!(word, "local" | "docker") { NEARBY_POLL } else { POLL };
    let needed = |key| given.get(key).ok_or_else(|| field.error(format_args!("the type {word} needs `{key}`")));
    let text = |key| given.get(key).map(|value| value.filled_text().map(str::to_owned)).transpose();
    let span = |key, default| given.get(key).map_or(Ok(default), above_zero);

    let mut every_host = Vec::new();
    let kind = match word {
        "command" => ProviderKind::Command { program: program(needed("program")?)? },
        "ssh" => {
            let written;
            (written, every_host) = hosts::read(needed("hosts")?, neighbours)?;
            ProviderKind::Ssh {
                hosts: written,
                options: given.get("options").map_or(Ok(Vec::new()), arguments)?,
                folder: text("folder")?.unwrap_or_else(|| SSH_FOLDER.to_owned()),
            }
        }
        "docker" => ProviderKind::Docker {
            image: keys::image(needed("image")?)?,
            network: text("network")?,
            volumes: given.get("volumes").map_or(Ok(Vec::new()), |value| volumes::read(value, true))?,
        },
        _ => match platform {
            Some(platform) => ProviderKind::Cloud(Cloud { platform, settings: clouds::settings(platform, &given)? }),
            None => ProviderKind::Local,
        },
    };
    Ok((ProviderSpec { kind, poll: span("poll", poll)?, timeout: span("timeout", TIMEOUT)? }, every_host))
}

fn program(field: &Field) -> Result<String> {
    field.filled_text()?;
    keys::argument(field)
}

fn arguments(field: &Field) -> Result<Vec<String>> {
    within_limit(field, field.items())?.iter().map(keys::argument).collect()
}
