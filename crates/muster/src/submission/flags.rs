//! The job flags. Their values stay text here: the job file's reader checks them, with the same words.

use std::path::{Path, PathBuf};

use clap::{Args, ValueHint};
use muster_model::job_file::{Each, JobDraft, JobFile};

use crate::{
    failure::{Failure, Result},
    input::{Input, STDIN},
};

#[derive(Args)]
pub struct JobFlags {
    /// A job file in YAML or JSON, or - for standard input; flags win over it
    #[arg(short, long, value_name = "FILE")]
    file: Option<PathBuf>,
    /// Check the job and show its first commands, but submit nothing
    #[arg(long)]
    pub dry_run: bool,
    /// A Slurm batch script, and its arguments
    #[arg(hide = true, value_name = "SCRIPT")]
    script: Vec<String>,
    /// The program and its arguments, which are run as they are
    #[arg(last = true, value_name = "COMMAND", conflicts_with = "command")]
    words: Vec<String>,

    /// A command for `sh -c`, in place of COMMAND
    #[arg(long, value_name = "STRING", allow_hyphen_values = true, help_heading = "What to run")]
    command: Option<String>,
    /// Shown in lists [default: from the command]
    #[arg(long, allow_hyphen_values = true, help_heading = "What to run")]
    name: Option<String>,
    /// One task for each index: 1-1000, 0-99:10 or 1,5,7-9
    #[arg(long, value_name = "INDEXES", allow_hyphen_values = true, help_heading = "What to run")]
    pub(super) array: Option<String>,
    /// One task for each line ({{line}}), or each row of a .csv, .tsv or .jsonl; - is standard input; or for each object
    /// under a prefix such as s3://bucket/in/ ({{url}}, {{name}})
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, help_heading = "What to run")]
    pub(super) each: Option<String>,
    /// A gang of this many tasks, which start together, one on each node
    #[arg(long, value_name = "N", allow_hyphen_values = true, help_heading = "What to run")]
    pub(super) nodes: Option<String>,
    /// `leader` ends a gang as soon as rank 0 has succeeded [default: all]
    #[arg(long, value_name = "all|leader", help_heading = "What to run")]
    ends_with: Option<String>,
    /// Set a variable; may be repeated
    #[arg(long, value_name = "NAME=VALUE", help_heading = "What to run")]
    pub(super) env: Vec<String>,
    /// Give this secret to the tasks, as a variable of its name; repeat it, or use commas
    #[arg(long, alias = "secrets", value_name = "NAME", value_delimiter = ',', help_heading = "What to run")]
    secret: Vec<String>,
    /// Run in a container of this image, such as python:3.12
    #[arg(long, help_heading = "What to run")]
    pub(super) image: Option<String>,

    /// The working folder, on the node [default: an empty one; on the local cluster without --image, this one]
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath, help_heading = "Files")]
    pub(super) workdir: Option<String>,
    /// Send a folder along as the working folder, less what .gitignore names
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath, help_heading = "Files")]
    pub(super) upload: Option<String>,
    /// A path of the node that the tasks need, and where a container sees it; may be repeated
    #[arg(long, alias = "volumes", value_name = "HOST[:CONTAINER][:ro]", help_heading = "Files")]
    volume: Vec<String>,
    /// Keep the files that match, for `muster fetch`; may be repeated
    #[arg(long, alias = "outputs", value_name = "PATTERN", help_heading = "Files")]
    output: Vec<String>,
    /// Download an object, or a prefix that ends in /, into the working folder first; may be repeated
    #[arg(long, alias = "inputs", value_name = "PATH=URL", help_heading = "Files")]
    input: Vec<String>,
    /// Store the outputs under this s3://, gs://, az:// or file:// prefix [default: on the server]
    #[arg(long, value_name = "URL", help_heading = "Files")]
    output_to: Option<String>,
    /// Keep checkpoints under this s3://, gs://, az:// or file:// prefix [default: on the server]
    #[arg(long, value_name = "URL", help_heading = "Files")]
    checkpoint_to: Option<String>,

    /// CPUs for each task, such as 4 or 0.5 [default: 1]
    #[arg(long, value_name = "N", allow_hyphen_values = true, help_heading = "Where and when")]
    cpus: Option<String>,
    /// The memory limit of each task, such as 2GiB [default: none]
    #[arg(long, value_name = "SIZE", allow_hyphen_values = true, help_heading = "Where and when")]
    memory: Option<String>,
    /// GPUs for each task: whole ones, or a part of one such as 0.25 [default: 0]
    #[arg(long, value_name = "N", allow_hyphen_values = true, help_heading = "Where and when")]
    gpus: Option<String>,
    /// Only GPUs whose name has these words, such as A100
    #[arg(long, value_name = "MODEL", help_heading = "Where and when")]
    gpu_model: Option<String>,
    /// A job of a higher priority may stop its tasks, which then run again for free
    #[arg(long, value_name = "true|false", num_args = 0..=1, default_missing_value = "true", help_heading = "Where and when")]
    preemptible: Option<String>,
    /// Run only in this pool
    #[arg(long, value_name = "NAME", help_heading = "Where and when")]
    pub(super) pool: Option<String>,
    /// Run only on nodes with this label; may be repeated
    #[arg(long, alias = "labels", value_name = "NAME=VALUE", help_heading = "Where and when")]
    label: Vec<String>,
    /// Higher runs first [default: 0]
    #[arg(long, value_name = "N", allow_hyphen_values = true, help_heading = "Where and when")]
    priority: Option<String>,
    /// The most tasks at once [default: no limit]
    #[arg(long, value_name = "N", allow_hyphen_values = true, help_heading = "Where and when")]
    max_parallel: Option<String>,
    /// Jobs that must succeed first; repeat it, or use commas
    #[arg(
        long,
        value_name = "JOB",
        value_delimiter = ',',
        allow_negative_numbers = true,
        help_heading = "Where and when"
    )]
    pub(super) after: Vec<String>,

    /// Further attempts after a task's own failure [default: 0]
    #[arg(long, value_name = "N", allow_hyphen_values = true, help_heading = "Failures")]
    retries: Option<String>,
    /// The limit on one attempt, such as 90s or 2h [default: none]
    #[arg(long, value_name = "DURATION", allow_hyphen_values = true, help_heading = "Failures")]
    timeout: Option<String>,
    /// From SIGTERM to SIGKILL [default: 10s]
    #[arg(long, value_name = "DURATION", allow_hyphen_values = true, help_heading = "Failures")]
    grace: Option<String>,
    /// Exit codes that mean success; repeat it, or use commas [default: 0]
    #[arg(long, value_name = "CODE", value_delimiter = ',', allow_negative_numbers = true, help_heading = "Failures")]
    ok_codes: Vec<String>,
    /// `fail` for a task that must never start twice [default: rerun]
    #[arg(long, value_name = "rerun|fail", help_heading = "Failures")]
    on_node_fault: Option<String>,
    /// How long a node may be silent before the task runs elsewhere, or `never` [default: the server's]
    #[arg(long, value_name = "DURATION", allow_hyphen_values = true, help_heading = "Failures")]
    lost_after: Option<String>,
    /// `false` lets every task run, however many fail [default: true]
    #[arg(long, value_name = "true|false", help_heading = "Failures")]
    brake: Option<String>,
    /// A webhook to call when the job ends or is held
    #[arg(long, value_name = "URL", help_heading = "Failures")]
    notify: Option<String>,
}

impl JobFlags {
    /// The path of a batch script, and its arguments.
    pub(super) fn script(&self) -> Result<Option<(&str, Vec<String>)>> {
        let Some((path, arguments)) = self.script.split_first() else { return Ok(None) };
        if self.file.is_some() || self.command.is_some() {
            let advice = "put the command after `--`, or give a batch script without -f and --command";
            return Err(Failure::usage(format!("unexpected argument {path:?}; {advice}")));
        }
        Ok(Some((path, [arguments, &self.words].concat())))
    }

    /// The job, with the paths of `each` and `upload` as seen from the current folder.
    pub fn read(&self) -> Result<JobFile> {
        if self.file.is_none() && self.command.is_none() && self.words.is_empty() {
            return Err(Failure::usage("there is no command; put one after `--`, or give a job file with -f"));
        }
        if self.file.as_deref() == Some(Path::new(STDIN)) && self.each.as_deref() == Some(STDIN) {
            return Err(Failure::usage("-f and --each cannot both read standard input; give one of them a file"));
        }
        let input = self.file.as_deref().map(|path| Input::read("job", path)).transpose()?;
        let draft = input.as_ref().map(|input| JobDraft::parse(&input.name, &input.bytes));
        let mut draft = draft.transpose()?.unwrap_or_default();
        self.apply(&mut draft)?;
        let mut job = draft.finish()?;

        let folder = input.map(|input| input.folder).unwrap_or_default();
        let rebase = |path: &mut String| *path = folder.join(&*path).components().as_path().display().to_string();
        if let (Some(Each::Path(path)), None) = (&mut job.each, &self.each) {
            rebase(path);
        }
        if let (Some(path), None) = (&mut job.upload, &self.upload) {
            rebase(path);
        }
        Ok(job)
    }

    pub(super) fn apply(&self, draft: &mut JobDraft) -> Result<()> {
        let simple = [
            ("command", &self.command),
            ("name", &self.name),
            ("array", &self.array),
            ("each", &self.each),
            ("workdir", &self.workdir),
            ("upload", &self.upload),
            ("output_to", &self.output_to),
            ("checkpoint_to", &self.checkpoint_to),
            ("cpus", &self.cpus),
            ("memory", &self.memory),
            ("gpus", &self.gpus),
            ("gpu_model", &self.gpu_model),
            ("nodes", &self.nodes),
            ("ends_with", &self.ends_with),
            ("preemptible", &self.preemptible),
            ("pool", &self.pool),
            ("priority", &self.priority),
            ("max_parallel", &self.max_parallel),
            ("retries", &self.retries),
            ("timeout", &self.timeout),
            ("grace", &self.grace),
            ("on_node_fault", &self.on_node_fault),
            ("lost_after", &self.lost_after),
            ("image", &self.image),
            ("brake", &self.brake),
            ("notify", &self.notify),
        ];
        for (key, value) in simple {
            if let Some(value) = value {
                draft.set_flag(key, value);
            }
        }
        let lists = [
            ("command", &self.words),
            ("outputs", &self.output),
            ("volumes", &self.volume),
            ("secrets", &self.secret),
            ("after", &self.after),
            ("ok_codes", &self.ok_codes),
        ];
        for (key, values) in lists.into_iter().filter(|(_, values)| !values.is_empty()) {
            draft.set_list(key, values);
        }
        for (key, assignments) in [("env", &self.env), ("labels", &self.label), ("inputs", &self.input)] {
            assignments.iter().try_for_each(|assignment| draft.set_entry(key, assignment))?;
        }
        Ok(())
    }
}
