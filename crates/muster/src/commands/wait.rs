//! `muster wait`.

use std::time::Duration;

use clap::Args;
use muster_model::Span;
use tokio::time::{Instant, timeout};

use crate::{
    cli::{Access, Form, JobArg},
    cluster::Patience,
    failure::{Exit, Failure, Result},
    follow::{Watch, summary},
    terminal::{self, text},
};

/// Even `--timeout 0s` looks at the job once.
const FIRST_LOOK: Duration = Duration::from_secs(1);

#[derive(Args)]
pub struct Flags {
    #[command(flatten)]
    job: JobArg,
    /// Give up after this long, such as 90s or 2h; the job goes on
    #[arg(long, value_name = "DURATION", allow_hyphen_values = true)]
    timeout: Option<Span>,
    #[command(flatten)]
    form: Form,
}

pub async fn execute(flags: Flags, access: &Access) -> Result {
    let (id, began) = (flags.job.id, Instant::now());
    let left = || flags.timeout.map_or(Duration::MAX, |limit| Duration::from(limit).saturating_sub(began.elapsed()));
    let timed_out = |state: String| {
        Failure::Said(
            Exit::TimedOut,
            format!("job {id} has not ended after {}: {state}", flags.timeout.unwrap_or_default()),
        )
    };
    let cluster = access.connect(Patience::RideOut).await?;
    let look = |wait| cluster.ask(async move |client| client.job(id, wait).await);

    let first = timeout(left().max(FIRST_LOOK), look(Duration::ZERO)).await;
    let mut job = first.map_err(|_| timed_out("the server does not answer".to_owned()))??;
    let mut watch = Watch::new(&cluster);
    while Exit::of(job.state).is_none() {
        let next_look = async {
            watch.show(&job).await;
            look(watch.wait()).await
        };
        let Ok(newer) = timeout(left(), next_look).await else { break };
        job = newer?;
    }
    drop(watch);

    let printed = if flags.form.json { terminal::print_json(&job) } else { Ok(()) };
    // The exit code is the job's, whether or not anybody reads on.
    if let Err(failure @ Failure::Said(..)) = printed {
        return Err(failure);
    }
    let exit = Exit::of(job.state).ok_or_else(|| timed_out(text::tasks(&job.tasks)))?;
    if exit != Exit::Success || *terminal::STDERR_IS_TERMINAL {
        summary::print(&cluster, &job, false).await;
    }
    Ok(exit)
}
