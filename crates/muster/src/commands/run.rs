//! `muster run`.

use std::time::Duration;

use muster_model::{JobId, JobState, TaskId};
use muster_protocol::api::Job;

use super::interrupt::Interrupts;
use crate::{
    cli::{Access, Form},
    cluster::{Cluster, Patience},
    failure::{Exit, Failure, Result},
    follow::{self, Feed, Output, Watch, gang::Gang, summary},
    submission::{JobFlags, Submission},
    terminal,
};

/// A task that ends within this time is shown from one answer, with no stream set up for it.
const BRIEF: Duration = Duration::from_millis(50);

pub async fn execute(flags: JobFlags, access: &Access) -> Result {
    let location = access.locate()?;
    let mut submission = Submission::prepare(&flags, &location)?;
    if flags.dry_run {
        return submission.preview(Form { json: false });
    }
    let cluster = Cluster::connect(&location, Patience::RideOut).await?;
    submission.send_files(&cluster).await?;

    // From here on a job may exist, so Ctrl-C must no longer simply end the process.
    let interrupts = Interrupts::catch(location)?;
    let job = submission.submit(&cluster).await?.id;
    interrupts.aim_at(job);
    submission.warn_of_caveats(&cluster).await;

    let spec = submission.spec();
    let shown = match spec.indexes.at(0).filter(|_| spec.indexes.count() == 1) {
        Some(index) => show_task(&cluster, TaskId { job, index }).await,
        None if spec.gang.is_some() => show_gang(&cluster, job).await,
        None => show_tasks(&cluster, job).await,
    };
    let job = match shown {
        Err(Failure::ClosedPipe) => return Ok(Exit::Unheard),
        shown => shown?,
    };
    let is_transparent = job.tasks.total() == 1 && job.state == JobState::Succeeded && !*terminal::STDERR_IS_TERMINAL;
    if !is_transparent {
        summary::print(&cluster, &job, job.tasks.total() == 1).await;
        if !spec.run.outputs.is_empty() && spec.run.output_to.is_none() && job.tasks.succeeded > 0 {
            terminal::say(format!("  muster fetch {} DIR", job.id));
        }
    }
    Ok(Exit::of(job.state).unwrap_or(Exit::JobFailed))
}

async fn show_tasks(cluster: &Cluster, job: JobId) -> Result<Job> {
    let (mut feed, mut watch, output) = (Feed::new(cluster, job), Watch::new(cluster), Output::bytes());
    let mut wait = Duration::ZERO;
    loop {
        let page = feed.next(wait).await?;
        follow::print_ended(cluster, job, &page.ended, &output).await?;
        if !page.more && Exit::of(page.job.state).is_some() {
            return Ok(page.job);
        }
        watch.show(&page.job).await;
        wait = watch.wait();
    }
}

async fn show_task(cluster: &Cluster, task: TaskId) -> Result<Job> {
    let output = Output::bytes();
    let page = Feed::new(cluster, task.job).next(BRIEF).await?;
    let took_one_attempt = page.ended.iter().any(|ended| ended.attempt.as_ref().is_some_and(|only| only.number == 1));
    if page.job.state.has_ended() && took_one_attempt {
        follow::print_ended(cluster, task.job, &page.ended, &output).await?;
        return Ok(page.job);
    }

    show_live(cluster, task.job, &output, follow::follow_task(cluster, task, 1, &output)).await
}

async fn show_gang(cluster: &Cluster, job: JobId) -> Result<Job> {
    let output = &Output::bytes();
    show_live(cluster, job, output, Gang { cluster, job, output }.follow(1)).await
}

/// `bytes` writes to `output` until the job's tasks have ended.
async fn show_live(
    cluster: &Cluster,
    id: JobId,
    output: &Output,
    bytes: impl Future<Output = Result<()>>,
) -> Result<Job> {
    let mut bytes = std::pin::pin!(bytes);
    let mut end = std::pin::pin!(async {
        let mut watch = Watch::new(cluster);
        loop {
            let job = cluster.ask(async |client| client.job(id, watch.wait()).await).await?;
            if Exit::of(job.state).is_some() {
                return Result::Ok(job);
            }
            // A task that talks shows its own progress.
            if output.has_begun() {
                watch.hide_bar();
            }
            watch.show(&job).await;
        }
    });
    tokio::select! {
        shown = &mut bytes => shown.and(Ok(end))?.await,
        job = &mut end => match job? {
            job if job.state.has_ended() => bytes.await.and(Ok(job)),
            held => Ok(held),
        },
    }
}
