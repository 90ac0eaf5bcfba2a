//! The job file that an import makes of a batch script.

use std::collections::BTreeSet;

use muster_model::{JobSpec, blank, job_file::JobDraft};

use super::{Batch, SCRIPT_VARIABLE, directives, launch};
use crate::{
    Draft, ImportError, Kind, Setting, Source, Translation, Yaml, account::TO_SECRETS, braces, secrets,
    variables::Variables,
};

/// Stands for a value that the script does not have, so that only the name decides whether it is a secret.
const ANY_VALUE: &str = "any value";

pub fn write(source: Source, batch: Batch) -> Result<Translation, ImportError> {
    let mut checked = JobDraft::default();
    checked.set_flag("command", "true");
    let pool = batch.partition.iter().map(|name| ("pool", name));
    batch
        .keys
        .iter()
        .map(|(key, value)| (*key, value))
        .chain(pool)
        .for_each(|(key, value)| checked.set_flag(key, value));
    let spec = checked.finish().map_err(|error| ImportError::new(source.name, None, error))?.spec;

    let mut draft = Draft::new(Kind::Job, source.stem());
    draft.introduce(&format!("the Slurm script {}", source.name));
    if batch.chdir.as_ref().is_none_or(|folder| !folder.starts_with('/')) {
        draft.note("Slurm starts a script in the folder of the submit. With a server, give `workdir` or `upload`.");
    }
    for (key, value) in &batch.keys {
        draft.set(key, value.as_str());
    }
    if let Some(name) = &batch.partition {
        draft.set("pool", Yaml::text(name).noted("The partition. The job waits until a pool of this name has nodes."));
    }
    if let Some(folder) = &batch.chdir {
        draft.set("workdir", braces::mark(folder, &[]));
    }
    if batch.after.is_some() {
        draft.set("after", Yaml::list([Yaml::blank("the ids in Muster of the jobs that must succeed first")]));
    }
    let note = "Muster's launcher, which gives the script `srun` and `scontrol`. Add its arguments after a `--`.";
    draft.set("command", Yaml::list(batch.command(&spec, &[])).noted(note));

    let (mut env, hidden) = variables(&batch, &spec);
    draft.set_secrets(hidden.clone());
    let note = "The script. Here a { or a \\ that follows a { has a \\ before it.";
    env.push((SCRIPT_VARIABLE.to_owned(), Yaml::Text(body(&batch)).noted(note)));
    draft.set("env", Yaml::Map(env).noted("If you change a key above, change the SLURM_ variable that repeats it."));

    let mut settings = Vec::from_iter(batch.settings.into_iter().map(|(setting, _)| setting));
    if let Some(at) = settings.iter().rposition(|setting| setting.name == "--export") {
        let line = settings[at].line;
        if batch.export.set.is_empty() && batch.export.named.is_empty() {
            let reason = "a job file gets the node's variables, or on the local cluster yours; name others in `env`";
            settings[at] = Setting::left(source.name, line, "--export", reason);
        }
        let withheld = hidden.iter().map(|name| Setting::translated(source.name, line, name, TO_SECRETS));
        let reason = "it may be the rest of a secret that has a comma; if it is a variable, give it in `env`";
        let doubted = batch.export.named.iter().filter(|name| batch.export.doubted.contains(name));
        let doubted = doubted.map(|_| Setting::left(source.name, line, "an item of --export", reason));
        settings.splice(at + 1..at + 1, withheld.chain(doubted));
    }
    Ok(Translation { drafts: vec![draft], settings })
}

/// The entries of `env`, and the names of the secrets.
fn variables(batch: &Batch, spec: &JobSpec) -> (Vec<(String, Yaml)>, Vec<String>) {
    let (mut plain, mut hidden) = (Variables(batch.variables(spec, batch.is_array())), BTreeSet::new());
    let index = batch.lacks_its_array.then(|| "SLURM_ARRAY_TASK_ID".to_owned());
    let named = batch.export.named.iter().filter(|name| !batch.export.doubted.contains(name));
    let named = named.chain(&index).map(|name| (name, None));
    for (name, value) in named.chain(batch.export.set.iter().map(|(name, value)| (name, Some(value)))) {
        if !secrets::is_secret(name, value.map_or(ANY_VALUE, String::as_str)) {
            plain.set(name, value.cloned().unwrap_or_else(|| blank::mark(&format!("the value of {name}"))));
        } else {
            hidden.insert(name.clone());
        }
    }
    plain.0.retain(|(name, _)| !hidden.contains(name));
    let protected = launch::protect_values(plain.0.iter_mut().map(|(name, value)| (&*name, value)), false);
    let protected = protected.map(|(name, list)| (name, Yaml::Text(list).noted("These are written as the script is.")));
    (
        plain.0.into_iter().map(|(name, value)| (name, Yaml::Text(value))).chain(protected).collect(),
        hidden.into_iter().collect(),
    )
}

/// The script without the directives, as the keys now say what those did.
fn body(batch: &Batch) -> String {
    let is_read = |line| batch.settings.iter().any(|(setting, _)| setting.line == line && setting.name != "#SBATCH");
    let lines = (1..).zip(batch.script.split_inclusive('\n'));
    let body = lines.filter(|(line, text)| !(directives::is_directive(text) && is_read(*line))).map(|(_, text)| text);
    launch::protect(&format!("{}\n", String::from_iter(body).trim_end()))
}
