//! `muster fetch`.

use std::{
    io::Seek,
    path::{Path, PathBuf},
    time::Duration,
};

use clap::Args;
use futures_util::{StreamExt, stream};
use muster_client::{
    Error,
    unpack::{Folder, Unpacked},
};
use muster_model::{JobId, JobState, Size, TaskIndex};
use muster_protocol::api::Job;
use serde::Serialize;

use crate::{
    cli::{Access, Form, JobArg},
    cluster::{Cluster, Patience},
    failure::{Exit, Failure, Result},
    follow::Feed,
    terminal::{self, text},
};

const AT_ONCE: usize = 8;
/// A larger archive waits on disk until it is whole.
const IN_MEMORY_BYTES: usize = 1 << 20;

#[derive(Args)]
pub struct Flags {
    #[command(flatten)]
    job: JobArg,
    /// The folder to write into, which is made if need be
    dir: PathBuf,
    #[command(flatten)]
    form: Form,
}

#[derive(Default, Serialize)]
pub struct Fetched {
    tasks: u64,
    files: u64,
    bytes: u64,
}

pub async fn execute(flags: Flags, access: &Access) -> Result {
    let id = flags.job.id;
    let cluster = access.connect(Patience::RideOut).await?;
    let (job, fetched) = download(&cluster, id, &flags.dir).await?;

    if flags.form.json {
        terminal::print_json(&fetched)?;
    } else {
        let (files, tasks) = (text::count(fetched.files, "file"), text::count(fetched.tasks, "task"));
        terminal::print_line(format!(
            "fetched {files} ({}) of {tasks} into {}",
            Size(fetched.bytes),
            flags.dir.display()
        ))?;
    }
    if !job.state.has_ended() {
        terminal::note(format!("job {id} is still {}; fetch again after `muster wait {id}`", job.state));
    } else if job.state != JobState::Succeeded {
        terminal::note(format!("job {id} did not succeed, so files may be missing; see `muster why {id}`"));
    } else if fetched.tasks == 0 {
        terminal::note(format!("no file matched the job's `outputs`; `muster job show {id}` has the patterns"));
    }
    Ok(Exit::Success)
}

/// Also gives the job as it stood at the end.
pub async fn download(cluster: &Cluster, id: JobId, dir: &Path) -> Result<(Job, Fetched)> {
    let job = cluster.ask(async |client| client.job(id, Duration::ZERO).await).await?;
    if let Some(url) = job.spec.as_ref().and_then(|spec| spec["output_to"].as_str()) {
        return Err(Failure::usage(format!(
            "job {id} stores its outputs under {url}, not on the server; copy them with that store's own tool"
        )));
    }
    if job.spec.is_some_and(|spec| spec["outputs"].as_array().is_none_or(Vec::is_empty)) {
        return Err(Failure::usage(format!(
            "job {id} has no `outputs`, so it kept no files; submit it with --output PATTERN, or see `muster logs {id}`"
        )));
    }
    let folder = Folder::create(dir)?;
    let (mut feed, mut fetched) = (Feed::new(cluster, id), Fetched::default());
    let job = loop {
        let page = feed.next(Duration::ZERO).await?;
        let kept = page.ended.iter().filter(|task| task.outputs_bytes > 0);
        let mut fetches =
            stream::iter(kept.map(|task| fetch(cluster, id, task.index, &folder))).buffer_unordered(AT_ONCE);
        while let Some(unpacked) = fetches.next().await.transpose()? {
            fetched.tasks += 1;
            fetched.files += unpacked.files;
            fetched.bytes += unpacked.bytes;
        }
        if !page.more {
            break page.job;
        }
    };
    Ok((job, fetched))
}

async fn fetch(cluster: &Cluster, job: JobId, index: TaskIndex, folder: &Folder) -> Result<Unpacked> {
    let archive = cluster.ask(async |client| {
        let mut archive = tempfile::spooled_tempfile(IN_MEMORY_BYTES);
        client.outputs(job, index, &mut archive).await?;
        archive.rewind().map_err(Error::Spool)?;
        Ok(archive)
    });
    let unpacked = folder.unpack(&index.to_string(), archive.await?)?;
    if let Some(first) = unpacked.left_out.first() {
        let others = match unpacked.left_out.len() - 1 {
            0 => String::new(),
            more => format!(" and {more} more"),
        };
        terminal::note(format!(
            "warning: task {index}: left out {first:?}{others}: not a plain file inside its folder"
        ));
    }
    Ok(unpacked)
}
