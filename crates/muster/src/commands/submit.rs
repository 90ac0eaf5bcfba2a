//! `muster submit`.

use clap::Args;

use crate::{
    cli::{Access, Form},
    cluster::{Cluster, Patience},
    failure::{Exit, Result},
    submission::{JobFlags, Submission},
    terminal,
};

#[derive(Args)]
pub struct Flags {
    #[command(flatten)]
    job: JobFlags,
    #[command(flatten)]
    form: Form,
}

pub async fn execute(flags: Flags, access: &Access) -> Result {
    let location = access.locate()?;
    let mut submission = Submission::prepare(&flags.job, &location)?;
    if flags.job.dry_run {
        return submission.preview(flags.form);
    }
    let cluster = Cluster::connect(&location, Patience::RideOut).await?;
    submission.send_files(&cluster).await?;
    let job = submission.submit(&cluster).await?;
    if flags.form.json { terminal::print_json(&job) } else { terminal::print_line(job.id) }?;
    submission.warn_of_caveats(&cluster).await;
    Ok(Exit::Success)
}
