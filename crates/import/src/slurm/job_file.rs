//! The job file that an import makes of a batch script.

use muster_model::job_file::JobDraft;

use super::{Batch, SCRIPT_VARIABLE, directives, launch};
use crate::{Draft, ImportError, Kind, Setting, Source, Translation, Yaml, secrets};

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
    draft.note(format!("From the Slurm script {}.", source.name));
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
        draft.set("workdir", folder.as_str());
    }
    if batch.after.is_some() {
        draft.set("after", Yaml::list([Yaml::blank("the ids in Muster of the jobs that must succeed first")]));
    }
    let note = "Muster's launcher, which gives the script `srun` and `scontrol`. Add its arguments after a `--`.";
    draft.set("command", Yaml::list(batch.command(&spec, &[])).noted(note));

    let (hidden, plain): (Vec<_>, Vec<_>) =
        batch.export.set.iter().cloned().partition(|(name, value)| secrets::is_secret(name, value));
    draft.set_secrets(hidden.into_iter().map(|(name, _)| name).collect());
    let variables = batch.variables(&spec, batch.keys.iter().any(|(key, _)| *key == "array"));
    let mut env = Vec::from_iter(variables.into_iter().chain(plain).map(|(name, value)| (name, Yaml::Text(value))));
    let index = batch.lacks_its_array.then(|| "SLURM_ARRAY_TASK_ID".to_owned());
    for name in batch.export.only.iter().flatten().cloned().chain(index) {
        let value = Yaml::blank(&format!("the value of {name}"));
        env.push((name, value));
    }
    // The keys now say what the directives did.
    let is_read = |line| batch.settings.iter().any(|(setting, _)| setting.line == line && setting.name != "#SBATCH");
    let lines = (1..).zip(batch.script.split_inclusive('\n'));
    let body = lines.filter(|(line, text)| !(directives::is_directive(text) && is_read(*line))).map(|(_, text)| text);
    let body = launch::protect(&format!("{}\n", String::from_iter(body).trim_end()));
    let note = "The script. Here a { or a \\ that follows a { has a \\ before it.";
    env.push((SCRIPT_VARIABLE.to_owned(), Yaml::Text(body).noted(note)));
    draft.set("env", Yaml::Map(env).noted("If you change a key above, change the SLURM_ variable that repeats it."));

    let settings: Vec<Setting> = batch.settings.into_iter().map(|(setting, _)| setting).collect();
    Ok(Translation { drafts: vec![draft], settings })
}
