//! Gathers a file's keys and the flags, and checks how they go together.

use std::collections::BTreeMap;

use super::{
    Each, JobFile, JobFileError,
    field::Field,
    keys::{self, KEYS},
    warnings,
};
use crate::{
    JobSpec, OnNodeFault,
    wording::{place, unknown_key},
};

const EXCLUSIVE: &[(&str, &str, &str)] = &[
    ("array", "each", "both say which tasks there are"),
    ("array", "nodes", "both say which tasks there are"),
    ("each", "nodes", "both say which tasks there are"),
    ("array", "grid", "both say which tasks there are"),
    ("array", "random", "both say which tasks there are"),
    ("each", "grid", "both say which tasks there are"),
    ("each", "random", "both say which tasks there are"),
    ("nodes", "grid", "both say which tasks there are"),
    ("nodes", "random", "both say which tasks there are"),
    ("early_stopping", "nodes", "do not go together, as the members of a gang are no rivals"),
    ("max_parallel", "nodes", "both say how many tasks run at once"),
    ("workdir", "upload", "both give the working folder"),
];

/// A job whose values have not been checked yet.
#[derive(Clone, Debug, Default)]
pub struct JobDraft {
    file_name: Option<String>,
    fields: BTreeMap<&'static str, Field>,
    /// `--env`, `--label` and `--input`, which add to the file's maps.
    entries: Vec<Field>,
    encoding_warning: Option<String>,
}

impl JobDraft {
    /// Reads YAML or JSON. `file_name` is for the messages.
    pub fn parse(file_name: &str, bytes: &[u8]) -> Result<Self, JobFileError> {
        let fields = Field::all_in(file_name, bytes, "job", "command: echo hello", known_key)?;
        let fields = fields.into_iter().map(|field| (field.key, field)).collect();
        let encoding_warning = crate::encoding::warning_for(file_name, bytes);
        Ok(Self { file_name: Some(file_name.to_owned()), fields, encoding_warning, ..Self::default() })
    }

    pub fn set_flag(&mut self, key: &'static str, value: &str) {
        self.fields.insert(key, Field::flag(key, value));
    }

    /// Replaces the file's list.
    pub fn set_list(&mut self, key: &'static str, values: &[String]) {
        self.fields.insert(key, Field::flags(key, values));
    }

    /// Adds one `NAME=VALUE` to `env`, `labels` or `inputs`.
    pub fn set_entry(&mut self, key: &'static str, assignment: &str) -> Result<(), JobFileError> {
        let field = Field::flags(key, &[assignment.to_owned()]);
        if key == "inputs" { super::data::inputs(&field) } else { keys::entries(&field) }?;
        self.entries.push(field);
        Ok(())
    }

    pub fn finish(self) -> Result<JobFile, JobFileError> {
        Field::check_filled(self.fields.values())?;
        for &(one, other, why) in EXCLUSIVE {
            if let (Some(field), true) = (self.fields.get(one), self.fields.contains_key(other)) {
                return Err(field.error(format_args!("{one} and {other} {why}; keep one")));
            }
        }
        let command = keys::command(self.fields.get("command").ok_or_else(|| self.no_command())?)?;
        let spec = JobSpec::new(keys::default_name(&command), command);
        let mut job = JobFile { spec, each: None, upload: None, warnings: Vec::new() };
        // In the order of the alphabet, so `image` is known by the time of `volumes`.
        for field in self.fields.values().chain(&self.entries).filter(|field| field.key != "command") {
            keys::apply(field, &mut job)?;
        }
        self.check_needs_of_keys(&job.spec)?;
        job.warnings = match &job.each {
            Some(Each::Rows { columns, .. }) => {
                super::respell(&mut job.spec, columns);
                warnings(&job.spec, columns)
            }
            None if job.spec.table.is_none() => warnings(&job.spec, &[]),
            _ => Vec::new(),
        };
        job.warnings.extend(self.encoding_warning);
        Ok(job)
    }

    fn check_needs_of_keys(&self, spec: &JobSpec) -> Result<(), JobFileError> {
        let is_stopped_for_good = spec.preemptible && spec.on_node_fault == OnNodeFault::Fail;
        for (key, is_wrong, advice) in [
            (
                "output_to",
                spec.run.outputs.is_empty(),
                "the job has no outputs to store there; name them with `outputs` or --output",
            ),
            (
                "secrets",
                spec.run.secrets.iter().any(|name| spec.run.env.contains_key(name)),
                "one of these is set in `env` too; keep it in one place",
            ),
            ("ends_with", !self.fields.contains_key("nodes"), "only a gang has this key; add `nodes`"),
            ("gpu_model", spec.needs.resources.gpus.is_none(), "the job asks for no GPU; add `gpus`"),
            ("preemptible", is_stopped_for_good, "a preempted task starts again, which `on_node_fault: fail` forbids"),
        ] {
            if let Some(field) = self.fields.get(key).filter(|_| is_wrong) {
                return Err(field.error(advice));
            }
        }
        Ok(())
    }

    fn no_command(&self) -> JobFileError {
        match &self.file_name {
            Some(name) => JobFileError::new(&place(name, None), "the job has no command; add `command: ...`"),
            None => JobFileError::new("the job has no command", "give one after --, or a job file with -f"),
        }
    }
}

fn known_key(key: &str) -> Result<&'static str, String> {
    KEYS.iter().copied().chain(["base_env"]).find(|known| *known == key).ok_or_else(|| unknown_key(key, KEYS))
}
