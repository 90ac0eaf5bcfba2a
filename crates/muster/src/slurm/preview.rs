//! What the launcher will make of a job, for `--dry-run`.

use muster_import::slurm::{SCRIPT_VARIABLE, restore};
use muster_model::JobSpec;

use super::{flags::Flags, script};

pub struct Launch {
    /// The script's first line.
    pub first_line: String,
    /// What rank 0 runs.
    pub argv: Vec<String>,
    pub is_array: bool,
    /// The patterns of the files' names.
    pub output: String,
    pub error: Option<String>,
}

impl Launch {
    /// `argv` is a task's, and `path` stands for the script. `None` if the job is no batch script's.
    pub fn of(spec: &JobSpec, argv: &[String], path: &str) -> Option<Self> {
        let (flags, text) = (Flags::of(argv)?, restore(spec.run.env.get(SCRIPT_VARIABLE)?));
        let (program, option) = script::interpreter(&text)?;
        let is_array = spec.run.env.contains_key("SLURM_ARRAY_TASK_COUNT");
        let start = [program].into_iter().chain(option).chain([path]).map(str::to_owned);
        Some(Self {
            first_line: text.lines().next()?.to_owned(),
            is_array,
            output: flags.output(is_array).to_owned(),
            error: flags.error,
            argv: start.chain(flags.arguments).collect(),
        })
    }
}
