//! `muster job`.

use std::time::Duration;

use clap::{Args, Subcommand};
use comfy_table::Cell;
use muster_client::JobAction;
use muster_model::{JobId, JobState, TaskState};
use muster_protocol::api::{Job, PAGE, Task};
use serde_json::Value;

use crate::{
    cli::{Access, Form, JobArg, one_of},
    cluster::{Cluster, Patience},
    failure::{Exit, Result},
    follow::{gang, roster, summary::deciding_attempt},
    terminal::{self, Listing, Row, cell, optional, state, text, usage},
};

#[derive(Subcommand)]
pub enum Command {
    /// List the jobs, oldest first
    #[command(after_help = "Examples:\n  muster job list\n  muster job list --state running --json")]
    List {
        /// Only those in this state
        #[arg(long, value_parser = one_of::<JobState>(JobState::WORDS))]
        state: Option<JobState>,
        #[command(flatten)]
        form: Form,
    },
    /// Show a job, with its job file and the spread of the time and memory that its tasks used
    #[command(after_help = "Example:\n  muster job show 12")]
    Show(One),
    /// List a job's tasks, how each went and what it used
    #[command(after_help = "Examples:\n  muster job tasks 12\n  muster job tasks 12 --state failed")]
    Tasks {
        #[command(flatten)]
        job: JobArg,
        /// Only those in this state
        #[arg(long, value_parser = one_of::<TaskState>(TaskState::WORDS))]
        state: Option<TaskState>,
        #[command(flatten)]
        form: Form,
    },
    /// Show each task's parameters and the latest value of its metrics
    #[command(after_help = "\
Examples:
  muster job results 12 --sort -accuracy
  muster job results 12 --csv > results.csv")]
    Results(super::results::Flags),
    /// Stop a job's running tasks, and start no more
    #[command(after_help = "Example:\n  muster job cancel 12")]
    Cancel(One),
    /// Start no more tasks of a job until it is resumed; running ones go on
    #[command(after_help = "Example:\n  muster job hold 12")]
    Hold(One),
    /// Let a held job go on
    #[command(after_help = "Example:\n  muster job resume 12")]
    Resume(One),
    /// Queue a job's failed and canceled tasks again
    #[command(after_help = "Example:\n  muster job retry 12 && muster wait 12")]
    Retry {
        #[command(flatten)]
        one: One,
        /// Discard their checkpoints, so that they start from nothing
        #[arg(long)]
        fresh: bool,
    },
    /// Delete a job that has ended, with its output
    #[command(after_help = "Example:\n  muster job delete 12")]
    Delete(JobArg),
}

#[derive(Args)]
pub struct One {
    #[command(flatten)]
    job: JobArg,
    #[command(flatten)]
    form: Form,
}

pub async fn execute(command: Command, access: &Access) -> Result {
    let cluster = access.connect(Patience::OneTry).await?;
    let (action, One { job, form }) = match command {
        Command::List { state, form } => return list(&cluster, state, form).await,
        Command::Show(one) => return show(&cluster, one.job.id, one.form).await,
        Command::Tasks { job, state, form } => return tasks(&cluster, job.id, state, form).await,
        Command::Results(flags) => return super::results::execute(&cluster, flags).await,
        Command::Delete(job) => {
            cluster.ask(async |client| client.delete_job(job.id).await).await?;
            return terminal::print_line(format!("job {} is deleted", job.id)).and(Ok(Exit::Success));
        }
        Command::Cancel(one) => (JobAction::Cancel, one),
        Command::Hold(one) => (JobAction::Hold, one),
        Command::Resume(one) => (JobAction::Resume, one),
        Command::Retry { one, fresh } => (JobAction::Retry { fresh }, one),
    };
    let job = cluster.ask(async |client| client.change_job(job.id, action).await).await?;
    if form.json {
        terminal::print_json(&job)?;
    } else {
        let state = if action == JobAction::Cancel && !job.state.has_ended() { "stopping" } else { job.state.word() };
        terminal::print_line(format!("job {} is {state}: {}", job.id, text::tasks(&job.tasks)))?;
    }
    Ok(Exit::Success)
}

async fn list(cluster: &Cluster, state: Option<JobState>, form: Form) -> Result {
    let (mut listing, mut after) = (Listing::of::<Job>(form), None);
    loop {
        let page = cluster.ask(async |client| client.jobs(state, after, PAGE).await).await?;
        listing.extend(&page)?;
        match page.get(PAGE - 1) {
            Some(last) => after = Some(last.id),
            None => return listing.finish("no jobs"),
        }
    }
}

async fn tasks(cluster: &Cluster, job: JobId, state: Option<TaskState>, form: Form) -> Result {
    let mut listing = Listing::of::<Task>(form);
    roster::each_page(cluster, job, state, |page| listing.extend(&page)).await?;
    listing.finish("no such tasks")
}

async fn show(cluster: &Cluster, id: JobId, form: Form) -> Result {
    let job = cluster.ask(async |client| client.job(id, Duration::ZERO).await).await?;
    if form.json {
        return terminal::print_json(&job).and(Ok(Exit::Success));
    }
    let members = if gang::size(&job).is_some() { roster::all(cluster, id, None).await? } else { Vec::new() };
    let newest = gang::starts(&members).max();
    let facts = [
        ("job", Some(cell(job.id))),
        ("name", Some(cell(&job.name))),
        ("state", Some(state(job.state.word()))),
        ("reason", job.reason.as_ref().map(cell)),
        ("tasks", Some(cell(text::tasks(&job.tasks)))),
        ("stopped early", Some(job.stopped_early).filter(|count| *count > 0).map(cell)),
        ("attempt", newest.map(cell)),
        ("ranks", newest.map(|number| cell(seats(&members, number)))),
        ("owner", Some(cell(&job.owner))),
        ("submitted", Some(cell(text::time(job.submitted)))),
        ("started", job.started.map(text::time).map(cell)),
        ("ended", job.ended.map(text::time).map(cell)),
        ("time", text::run_time(&job).map(text::duration).map(cell)),
        ("cost", job.cost.map(text::money).map(cell)),
    ];
    let keys = job.spec.iter().filter_map(Value::as_object).flatten().filter(|(key, _)| *key != "name");
    let keys =
        keys.map(|(key, value)| (key.as_str(), Some(text::plain(value)).filter(|text| !text.is_empty()).map(cell)));
    terminal::print_fields(facts.into_iter().chain(keys))?;
    if let Some(used) = &job.usage {
        terminal::print(format!("\n{}", usage::table(used)))?;
    }
    Ok(Exit::Success)
}

/// Where the members of one start of a gang are.
fn seats(members: &[Task], number: u32) -> String {
    const SHOWN: usize = 8;
    let seat = |member: &Task| {
        let attempt = member.attempts.iter().find(|attempt| attempt.number == number)?;
        Some(format!("{} on {}", member.index, attempt.node))
    };
    let seats: Vec<_> = members.iter().filter_map(seat).collect();
    let rest = if seats.len() > SHOWN { format!(", and {} more", seats.len() - SHOWN) } else { String::new() };
    seats[..seats.len().min(SHOWN)].join(", ") + &rest
}

impl Row for Job {
    const HEADER: &'static [&'static str] = &["JOB", "NAME", "OWNER", "STATE", "DONE", "TIME", "REASON"];

    fn cells(&self) -> Vec<Cell> {
        vec![
            cell(self.id),
            cell(&self.name),
            cell(&self.owner),
            state(self.state.word()),
            cell(format!("{}/{}", self.tasks.succeeded + self.tasks.failed, self.tasks.total())),
            optional(text::run_time(self).map(text::duration)),
            cell(self.reason.as_deref().unwrap_or_default()),
        ]
    }
}

impl Row for Task {
    const HEADER: &'static [&'static str] = &["TASK", "STATE", "ATTEMPTS", "NODE", "TIME", "CPU", "MEMORY", "DETAILS"];

    fn cells(&self) -> Vec<Cell> {
        let attempt = deciding_attempt(self);
        let params = self.params.iter().map(|(name, value)| format!("{name}={}", text::shell_word(value)));
        let params = Some(params.collect::<Vec<_>>().join(" ")).filter(|params| !params.is_empty());
        let details: Vec<_> = attempt.and_then(|attempt| attempt.reason.clone()).into_iter().chain(params).collect();
        vec![
            cell(self.index),
            state(self.state.word()),
            cell(self.attempts.len()),
            optional(attempt.map(|attempt| &attempt.node)),
            optional(attempt.and_then(|attempt| attempt.elapsed_seconds).map(usage::seconds)),
            optional(attempt.and_then(|attempt| attempt.cpu_seconds).map(usage::seconds)),
            optional(attempt.and_then(|attempt| attempt.peak_memory_bytes).map(usage::memory)),
            cell(details.join("; ")),
        ]
    }
}
