//! A pool file, read and checked. Its values are read as those of a job file are, and refused in the same words.

mod clouds;
mod host_file;
mod hosts;
mod json;
mod provider;
mod scaling;
pub(crate) mod schema;
mod steps;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, sync::Arc};

pub use self::json::to_json;
pub use crate::job_file::JobFileError as PoolFileError;
use crate::{
    FileId, PoolFile, PoolSpec, Setup, Span, image,
    job_file::{field::Field, keys},
    limits, names,
    wording::{place, quoted, unknown_key},
};

type Result<T> = std::result::Result<T, PoolFileError>;
/// The keys of a map that have a value.
type Given = BTreeMap<&'static str, Field>;
/// Gives the content of a file that a pool file names, or the reason why not.
pub type Neighbours<'a> = &'a dyn Fn(&str) -> std::result::Result<Vec<u8>, String>;

pub const KEYS: &[&str] = &["name", "labels", "user", "files", "prepare", "checks", "images", "mirrors"];
pub const SCALING_KEYS: &[&str] =
    &["provider", "node", "shapes", "price", "min", "max", "idle_timeout", "join_timeout", "agent"];

/// A pool whose local files may still have to be sent.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PoolDraft {
    pub spec: PoolSpec,
    /// From a path on the node to a local path, as it was written.
    pub unsent: BTreeMap<String, String>,
    /// The local path of `agent`, as it was written.
    pub unsent_agent: Option<String>,
    pub warnings: Vec<String>,
}

impl PoolDraft {
    /// Reads YAML or JSON. `file_name` is for the messages.
    pub fn parse(file_name: &str, bytes: &[u8]) -> Result<Self> {
        Self::parse_with(file_name, bytes, &|_| Err("only `muster pool apply` reads a file; list the hosts".to_owned()))
    }

    /// For a file that may name a file of hosts.
    pub fn parse_with(file_name: &str, bytes: &[u8], neighbours: Neighbours) -> Result<Self> {
        let (mut draft, mut setup, mut of_scaling) = (Self::default(), Setup::default(), Given::new());
        let fields = Field::all_in(file_name, bytes, "pool", "name: spot", known_key)?;
        Field::check_filled(&fields)?;
        for field in fields {
            match field.key {
                "name" => draft.spec.name = keys::pool(&field)?,
                "labels" => draft.spec.labels = keys::entries(&field)?,
                "user" => setup.user = Some(user(&field)?),
                "files" => (setup.files, draft.unsent) = files(&field)?,
                "prepare" => setup.prepare = steps::prepare(&field)?,
                "checks" => setup.checks = steps::checks(&field)?,
                "images" => setup.images = distinct(&field, keys::image)?,
                "mirrors" => setup.mirrors = distinct(&field, mirror)?,
                key => drop(of_scaling.insert(key, field)),
            }
        }
        if draft.spec.name.is_empty() {
            return Err(PoolFileError::new(&place(file_name, None), "the pool has no name; add `name: ...`"));
        }
        scaling::read(&of_scaling, &mut draft, neighbours)?;
        draft.warnings.extend(crate::encoding::warning_for(file_name, bytes));
        draft.spec.setup = Arc::new(setup);
        Ok(draft)
    }

    /// Names the stored archive of a file that was unsent.
    pub fn bind(&mut self, target: &str, archive: FileId, is_folder: bool) {
        self.unsent.remove(target);
        let files = &mut Arc::make_mut(&mut self.spec.setup).files;
        files.push(PoolFile { target: target.to_owned(), archive, is_folder });
        sort(files);
    }

    pub fn bind_agent(&mut self, archive: FileId) {
        self.unsent_agent = None;
        if let Some(scaling) = &mut self.spec.scaling {
            scaling.agent = Some(archive);
        }
    }
}

/// So a folder comes before what lies in it, and the order in the file makes no new revision.
fn sort(files: &mut [PoolFile]) {
    files.sort_by(|one, other| one.target.cmp(&other.target));
}

fn known_key(key: &str) -> std::result::Result<&'static str, String> {
    let keys = [KEYS, SCALING_KEYS].concat();
    keys.iter().copied().find(|known| *known == key).ok_or_else(|| match key {
        "command" => "`command` is a key of a job; submit a job file with `muster run -f`".into(),
        _ => unknown_key(key, &keys),
    })
}

/// A map within the file. Each of its values is refused under its own key.
fn nested(field: &Field, known: &[&'static str]) -> Result<Given> {
    let not_a_map = || field.error(format_args!("write a map, with any of the keys {}", known.join(", ")));
    let mut given = Given::new();
    for (key, value) in field.members().ok_or_else(not_a_map)? {
        let key = *known.iter().find(|known| **known == key).ok_or_else(|| value.error(unknown_key(&key, known)))?;
        if !value.node.is_null() {
            given.insert(key, Field { key, ..value });
        }
    }
    Ok(given)
}

fn above_zero(field: &Field) -> Result<Span> {
    match field.parse()? {
        Span::ZERO => Err(field.error("the time must be above 0, like 30s")),
        span => Ok(span),
    }
}

fn within_limit<T>(field: &Field, entries: Vec<T>) -> Result<Vec<T>> {
    if entries.len() > limits::POOL_ENTRIES {
        return Err(field.error(format_args!("there are more than the limit of {} entries", limits::POOL_ENTRIES)));
    }
    Ok(entries)
}

fn distinct(field: &Field, read: fn(&Field) -> Result<String>) -> Result<Vec<String>> {
    let mut values = Vec::new();
    for item in within_limit(field, field.items())? {
        let value = read(&item)?;
        if !values.contains(&value) {
            values.push(value);
        }
    }
    Ok(values)
}

fn user(field: &Field) -> Result<String> {
    let name = field.text()?;
    names::check("user", name).map_err(|error| field.error(error))?;
    Ok(name.to_owned())
}

fn mirror(field: &Field) -> Result<String> {
    let mirror = field.filled_text()?.trim().trim_end_matches('/');
    image::check_mirror(mirror).map_err(|cause| field.error(cause))?;
    Ok(mirror.to_owned())
}

/// Those that the server has, and those that are still to be sent.
fn files(field: &Field) -> Result<(Vec<PoolFile>, BTreeMap<String, String>)> {
    let not_a_map = || field.error("write a map from a path on the node to a local one, like {/opt/app: ./app}");
    let (mut stored, mut unsent) = (Vec::<PoolFile>::new(), BTreeMap::new());
    for (target, source) in within_limit(field, field.members().ok_or_else(not_a_map)?)? {
        let target = keys::node_path(&target)
            .map_err(|cause| source.error(format_args!("{cause}; the path on the node comes first")))?;
        if target == "/" {
            return Err(source.error("a pool cannot replace \"/\"; name a folder or file under it"));
        }
        if unsent.contains_key(&target) || stored.iter().any(|file| file.target == target) {
            return Err(source.error(format_args!("{} is repeated", quoted(&target))));
        }
        match source.members().as_deref() {
            None if source.node.is_null() => return Err(source.error("the local path is missing")),
            None => drop(unsent.insert(target, source.filled_text()?.to_owned())),
            Some([(kind, id)]) if kind == "folder" || kind == "file" => {
                stored.push(PoolFile { target, archive: keys::file_id(id)?, is_folder: kind == "folder" });
            }
            Some(_) => return Err(source.error("give a local path, or {folder: ID} or {file: ID} for a stored upload")),
        }
    }
    sort(&mut stored);
    Ok((stored, unsent))
}
