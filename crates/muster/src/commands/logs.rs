//! `muster logs`.

use std::{
    io::{BufWriter, Write},
    os::unix::fs::FileExt,
    time::Duration,
};

use clap::Args;
use muster_client::Error;
use muster_model::{JobId, TaskId, TaskIndex, TaskState};
use muster_protocol::api::{EndedTask, PAGE};

use crate::{
    cli::{Access, Form, TaskArgs},
    cluster::{Cluster, LONG_POLL},
    failure::{Exit, Failure, Result},
    follow::{
        self, Feed, Output,
        gang::{self, Gang},
        roster,
        summary::deciding_attempt,
    },
    terminal::{self, text},
};

#[derive(Args)]
#[command(mut_arg("task", |task| task.help("Only this task [default: all, by index]")))]
pub struct Flags {
    #[command(flatten)]
    of: TaskArgs,
    /// This attempt, from 1 [default: the one that decided the task, or else the newest]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    attempt: Option<u32>,
    /// Go on until the end: live for one task or a gang, and for more each as it ends
    #[arg(short, long)]
    follow: bool,
    #[command(flatten)]
    form: Form,
}

pub async fn execute(flags: Flags, access: &Access) -> Result {
    access.read(flags.follow, async |cluster| print(flags, cluster).await).await
}

async fn print(flags: Flags, cluster: &Cluster) -> Result {
    let job = flags.of.job.id;
    let output = match (flags.form.json, flags.follow) {
        (false, _) => Output::bytes(),
        (true, false) => Output::JsonArray(Default::default()),
        (true, true) => Output::JsonLines,
    };
    let tasks = match flags.of.task {
        Some(index) => vec![cluster.ask(async |client| client.task(job, index).await).await?],
        None => cluster.ask(async |client| client.tasks(job, None, None, 2).await).await?,
    };
    let is_gang = tasks.len() > 1
        && gang::size(&cluster.ask(async |client| client.job(job, Duration::ZERO).await).await?).is_some();
    match &tasks[..] {
        _ if is_gang => Gang { cluster, job, output: &output }.show(flags.attempt, flags.follow).await?,
        [task] => {
            let id = TaskId { job, index: task.index };
            let current = deciding_attempt(task).map(|attempt| attempt.number);
            match (flags.attempt, flags.follow) {
                (Some(number), true) => follow::follow_attempt(cluster, id, number, &output).await?,
                (Some(number), false) if task.attempts.iter().all(|attempt| attempt.number != number) => {
                    let made = text::count(task.attempts.len() as u64, "attempt");
                    return Err(Failure::usage(format!("{id} has no attempt {number}; it has made {made}")));
                }
                (None, true) if task.result.is_none() => {
                    follow::follow_task(cluster, id, current.unwrap_or(1), &output).await?;
                }
                (number, _) => match number.or(current) {
                    Some(number) => follow::copy_attempt(cluster, id, number, &output).await?,
                    None if *terminal::STDERR_IS_TERMINAL => terminal::note(format!("{id} has not started")),
                    None => {}
                },
            }
        }
        _ if flags.attempt.is_some() => {
            return Err(Failure::usage(format!("job {job} has several tasks; say whose attempt with --task")));
        }
        _ if flags.follow => as_they_end(cluster, job, &output).await?,
        _ => by_index(cluster, job, &output).await?,
    }
    output.finish()?;
    Ok(Exit::Success)
}

async fn as_they_end(cluster: &Cluster, job: JobId, output: &Output) -> Result<()> {
    let mut feed = Feed::new(cluster, job);
    loop {
        let page = feed.next(LONG_POLL).await?;
        follow::print_ended(cluster, job, &page.ended, output).await?;
        if page.job.state.has_ended() && !page.more {
            return Ok(());
        }
    }
}

/// Where the output of a task is to be had.
enum Source {
    Spooled { offset: u64, bytes: u32 },
    Running { attempt: u32 },
}

/// The feed carries small output in bulk, but in the order of ending. It waits in a file to be put in order.
async fn by_index(cluster: &Cluster, job: JobId, output: &Output) -> Result<()> {
    // Listed before the feed, so that a task that ends meanwhile is in both and not in neither.
    let mut sources = running(cluster, job).await?;
    let spool = tempfile::tempfile().map_err(Error::Spool)?;
    let (mut feed, mut writer, mut offset) = (Feed::new(cluster, job), BufWriter::new(&spool), 0);
    loop {
        let page = feed.next(Duration::ZERO).await?;
        for task in page.ended.iter().filter(|task| task.stdout.bytes + task.stderr.bytes > 0) {
            let record = serde_json::to_vec(task).map_err(Failure::usage)?;
            writer.write_all(&record).map_err(Error::Spool)?;
            sources.push((task.index, Source::Spooled { offset, bytes: record.len() as u32 }));
            offset += record.len() as u64;
        }
        if !page.more {
            break;
        }
    }
    writer.flush().map_err(Error::Spool)?;
    sources.reverse();
    sources.sort_by_key(|(index, _)| *index);
    sources.dedup_by_key(|(index, _)| *index);

    let mut batch: Vec<EndedTask> = Vec::new();
    for (index, source) in sources {
        if batch.len() >= PAGE || matches!(source, Source::Running { .. }) {
            follow::print_ended(cluster, job, &std::mem::take(&mut batch), output).await?;
        }
        match source {
            Source::Spooled { offset, bytes } => {
                let mut record = vec![0; bytes as usize];
                spool.read_exact_at(&mut record, offset).map_err(Error::Spool)?;
                batch.push(serde_json::from_slice(&record).map_err(Failure::usage)?);
            }
            Source::Running { attempt } => {
                follow::copy_attempt(cluster, TaskId { job, index }, attempt, output).await?;
                output.separate()?;
            }
        }
    }
    follow::print_ended(cluster, job, &batch, output).await
}

async fn running(cluster: &Cluster, job: JobId) -> Result<Vec<(TaskIndex, Source)>> {
    let mut sources = Vec::new();
    roster::each_page(cluster, job, Some(TaskState::Running), |page| {
        let attempts = page.iter().filter_map(|task| Some((task.index, deciding_attempt(task)?.number)));
        sources.extend(attempts.map(|(index, attempt)| (index, Source::Running { attempt })));
        Ok(())
    })
    .await?;
    Ok(sources)
}
