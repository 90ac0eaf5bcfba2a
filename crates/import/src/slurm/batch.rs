//! A batch script as a job: its keys, and what the launcher on the node is told.

use muster_model::{IndexSet, Span, limits, names, secrets::check_name};

use super::{
    directives,
    ledger::Ledger,
    shape::Shape,
    values::{self, Export, Warning},
};
use crate::{ImportError, Setting, variables::BAD_NAME};

pub struct Batch {
    pub script: String,
    /// The keys of a job that have a simple value.
    pub keys: Vec<(&'static str, String)>,
    pub chdir: Option<String>,
    pub partition: Option<String>,
    /// Empty if the script waits for something that Muster cannot.
    pub after: Option<Vec<u64>>,
    pub export: Export,
    /// Whether an array was left out, since its tasks have several nodes.
    pub lacks_its_array: bool,
    /// Each with whether the script must not run without it.
    pub settings: Vec<(Setting, bool)>,
    pub(super) shape: Shape,
    pub(super) launcher_flags: Vec<String>,
}

impl Batch {
    /// `nodes` takes the place of the script's number.
    pub fn read(source: &str, script: String, nodes: Option<u32>) -> Result<Self, ImportError> {
        if !script.starts_with("#!") {
            return Err(ImportError::new(source, Some(1), "a batch script starts with a line such as #!/bin/bash"));
        }
        if script.contains('\0') || super::launch::protect(&script).len() as u64 + 64 >= limits::EACH_ROW.0 {
            let cause = format!("a batch script is text of less than {}; move the rest to a file", limits::EACH_ROW);
            return Err(ImportError::new(source, None, cause));
        }
        let directives =
            directives::read(&script).map_err(|(line, cause)| ImportError::new(source, Some(line), cause))?;
        let mut ledger = Ledger::open(source, directives);
        let file_name = source.rsplit('/').next().unwrap_or(source);
        let name = ledger.take("job-name", "name", text)?.unwrap_or_else(|| file_name.to_owned());
        let mut keys = vec![("name", name.replace(char::is_control, " ").chars().take(128).collect())];

        let shape = Shape::of(&mut ledger, nodes)?;
        let array = ledger.take("array", "array and max_parallel", array)?;
        let lacks_its_array = array.is_some() && shape.nodes > 1;
        if lacks_its_array {
            let reason =
                "an array's tasks have one node each; submit a job for each index, with SLURM_ARRAY_TASK_ID in `env`";
            ledger.refuse("array", reason);
        } else if let Some((indexes, at_once)) = array {
            keys.push(("array", indexes));
            keys.extend(at_once.map(|most| ("max_parallel", most.to_string())));
        }
        if shape.nodes > 1 {
            keys.extend([("nodes", shape.nodes.to_string()), ("ends_with", "leader".to_owned())]);
        }
        keys.push(("cpus", shape.cpus.to_string()));
        keys.extend(shape.memory_mib.map(|mib| ("memory", memory(mib))));
        keys.extend((shape.gpus > 0).then(|| ("gpus", shape.gpus.to_string())));
        keys.extend(shape.gpu_model.clone().map(|model| ("gpu_model", model)));
        let limit = ledger.take("time", "timeout", values::time)?.flatten();
        keys.extend(limit.map(|seconds| ("timeout", Span::seconds(seconds).to_string())));
        keys.extend(ledger.take("nice", "priority", priority)?.map(|priority| ("priority", priority)));
        let on_node_fault = |value: &str| Ok(if value == "no" { "fail" } else { "rerun" }.to_owned());
        keys.extend(ledger.take("requeue", "on_node_fault", on_node_fault)?.map(|word| ("on_node_fault", word)));

        let partition = ledger.take("partition", "pool", text)?;
        let partition = partition.filter(|name| names::check("pool", name).is_ok());
        if partition.is_none() {
            ledger.leave("partition", "a job names one `pool`, or runs in any");
        }
        let after = ledger.take("dependency", "after", |value| Ok(values::successes(value).unwrap_or_default()))?;
        if after.as_ref().is_some_and(Vec::is_empty) {
            ledger.refuse("dependency", "a job waits only for the success of whole jobs, as afterok:ID or `after`");
        }
        let chdir = ledger.take("chdir", "workdir", text)?.filter(|folder| !matches!(folder.as_str(), "." | "./"));
        let export = export(&mut ledger)?;
        let launcher_flags = launcher_flags(&mut ledger)?;
        let settings = ledger.close();
        Ok(Self { script, keys, chdir, partition, after, export, lacks_its_array, settings, shape, launcher_flags })
    }

    pub fn is_array(&self) -> bool {
        self.keys.iter().any(|(key, _)| *key == "array")
    }
}

fn export(ledger: &mut Ledger) -> Result<Export, ImportError> {
    let export = ledger.take("export", "env", |value| Ok(values::export(value)))?;
    let mut export = export.unwrap_or_else(|| values::export("ALL"));
    // A comma in a secret's value makes an item of the rest.
    let shown =
        |name: &str| if values::is_usual_name(name) { name.to_owned() } else { "an item of --export".to_owned() };
    for (name, _) in export.set.extract_if(.., |(name, _)| check_name(name).is_err()) {
        ledger.leave_item("export", &shown(&name), BAD_NAME, true);
    }
    for name in export.named.extract_if(.., |name| check_name(name).is_err()) {
        ledger.leave_item("export", &shown(&name), BAD_NAME, false);
    }
    Ok(export)
}

fn launcher_flags(ledger: &mut Ledger) -> Result<Vec<String>, ImportError> {
    let check = |name, value: &str| match name {
        "signal" => value.parse::<Warning>().and(text(value)),
        "open-mode" if value.starts_with(['a', 'A']) => Ok("append".to_owned()),
        "open-mode" if value.starts_with(['t', 'T']) => Ok("truncate".to_owned()),
        "open-mode" => Err("write append or truncate".to_owned()),
        _ => text(value),
    };
    let mut flags = Vec::new();
    for name in ["output", "error", "input", "open-mode", "signal"] {
        flags
            .extend(ledger.take(name, "command", |value| check(name, value))?.map(|value| format!("--{name}={value}")));
    }
    Ok(flags)
}

fn text(value: &str) -> Result<String, String> {
    if value.trim().is_empty() { Err("the value is empty".to_owned()) } else { Ok(value.to_owned()) }
}

/// The indexes, and how many may run at once.
fn array(value: &str) -> Result<(String, Option<u32>), String> {
    let value = value.replace(['[', ']'], "");
    let (indexes, at_once) = value.split_once('%').unwrap_or((&value, "0"));
    indexes.parse::<IndexSet>().map_err(|error| error.to_string())?;
    Ok((indexes.to_owned(), Some(values::whole(at_once)?).filter(|most| *most > 0)))
}

fn priority(nice: &str) -> Result<String, String> {
    let nice = if nice.is_empty() { Ok(100) } else { nice.parse::<i32>() };
    nice.map(|nice| nice.saturating_neg().to_string()).map_err(|_| "write a whole number".to_owned())
}

fn memory(mib: u64) -> String {
    if mib.is_multiple_of(1024) { format!("{}GiB", mib / 1024) } else { format!("{mib}MiB") }
}
