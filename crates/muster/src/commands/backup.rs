//! `muster backup` and `muster restore`.

use std::{
    fs::File,
    io::{self, Seek},
    path::{Path, PathBuf},
};

use clap::Args;
use muster_client::Error;
use muster_model::Size;
use muster_server::backup::{self, Destination};

use crate::{
    cli::Access,
    cluster::Patience,
    daemon::keeping::Places,
    failure::{Exit, Failure, Result},
    terminal::{self, text},
};

#[derive(Args)]
pub struct BackupFlags {
    /// The file to write. One that exists is replaced only by a whole backup
    file: PathBuf,
    /// Read the data folder of a server that is stopped, instead of asking one that runs
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// With --data-dir, the cluster's PostgreSQL database
    #[arg(long, env = muster_protocol::boot::DB, hide_env_values = true, value_name = "URL")]
    db: Option<String>,
}

#[derive(Args)]
pub struct RestoreFlags {
    /// What `muster backup` wrote
    file: PathBuf,
    /// The new server's data folder, which must be empty or missing
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,
    #[command(flatten)]
    places: Places,
}

fn refusal(error: anyhow::Error) -> Failure {
    Failure::usage(format!("{error:#}"))
}

pub async fn back_up(BackupFlags { file, data_dir, db }: BackupFlags, access: &Access) -> Result {
    let unwritable = |error: io::Error| Failure::usage(format!("cannot write {}: {error}", file.display()));
    if file.metadata().is_ok_and(|found| !found.is_file()) || file.as_os_str() == "-" {
        return Err(Failure::usage(format!("{} is not a plain file; name one, such as muster.tar", file.display())));
    }
    let folder = file.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    folder.metadata().map_err(unwritable)?;
    let draft = tempfile::Builder::new().prefix(".muster-backup-").tempfile_in(folder).map_err(unwritable)?;
    let work = async {
        match &data_dir {
            Some(dir) => backup::of_stopped_server(dir, db, draft.reopen().map_err(unwritable)?).await.map_err(refusal),
            None => download(access, draft.as_file()).await,
        }
    };
    tokio::select! {
        written = work => written?,
        // So that the draft is removed.
        _ = tokio::signal::ctrl_c() => return Err(Failure::usage("interrupted; no backup was written")),
    }
    let summary = backup::verify(draft.path()).map_err(|error| refusal(error.context("the backup is of no use")))?;
    draft.as_file().sync_all().map_err(unwritable)?;
    let bytes = draft.persist(&file).map_err(|error| unwritable(error.error))?.metadata().map_err(unwritable)?.len();
    File::open(folder).and_then(|folder| folder.sync_all()).map_err(unwritable)?;
    let files = text::count(summary.files, "stored file");
    terminal::print_line(format!(
        "wrote {} ({}): the records, the authority and {files}",
        file.display(),
        Size(bytes)
    ))?;
    Ok(Exit::Success)
}

async fn download(access: &Access, file: &File) -> Result<()> {
    let cluster = access.connect(Patience::OneTry).await?;
    let download = cluster.ask(async |client| {
        let mut file = file;
        file.set_len(0).and_then(|()| file.rewind()).map_err(Error::Spool)?;
        client.backup(&mut file).await
    });
    download.await
}

pub async fn restore(RestoreFlags { file, data_dir, places }: RestoreFlags) -> Result {
    let to = Destination { data_dir: data_dir.clone(), db: places.db(), storage: places.storage.clone() };
    let restored = backup::restore(file, to).await.map_err(refusal)?;
    let (jobs, files) = (text::count(restored.jobs as u64, "job"), text::count(restored.summary.files, "stored file"));
    let made = jiff::Timestamp::from(restored.summary.made);
    terminal::print_line(format!("restored {jobs} and {files}, as they were at {made:.0}"))?;
    for job in restored.held {
        terminal::note(format!(
            "job {job} is held, since its tasks must not start twice and may have run after the backup; `muster job resume {job}` lets it go on"
        ));
    }
    let db = if places.db().is_some() { " --db URL" } else { "" };
    let folder = text::shell_word(&data_dir.to_string_lossy()).to_string();
    terminal::note(format!(
        "stop the former server, and start this one with its other flags: muster server --data-dir {folder}{db}"
    ));
    Ok(Exit::Success)
}
