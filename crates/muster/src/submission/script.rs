//! A Slurm batch script in the place of a job file.

use std::{collections::BTreeMap, path::Path, sync::Arc};

use muster_import::{
    Fate, Source, secrets,
    slurm::{self, Batch, SCRIPT_VARIABLE},
};
use muster_model::{
    Command, JobSpec, encoding,
    job_file::{JobDraft, JobFile},
};

use super::{JobFlags, Submission};
use crate::{
    cluster::Location,
    failure::{Failure, Result},
    input::Input,
    terminal::{self, text},
};

/// What a script gets of the caller's variables under any `--export` but `NIL`.
const ALWAYS_EXPORTED: [&str; 6] = ["PATH", "HOME", "USER", "LOGNAME", "SHELL", "LANG"];

pub fn prepare(flags: &JobFlags, path: &str, arguments: &[String], location: &Location) -> Result<Submission> {
    let nodes = flags.nodes.as_ref().and_then(|nodes| nodes.parse().ok()).filter(|nodes| *nodes > 0);
    let (script, doubt) = read(path)?;
    let batch = Batch::read(path, script, nodes).map_err(Failure::usage)?;
    if flags.image.is_some() {
        return Err(Failure::usage("a batch script runs on the node itself, so it takes no --image"));
    }
    let mut warnings = Vec::from_iter(doubt);
    for (setting, is_weighty) in batch.settings.iter().filter(|(setting, _)| setting.fate == Fate::Left) {
        let (place, name, reason) = (format!("{path}:{}", setting.line), &setting.name, &setting.detail);
        match is_weighty {
            true if name == "--dependency" && !flags.after.is_empty() => {
                warnings.push(format!("{place}: {name} is dropped, and the job waits only for --after: {reason}"));
            }
            true => return Err(Failure::usage(format!("{place}: the script cannot run with {name}: {reason}"))),
            false => warnings.push(format!("{place}: {name} is not translated: {reason}")),
        }
    }
    if let (Some(folder), Some(_)) = (&batch.chdir, &flags.upload) {
        return Err(Failure::usage(format!(
            "{path}: #SBATCH --chdir (-D) and --upload both give the working folder; remove the directive, and \
             upload {folder:?} or `cd` there in the script"
        )));
    }
    if let Some(line) = batch.script.lines().position(|line| secrets::hide(line) != line) {
        warnings.push(format!(
            "{path}:{}: this seems to hold a secret, and any viewer can read the script; store it with \
             `muster secret set NAME`, and add --secret NAME",
            line + 1
        ));
    }
    let has_pools = matches!(location, Location::Remote(_));
    if batch.partition.is_some() && !has_pools && flags.pool.is_none() {
        warnings.push(format!("{path}: --partition is not translated: the local cluster is one machine"));
    }

    let mut job = job(flags, &batch, arguments, has_pools)?;
    job.warnings.extend(warnings);
    // With `upload` the nodes share no folders with the caller, whose paths would mislead them.
    let exports = !has_pools || job.upload.is_none();
    if !exports {
        export_named(&mut job, &batch, path)?;
    }
    keep_as_text(&mut job, flags, path);
    let mut submission = Submission { script: Some(path.to_owned()), ..Submission::of(job, flags.dry_run, location)? };
    if exports {
        let variables = exported(submission.spec(), &batch);
        if has_pools && !variables.is_empty() {
            terminal::note(format!(
                "the job takes {} of yours to the server and its nodes, which store them in clear; \
                 `#SBATCH --export=NIL` sends none",
                text::count(variables.len() as u64, "variable")
            ));
        }
        Arc::make_mut(&mut submission.job.spec.run).base_env = Some(variables);
    }
    Ok(submission)
}

/// The text, and a warning if its encoding is a guess.
fn read(path: &str) -> Result<(String, Option<String>)> {
    let stray = |what| Failure::usage(format!("{path:?} {what}; put the command after `--`, or a job file after -f"));
    if !Path::new(path).exists() {
        return Err(stray("is no batch script, as there is no such file"));
    }
    let input = Input::read("batch", Path::new(path))?;
    let script = slurm::script_in(Source { name: path, bytes: &input.bytes });
    let script = script.ok_or_else(|| stray("is no batch script, as it has no #SBATCH line"))?;
    Ok((script, encoding::warning_for(path, &input.bytes)))
}

fn job(flags: &JobFlags, batch: &Batch, arguments: &[String], has_pools: bool) -> Result<JobFile> {
    let here = std::env::current_dir().ok().and_then(|here| here.into_os_string().into_string().ok());
    let here = here.ok_or_else(|| Failure::usage("the current folder is gone, or its name is not UTF-8"))?;
    let mut draft = JobDraft::default();
    draft.set_flag("command", "true");
    batch.keys.iter().for_each(|(key, value)| draft.set_flag(key, value));
    if let Some(name) = batch.partition.as_ref().filter(|_| has_pools) {
        draft.set_flag("pool", name);
    }
    if let Some(ids) = batch.after.as_ref().filter(|ids| !ids.is_empty()) {
        draft.set_list("after", &Vec::from_iter(ids.iter().map(u64::to_string)));
    }
    if flags.upload.is_none() || batch.chdir.is_some() {
        let folder = Path::new(&here).join(batch.chdir.as_deref().unwrap_or_default());
        draft.set_flag("workdir", &folder.components().as_path().display().to_string());
    }
    batch.export.set.iter().try_for_each(|(name, value)| draft.set_entry("env", &format!("{name}={value}")))?;
    flags.apply(&mut draft)?;
    let mut job = draft.finish()?;

    let is_array = batch.is_array() || flags.array.is_some() || flags.each.is_some();
    // Only with --each are the arguments templates, as they are how a script is told its row.
    let command = match flags.each {
        Some(_) if !arguments.is_empty() => {
            [&batch.command(&job.spec, &[]), &["--".to_owned()][..], arguments].concat()
        }
        _ => batch.command(&job.spec, arguments),
    };
    let mut variables = batch.variables(&job.spec, is_array);
    variables.extend(job.upload.is_none().then(|| ("SLURM_SUBMIT_DIR".to_owned(), here)));
    variables.push(("SLURM_SUBMIT_HOST".to_owned(), rustix::system::uname().nodename().to_string_lossy().into_owned()));
    let run = Arc::make_mut(&mut job.spec.run);
    run.command = Command::List(command);
    for (name, value) in variables {
        run.env.entry(name).or_insert(value);
    }
    run.env.insert(SCRIPT_VARIABLE.to_owned(), slurm::protect(&batch.script));
    Ok(job)
}

/// A script knows nothing of templates, so only what a flag gave is one.
fn keep_as_text(job: &mut JobFile, flags: &JobFlags, path: &str) {
    let (run, has_parameters) = (Arc::make_mut(&mut job.spec.run), flags.each.is_some());
    let is_of_a_flag = |name: &str| flags.env.iter().any(|entry| entry.split('=').next() == Some(name));
    let protected = slurm::protect_values(run.env.iter_mut().filter(|(name, _)| !is_of_a_flag(name)), has_parameters);
    run.env.extend(protected);
    if flags.workdir.is_none() && run.workdir.as_ref().is_some_and(|folder| slurm::is_template(folder, has_parameters))
    {
        job.warnings.push(format!("{path}: the working folder's name has double braces, which Muster fills in"));
    }
}

/// The caller's variables that may leave this process. Muster's own can hold a database's password or a webhook.
fn callers(spec: &JobSpec) -> BTreeMap<String, String> {
    let is_replaced = |name: &String| spec.run.secrets.contains(name) || spec.run.env.contains_key(name);
    let variables = std::env::vars_os().filter(|(name, value)| !muster_keeper::holds_token(name, value));
    let variables = variables.filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    variables.filter(|(name, _)| !name.starts_with("MUSTER_") && !is_replaced(name)).collect()
}

/// The caller may itself be in a job of Slurm's, whose variables are not this job's.
fn exported(spec: &JobSpec, batch: &Batch) -> BTreeMap<String, String> {
    let is_wanted = |name: &String| match &batch.export.only {
        Some(names) => names.contains(name) || !batch.export.is_nil && ALWAYS_EXPORTED.contains(&name.as_str()),
        None => !name.starts_with("SLURM_"),
    };
    callers(spec).into_iter().filter(|(name, _)| is_wanted(name)).collect()
}

/// The script keeps the node's own variables, so those that `--export` names can only go into `env`.
fn export_named(job: &mut JobFile, batch: &Batch, path: &str) -> Result<()> {
    if batch.export.only.is_none() && batch.settings.iter().any(|(setting, _)| setting.name == "--export") {
        job.warnings.push(format!("{path}: with --upload, --export sends only the variables that it names, not ALL"));
    }
    for (name, value) in callers(&job.spec).into_iter().filter(|(name, _)| batch.export.named.contains(name)) {
        if secrets::is_secret(&name, &value) {
            return Err(Failure::usage(format!(
                "{path}: with --upload, any viewer could read {name}, which --export names; store it with \
                 `muster secret set {name}`, and add --secret {name}"
            )));
        }
        job.warnings
            .push(format!("{path}: with --upload, {name} goes into the job's `env`, which any viewer can read"));
        Arc::make_mut(&mut job.spec.run).env.insert(name, value);
    }
    Ok(())
}
