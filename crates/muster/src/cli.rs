//! The commands and their help. Each command's flags are beside its code.

use std::{fmt::Display, path::PathBuf, str::FromStr};

use clap::{
    Args, Parser, Subcommand,
    builder::{PossibleValuesParser, TypedValueParser},
};
use muster_model::{JobId, Span, TaskIndex, UnknownWord, names};

use crate::{
    commands::{events, exec, fetch, job, login, logs, node, pool, secret, status, submit, token, ui, wait, why},
    daemon,
    submission::JobFlags,
};

/// Run batch jobs on this machine or on a cluster
#[derive(Parser)]
#[command(
    name = "muster",
    version,
    max_term_width = 110,
    after_help = "\
With no server named, commands use a local cluster that starts and stops by itself.

Examples:
  muster run -- echo hello
  muster run --each files.txt -- sha256sum {{line}}"
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub access: Access,
}

#[derive(Args)]
#[command(next_help_heading = "Server")]
pub struct Access {
    /// The server's address, or several with commas [default: $MUSTER_SERVER, or the saved login]
    #[arg(long, global = true, value_name = "URL")]
    pub server: Option<String>,
    /// A file that holds the token [default: $MUSTER_TOKEN, or the saved login]
    #[arg(long, global = true, value_name = "FILE")]
    pub token_file: Option<PathBuf>,
}

#[derive(Subcommand)]
pub enum Command {
    #[command(flatten)]
    Client(Box<ClientCommand>),
    /// Run the cluster's server in the foreground
    #[command(after_help = "\
Example:
  muster server --data-dir /var/lib/muster --listen 0.0.0.0:7420 --advertise head.example.com")]
    Server(daemon::server::Flags),
    /// Offer this machine to a cluster, in the foreground
    #[command(after_help = "\
Stopping the agent leaves its tasks running, and the next agent in the same data folder adopts them.

Example:
  muster agent --server head.example.com --token-file join.token --label disk=ssd")]
    Agent(daemon::agent::Flags),
    /// Print a completion script for a shell
    #[command(after_help = "Example:\n  source <(muster completions bash)")]
    Completions {
        /// The shell that is to read it
        shell: clap_complete::Shell,
    },
    #[command(hide = true)]
    LocalCluster { folder: PathBuf, idle: Span },
    #[command(hide = true)]
    Bridge(crate::bridge::Flags),
    #[command(hide = true)]
    ManPages { folder: PathBuf },
    #[command(hide = true)]
    SlurmScript(crate::slurm::launcher::Flags),
}

#[derive(Subcommand)]
pub enum ClientCommand {
    /// Submit a job, show its progress and output, and wait for it
    #[command(after_help = "\
{{index}} and {{NAME}} stand for a task's index and parameters. Ctrl-C cancels the job.
A Slurm batch script runs as it is, with its arguments after it; put those that start with - after `--`.

Examples:
  muster run --array 1-100 -- ./simulate --seed {{index}}
  muster run --each files.txt --command 'gzip -c {{line}} | wc -c'
  muster run -f job.yaml --retries 2
  muster run train.sbatch config.yaml")]
    Run(JobFlags),
    /// Submit a job and print its id
    #[command(after_help = "\
{{index}} and {{NAME}} stand for a task's index and parameters.
A Slurm batch script is taken as by `muster run`.

Example:
  build=$(muster submit -- make)
  muster submit --after \"$build\" -- make test")]
    Submit(submit::Flags),
    /// Wait until a job has ended or is held
    #[command(after_help = "\
Exits with 0 if the job succeeded, 1 if it failed or was canceled, 3 if it is held, and 124 on the timeout.

Example:
  muster wait 12 --timeout 1h")]
    Wait(wait::Flags),
    /// Print what a job's tasks wrote
    #[command(after_help = "Examples:\n  muster logs 12 > all.txt\n  muster logs 12 --task 7 --follow")]
    Logs(logs::Flags),
    /// Open a shell, or run a command, beside a running task
    #[command(after_help = "\
It runs in the task's folder, environment and container, and ends with the task. The exit code is the command's.

Examples:
  muster exec 12
  muster exec 12 --task 7 -- nvidia-smi
  muster exec 12 --task 7 -- tar -c out > out.tar")]
    Exec(exec::Flags),
    /// Download the files that a job kept, as DIR/INDEX/PATH
    #[command(after_help = "Example:\n  muster fetch 12 results")]
    Fetch(fetch::Flags),
    /// Show the cluster at a glance
    #[command(after_help = "Example:\n  muster status --watch")]
    Status(status::Flags),
    /// Open the web pages, logged in
    #[command(after_help = "\
With no browser at hand, it prints an address that logs one in.

Examples:
  muster ui
  muster ui 12 --print")]
    Ui(ui::Flags),
    /// Explain a job, a task, a node, a pool or the cluster, and say what comes next
    #[command(after_help = "Examples:\n  muster why 12\n  muster why 12 --task 7\n  muster why --node worker-3")]
    Why(why::Flags),
    /// Show what happened to jobs and nodes, and why
    #[command(after_help = "Examples:\n  muster events --node worker-3\n  muster events --last 10 --follow")]
    Events(events::Flags),
    /// List, inspect and steer jobs
    #[command(subcommand, after_help = "Examples:\n  muster job tasks 12 --state failed\n  muster job retry 12")]
    Job(job::Command),
    /// List, inspect and steer nodes
    #[command(subcommand, after_help = "Examples:\n  muster node list\n  muster node drain worker-3")]
    Node(node::Command),
    /// Say how the nodes of a pool are prepared and checked
    #[command(subcommand, after_help = "Examples:\n  muster pool apply -f pool.yaml\n  muster pool show spot")]
    Pool(pool::Command),
    /// Create, list and revoke tokens
    #[command(subcommand, after_help = "Example:\n  muster token create vision --role user > vision.token")]
    Token(token::Command),
    /// Set, list and delete the secrets that jobs can name
    #[command(
        subcommand,
        after_help = "Example:\n  muster secret set HF_TOKEN < token.txt\n  muster run --secret HF_TOKEN -- ./download"
    )]
    Secret(secret::Command),
    /// Check a server and a token, and save them for later commands
    #[command(after_help = "\
The token comes from --token-file, MUSTER_TOKEN or standard input.

Example:
  muster login --server head.example.com --token-file vision.token")]
    Login(login::Flags),
    /// Write the whole cluster to one file, while it runs
    #[command(after_help = "\
The file holds the authority's key and the admin token. Keep it as secret as they are.

Example:
  muster backup muster.tar")]
    Backup(crate::commands::backup::BackupFlags),
    /// Make a server's data folder, database and storage from a backup
    #[command(after_help = "\
Examples:
  muster restore muster.tar --data-dir /var/lib/muster
  muster restore muster.tar --data-dir /var/lib/muster --db postgres://muster@db.example.com/muster")]
    Restore(crate::commands::backup::RestoreFlags),
    /// Write job and pool files from those of Ray, Batch Shipyard, Determined or Slurm
    #[command(after_help = "\
Each setting is translated, or listed with the reason that it was not. No secret is copied. A value that only you can know \
is marked <FILL IN: ...>, and its file is refused until you replace the mark.

Examples:
  muster import cluster.yaml --out muster
  muster import pool.yaml config.yaml jobs.yaml --out muster")]
    Import(crate::commands::import::Flags),
    /// Check this machine and its way to the server, and say what to mend
    #[command(after_help = "\
It changes nothing. It exits with 0 if no check failed, 1 if one of this machine did, and 4 if one of the server or the token did.

Examples:
  muster doctor
  muster doctor --server head.example.com --token-file join.token --data-dir /var/lib/muster")]
    Doctor(crate::commands::doctor::Flags),
}

#[derive(Args, Clone, Copy)]
pub struct Form {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args, Clone, Copy)]
pub struct JobArg {
    /// The job's id
    #[arg(value_name = "JOB", value_parser = job_id)]
    pub id: JobId,
}

// Each command says itself, by `mut_arg`, what `--task` picks and what its absence means.
#[derive(Args, Clone, Copy)]
pub struct TaskArgs {
    #[command(flatten)]
    pub job: JobArg,
    #[arg(long, value_name = "INDEX", value_parser = task_index)]
    pub task: Option<TaskIndex>,
}

pub fn job_id(text: &str) -> Result<JobId, String> {
    text.parse().map_err(|_| format!("{text:?} is not a job's id; `muster job list` shows them"))
}

pub fn task_index(text: &str) -> Result<TaskIndex, String> {
    text.parse().map_err(|_| format!("{text:?} is not a task's index; `muster job tasks JOB` shows them"))
}

pub fn name_of(kind: &'static str) -> impl Fn(&str) -> Result<String, String> + Clone {
    move |text| names::check(kind, text).map(|()| text.to_owned()).map_err(|error| error.to_string())
}

/// For a size or a time.
pub fn above_zero<T: FromStr<Err: Display> + Default + PartialEq>(text: &str) -> Result<T, String> {
    match text.parse::<T>() {
        Ok(amount) if amount == T::default() => Err("it must be more than zero".to_owned()),
        parsed => parsed.map_err(|error| error.to_string()),
    }
}

/// Lists the words in the help and in completions.
pub fn one_of<T>(words: &'static [&'static str]) -> impl TypedValueParser<Value = T>
where
    T: FromStr<Err = UnknownWord> + Clone + Send + Sync + 'static,
{
    PossibleValuesParser::new(words).try_map(|word| word.parse::<T>())
}
