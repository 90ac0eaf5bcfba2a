//! `volumes`, each written `HOST[:CONTAINER][:ro]`.

use std::collections::BTreeSet;

use super::{JobFileError, field::Field, keys::node_path};
use crate::{Volume, template, wording::quoted};

pub fn read(field: &Field, has_image: bool) -> Result<Vec<Volume>, JobFileError> {
    let (mut volumes, mut taken) = (Vec::new(), BTreeSet::new());
    for item in field.items() {
        for (text, place) in as_text(item)? {
            let volume = parse(&text, has_image).map_err(|cause| place.error(cause))?;
            if !taken.insert(volume.container.clone()) {
                return Err(
                    place.error(format_args!("two volumes are seen at {}; keep one", quoted(&volume.container)))
                );
            }
            volumes.push(volume);
        }
    }
    Ok(volumes)
}

pub fn write(Volume { host, container, read_only }: &Volume) -> String {
    let parts = [Some(host.as_str()), (container != host).then_some(container.as_str()), read_only.then_some("ro")];
    parts.into_iter().flatten().collect::<Vec<_>>().join(":")
}

/// A map's `HOST: CONTAINER` says the same as `HOST:CONTAINER`.
fn as_text(item: Field) -> Result<Vec<(String, Field)>, JobFileError> {
    let Some(members) = item.members() else { return Ok(vec![(item.filled_text()?.to_owned(), item)]) };
    let joined = |(host, value): (String, Field)| {
        Ok((if value.node.is_null() { host } else { format!("{host}:{}", value.text()?) }, value))
    };
    members.into_iter().map(joined).collect()
}

fn parse(text: &str, has_image: bool) -> Result<Volume, String> {
    if template::placeholders(text).next().is_some() {
        return Err(format!(
            "{} has {{{{...}}}}, but all tasks have the same volumes; name the folder above",
            quoted(text)
        ));
    }
    let (host, container, mode) = match text.split(':').collect::<Vec<_>>()[..] {
        [host] => (host, host, "rw"),
        [host, mode @ ("ro" | "rw")] => (host, host, mode),
        [host, container] => (host, container, "rw"),
        [host, container, mode @ ("ro" | "rw")] => (host, container, mode),
        _ => return Err(format!("{} is not HOST[:CONTAINER][:ro]", quoted(text))),
    };
    let volume = Volume { host: node_path(host)?, container: node_path(container)?, read_only: mode == "ro" };
    if has_image && volume.container == "/" {
        return Err(format!("{} would hide the whole image; give it another path, like /:/host", quoted(text)));
    }
    if !has_image && volume.container != volume.host {
        let host = quoted(&volume.host);
        return Err(format!("only a container can see {host} at another path; give an image, or write {host} alone"));
    }
    Ok(volume)
}
