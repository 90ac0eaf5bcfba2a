//! Carries one attempt's outputs from the archive that its keeper packed to their store.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    sync::atomic::{AtomicBool, Ordering},
    time::{Duration, Instant},
};

use futures_util::{StreamExt, stream};
use muster_agent_core::{Input, Progress};
use muster_keeper::layout::create_private_folder;
use muster_model::{AssignmentId, data::Parcel, exit::End};
use muster_storage::{Backoff, Error, Source, Storage, Upload, patiently};
use tokio::sync::mpsc;

use super::{blame, disk_error};
use crate::{disk::Disk, events::Events};

const AT_ONCE: usize = 8;
/// How often a file may find that another writer came first, before the attempt fails.
const MOST_CHANGES: u32 = 100;
/// After this an abort is left to the next agent.
const ABORT_PATIENCE: Duration = Duration::from_secs(3600);

pub struct Carrier {
    pub id: AssignmentId,
    pub archive: PathBuf,
    /// A folder, for what is staged.
    pub notes: PathBuf,
    pub storage: Storage,
    pub disk: Disk,
    pub events: Events,
}

struct Output {
    upload: Upload,
    changes: u32,
    is_stored: bool,
}

impl Carrier {
    /// Each of `leaves` is the time until which writes may begin. It all ends when their sender goes.
    pub async fn carry(self, parcel: Parcel, mut leaves: mpsc::Receiver<Instant>) {
        let (passed, mut granted) = mpsc::channel(1);
        let relay = async {
            while let Some(until) = leaves.recv().await {
                let _ = passed.try_send(until);
            }
        };
        tokio::select! {
            biased;
            () = relay => {}
            result = self.deliver(&parcel, &mut granted) => self.tell(Progress::Ended(result)).await,
        }
        abort(&self.storage, vec![self.notes.clone()]).await;
    }

    async fn tell(&self, progress: Progress) {
        self.events.tell(Input::Parcel(self.id, progress)).await;
    }

    async fn deliver(&self, parcel: &Parcel, leaves: &mut mpsc::Receiver<Instant>) -> Result<(), End> {
        let mut outputs = self.unpack(parcel).await?;
        let mut backoff = Backoff::default();
        loop {
            if !self.step(&mut outputs, None).await? {
                backoff.pause().await;
                continue;
            }
            self.tell(Progress::Ready).await;
            let until = leaves.recv().await.unwrap_or_else(Instant::now);
            let is_smooth = self.step(&mut outputs, Some(until)).await?;
            outputs.retain(|output| !output.is_stored);
            if outputs.is_empty() {
                return Ok(());
            }
            if is_smooth { backoff = Backoff::default() } else { backoff.pause().await }
        }
    }

    /// Stages each output, or publishes it if there is leave. False if one met a setback.
    async fn step(&self, outputs: &mut [Output], until: Option<Instant>) -> Result<bool, End> {
        let is_down = AtomicBool::new(false);
        let mut steps = Vec::new();
        for output in outputs {
            let is_down = &is_down;
            steps.push(async move {
                let result = match until {
                    _ if is_down.load(Ordering::Relaxed) => return Ok(false),
                    None => self.storage.stage(&mut output.upload).await,
                    Some(_) => {
                        self.storage.publish(&mut output.upload, until).await.inspect(|()| output.is_stored = true)
                    }
                };
                let location = output.upload.location();
                match result {
                    Ok(()) | Err(Error::Late) => return Ok(true),
                    Err(Error::Changed) if output.changes < MOST_CHANGES => output.changes += 1,
                    Err(Error::Down(cause)) => {
                        is_down.store(true, Ordering::Relaxed);
                        self.tell(Progress::Hindered(format!("{location}: {cause}"))).await;
                    }
                    Err(error) => return Err(blame(&error, &format!("store the output {location}"), End::NotStored)),
                }
                Ok(false)
            });
        }
        let (mut steps, mut is_smooth) = (stream::iter(steps).buffer_unordered(AT_ONCE), true);
        while let Some(result) = steps.next().await {
            is_smooth &= result?;
        }
        Ok(is_smooth)
    }

    async fn unpack(&self, parcel: &Parcel) -> Result<Vec<Output>, End> {
        let (archive, notes, bytes) = (self.archive.clone(), self.notes.clone(), parcel.bytes);
        let files = self.disk.run(move || create_private_folder(&notes).and_then(|()| files_in(&archive, bytes))).await;
        let files = files.map_err(|error| blame(&disk_error(error), "read the packed outputs", End::NotStored))?;
        let output = |(number, (name, source)): (usize, (PathBuf, Source))| {
            let to = name.to_str().ok_or("its name is not UTF-8".to_owned()).and_then(|name| parcel.to.join(name));
            let to = to.map_err(|cause| End::NotStored(format!("cannot store the output {name:?}: {cause}")))?;
            Ok(Output {
                upload: Upload::new(source, to, self.notes.join(number.to_string())),
                changes: 0,
                is_stored: false,
            })
        };
        files.into_iter().enumerate().map(output).collect()
    }
}

fn files_in(archive: &Path, bytes: u64) -> io::Result<Vec<(PathBuf, Source)>> {
    if bytes == 0 {
        return Ok(Vec::new());
    }
    let file = File::open(archive)?;
    if file.metadata()?.len() != bytes {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    let stretch = |entry: io::Result<tar::Entry<File>>| {
        let entry = entry?;
        let source = Source { path: archive.to_owned(), offset: entry.raw_file_position(), length: entry.size() };
        Ok((entry.path()?.into_owned(), source))
    };
    tar::Archive::new(file).entries_with_seek()?.map(stretch).collect()
}

fn paths_in(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

pub fn notes_of_others(staged: &Path, session: &str) -> Vec<PathBuf> {
    let is_own = |path: &PathBuf| path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(session));
    paths_in(staged).into_iter().filter(|path| !is_own(path)).collect()
}

/// Removes what the notes in these folders name, and then the folders.
pub async fn abort(storage: &Storage, folders: Vec<PathBuf>) {
    let began = Instant::now();
    for folder in folders {
        let listed = folder.clone();
        for note in tokio::task::spawn_blocking(move || paths_in(&listed)).await.unwrap_or_default() {
            if let Err(error) = patiently(|| storage.abort(&note), |_| began.elapsed() < ABORT_PATIENCE).await {
                tracing::warn!("an unfinished upload, noted in {note:?}, stays in its store: {error}");
            }
        }
        let _ = tokio::fs::remove_dir(folder).await;
    }
}
