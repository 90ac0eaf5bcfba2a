//! What each key of a job means, and which values it takes.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{Each, JobFile, JobFileError, data, field::Field, rows, sweep, volumes};
use crate::{
    Command, EndsWith, FileId, IndexSet, JobId, Size, Span,
    document::Value,
    image, limits, names, secrets, template, variables,
    wording::{quoted, shortened},
};

pub const KEYS: &[&str] = &[
    "name",
    "command",
    "array",
    "each",
    "grid",
    "random",
    "early_stopping",
    "nodes",
    "ends_with",
    "cpus",
    "memory",
    "gpus",
    "gpu_model",
    "preemptible",
    "pool",
    "labels",
    "priority",
    "max_parallel",
    "env",
    "secrets",
    "workdir",
    "upload",
    "inputs",
    "outputs",
    "output_to",
    "checkpoint_to",
    "retries",
    "timeout",
    "grace",
    "ok_codes",
    "after",
    "lost_after",
    "on_node_fault",
    "image",
    "volumes",
    "brake",
    "notify",
];

const MOST_RETRIES: u32 = 1_000_000;
/// No process starts in less.
const LEAST_MEMORY: Size = Size::mib(1);
const PATH_BYTES: usize = 4096;
const DEFAULT_NAME_CHARS: usize = 40;

pub fn apply(field: &Field, job: &mut JobFile) -> Result<(), JobFileError> {
    let spec = &mut job.spec;
    let run = Arc::make_mut(&mut spec.run);
    match field.key {
        "name" => spec.name = name(field)?,
        "array" => spec.indexes = array(field)?,
        "each" => each(field, job)?,
        "grid" => sweep::grid(field, spec)?,
        "random" => sweep::random(field, spec)?,
        "early_stopping" => spec.early_stopping = Some(Box::new(sweep::early_stopping(field)?)),
        "cpus" => spec.needs.resources.cpus = field.parse()?,
        "memory" => spec.needs.resources.memory = memory(field)?,
        "gpus" => spec.needs.resources.gpus = field.parse()?,
        "gpu_model" => spec.needs.gpu_model = Some(gpu_model(field)?),
        "nodes" => {
            spec.indexes = IndexSet::counting(field.whole(1, limits::NODES_IN_A_GANG)?);
            spec.gang.get_or_insert(EndsWith::All);
        }
        "ends_with" => spec.gang = Some(field.parse()?),
        "preemptible" => spec.preemptible = field.boolean()?,
        "pool" => spec.needs.pool = Some(pool(field)?),
        "labels" => spec.needs.labels.extend(entries(field)?),
        "priority" => spec.priority = field.whole(i32::MIN, i32::MAX)?,
        "max_parallel" => spec.max_parallel = Some(field.whole(1, u32::MAX)?),
        "env" => run.env.extend(entries(field)?),
        "secrets" => {
            run.secrets = secret_names(field)?;
            spec.needs.secrets = !run.secrets.is_empty();
        }
        "base_env" => run.base_env = Some(entries(field)?),
        "workdir" => run.workdir = Some(field.filled_text()?.to_owned()),
        "upload" => match field.members().as_deref() {
            None => job.upload = Some(field.filled_text()?.to_owned()),
            Some([(key, id)]) if key == "archive" => run.upload = Some(file_id(id)?),
            Some(_) => return Err(field.error("give a folder, or {archive: ID} for one that the server has")),
        },
        "inputs" => run.inputs.extend(data::inputs(field)?),
        "output_to" => run.output_to = Some(data::output_to(field)?),
        "checkpoint_to" => run.checkpoint_to = Some(data::checkpoint_to(field)?),
        "outputs" => run.outputs = field.items().iter().map(output).collect::<Result<_, _>>()?,
        "retries" => spec.retries = field.whole(0, MOST_RETRIES)?,
        "timeout" => run.timeout = Some(timeout(field)?),
        "grace" => run.grace = field.parse()?,
        "ok_codes" => run.ok_codes = ok_codes(field)?,
        "after" => spec.after = field.numbers(1, i64::MAX as u64)?.into_iter().map(JobId).collect(),
        "lost_after" => spec.lost_after = Some(field.parse()?),
        "on_node_fault" => spec.on_node_fault = field.parse()?,
        "image" => run.image = Some(image(field)?),
        "volumes" => run.volumes = volumes::read(field, run.image.is_some())?,
        "notify" => spec.notify = Some(field.parse()?),
        "brake" => run.brake = field.boolean()?,
        _ => return Err(field.error("a job has no such key")),
    }
    Ok(())
}

/// One argument or variable, which has the same limit as a row.
pub fn argument(field: &Field) -> Result<String, JobFileError> {
    let text = field.text()?;
    if text.len() as u64 >= limits::EACH_ROW.0 {
        let limit = limits::EACH_ROW;
        return Err(field.error(format_args!("Linux passes no value of {limit} or more; put it in a file")));
    }
    Ok(text.to_owned())
}

pub fn command(field: &Field) -> Result<Command, JobFileError> {
    let words = field.items().iter().map(argument).collect::<Result<Vec<_>, _>>()?;
    if words.first().is_none_or(|first| first.trim().is_empty()) {
        return Err(field.error("the command is empty; name a program to run"));
    }
    Ok(if matches!(field.node.value, Value::List(_)) { Command::List(words) } else { Command::Shell(words.concat()) })
}

/// The start of the command, without the program's folder.
pub fn default_name(command: &Command) -> String {
    let text = match command {
        Command::List(words) => words.join(" "),
        Command::Shell(script) => script.clone(),
    };
    let mut words: Vec<_> = text.split_whitespace().take(DEFAULT_NAME_CHARS).collect();
    if let Some(program) = words.first_mut() {
        *program = program.rsplit('/').find(|part| !part.is_empty()).unwrap_or(program);
    }
    shortened(&words.join(" "), DEFAULT_NAME_CHARS).replace(char::is_control, "?")
}

pub fn name(field: &Field) -> Result<String, JobFileError> {
    let name = field.filled_text()?;
    if !names::is_printable(name) {
        return Err(field.error(format_args!("{} is not one line of at most 128 printable characters", quoted(name))));
    }
    Ok(name.to_owned())
}

fn array(field: &Field) -> Result<IndexSet, JobFileError> {
    let items = field.items();
    let parts = items.iter().map(Field::text).collect::<Result<Vec<_>, _>>()?;
    parts.join(",").parse().map_err(|error| field.error(error))
}

fn each(field: &Field, job: &mut JobFile) -> Result<(), JobFileError> {
    if let Some(members) = field.members() {
        let member = |name: &str| members.iter().find(|(key, _)| key == name).map(|(_, value)| value);
        let rows = member("rows");
        let Some(table) = member("table").filter(|_| members.len() == 1 + usize::from(rows.is_some())) else {
            return Err(field.error("give a file, a list of lines or of maps, or {table: ID} for a stored table"));
        };
        job.spec.table = Some(file_id(table)?);
        job.spec.indexes = IndexSet::counting(rows.map_or(Ok(1), |rows| rows.whole(1, limits::TASKS_IN_A_JOB))?);
    } else if matches!(field.node.value, Value::List(_)) {
        let (columns, rows) = rows::read(field)?;
        job.spec.indexes = IndexSet::counting(rows.len() as u32);
        job.each = Some(Each::Rows { columns, rows });
    } else if let Some(prefix) = data::prefix(field)? {
        job.each = Some(Each::Prefix(prefix));
    } else {
        job.each = Some(Each::Path(field.filled_text()?.to_owned()));
    }
    Ok(())
}

pub fn file_id(field: &Field) -> Result<FileId, JobFileError> {
    FileId::try_from(shortened(field.text()?, 64)).map_err(|error| field.error(error))
}

fn memory(field: &Field) -> Result<Size, JobFileError> {
    let size: Size = field.parse()?;
    if size < LEAST_MEMORY {
        return Err(field.error(format_args!(
            "{} is {} bytes, too little for any task; give a unit, like 512MiB or 4GiB, or leave it out for no limit",
            quoted(field.text()?),
            size.0
        )));
    }
    Ok(size)
}

fn gpu_model(field: &Field) -> Result<String, JobFileError> {
    let model = name(field)?;
    if !model.contains(char::is_alphanumeric) {
        return Err(field.error("name a model as `muster node show` does, like A100"));
    }
    Ok(model)
}

pub fn pool(field: &Field) -> Result<String, JobFileError> {
    let name = field.text()?;
    names::check("pool", name).map_err(|error| field.error(error))?;
    Ok(name.to_owned())
}

pub fn image(field: &Field) -> Result<String, JobFileError> {
    let reference = field.filled_text()?.trim();
    image::check_reference(reference).map_err(|cause| field.error(cause))?;
    Ok(reference.to_owned())
}

/// An absolute path, in one spelling: without `.`, and without a doubled or a last slash.
pub fn node_path(path: &str) -> Result<String, String> {
    let parts: Vec<_> = path.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    let flaw = if !path.starts_with('/') {
        "is not an absolute path, like /mnt/data"
    } else if parts.contains(&"..") {
        "has `..` in it, which a path on a node may not"
    } else if path.contains(char::is_control) || path.len() >= PATH_BYTES {
        "has a control character, or is over 4 KiB long"
    } else {
        return Ok(format!("/{}", parts.join("/")));
    };
    Err(format!("{} {flaw}", quoted(path)))
}

/// The map of `labels`, `env` or `base_env`.
pub fn entries(field: &Field) -> Result<BTreeMap<String, String>, JobFileError> {
    let mut entries = BTreeMap::new();
    for (name, value) in field.pairs()? {
        let text = argument(&value)?;
        let checked = match field.key {
            "labels" => names::check_label(&name, &text).map_err(|error| error.to_string()),
            "env" => variables::check(&name),
            // A real environment has odd names, such as those of exported shell functions.
            _ if name.is_empty() || name.contains(['=', '\0']) => Err(format!("{} is not a name", quoted(&name))),
            _ => Ok(()),
        };
        checked.map_err(|cause| value.error(cause))?;
        if entries.insert(name.clone(), text).is_some() {
            return Err(value.error(format_args!("{} is repeated", quoted(&name))));
        }
    }
    Ok(entries)
}

fn secret_names(field: &Field) -> Result<Vec<String>, JobFileError> {
    if field.members().is_some() {
        return Err(field.error("write a list of names; a value is set with `muster secret set NAME`"));
    }
    let mut names = BTreeSet::new();
    for item in field.items() {
        let name = item.text()?;
        secrets::check_name(name).map_err(|cause| item.error(cause))?;
        names.insert(name.to_owned());
    }
    if names.len() > secrets::MOST_IN_A_JOB {
        return Err(field.error(format_args!("there are more than the limit of {} secrets", secrets::MOST_IN_A_JOB)));
    }
    Ok(names.into_iter().collect())
}

fn output(field: &Field) -> Result<String, JobFileError> {
    let pattern = field.filled_text()?;
    if pattern.starts_with('/') || pattern.split('/').any(|part| part == "..") {
        let cause = "leaves the working folder; write a relative path without `..`";
        return Err(field.error(format_args!("{} {cause}", quoted(pattern))));
    }
    globset::Glob::new(&template::fill(pattern, |_| Some("x".to_owned()))).map_err(|error| {
        let cause = error.kind().to_string().replace(char::is_control, "?");
        field.error(format_args!("{} is not a valid pattern: {cause}", quoted(pattern)))
    })?;
    Ok(pattern.to_owned())
}

fn timeout(field: &Field) -> Result<Span, JobFileError> {
    match field.parse()? {
        Span::ZERO => Err(field.error("a timeout must be above 0; leave it out for no limit")),
        timeout => Ok(timeout),
    }
}

fn ok_codes(field: &Field) -> Result<Vec<u8>, JobFileError> {
    let codes = field.numbers(0, u8::MAX)?;
    if codes.is_empty() {
        return Err(field.error("the list is empty, so no task could succeed"));
    }
    Ok(codes)
}
