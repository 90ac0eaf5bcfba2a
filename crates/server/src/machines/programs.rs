//! The programs that machines run as their agent. Each is a copy under its SHA-256, so that its path holds the same
//! bytes through an upgrade of the server.

use std::{
    collections::HashMap,
    fs::{self, File, Permissions},
    io::{self, BufReader, Read},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use muster_model::FileId;
use tokio::sync::Mutex;

use crate::{
    blocking::blocking,
    files::{Files, Kind},
    hashing::Hashing,
};

#[derive(Clone)]
pub struct Program {
    pub path: PathBuf,
    pub sha256: String,
}

pub struct Programs {
    folder: PathBuf,
    files: Arc<Files>,
    /// `None` is the server's own. The folder changes only under this lock.
    ready: Arc<Mutex<HashMap<Option<FileId>, Program>>>,
}

impl Programs {
    pub fn new(folder: PathBuf, files: Arc<Files>) -> Self {
        Self { folder, files, ready: Arc::default() }
    }

    pub async fn get(&self, agent: Option<FileId>) -> io::Result<Program> {
        let mut ready = self.ready.clone().lock_owned().await;
        if let Some(program) = ready.get(&agent) {
            return Ok(program.clone());
        }
        let (folder, files) = (self.folder.clone(), self.files.clone());
        // The copy is finished and kept even if the call that wanted it has timed out.
        let copied = blocking(move || {
            let program = match &agent {
                Some(id) => unpack(&files.fetch(Kind::Upload, id)?, &folder),
                // This very build, even if its file has been replaced since.
                None => keep(File::open("/proc/self/exe")?, &folder),
            }?;
            ready.insert(agent, program.clone());
            Ok(program)
        });
        copied.await.map_err(|error: io::Error| io::Error::other(format!("cannot copy the agent's program: {error}")))
    }

    /// Removes those that this server has not used. Call it while there is no machine that could still run one.
    pub async fn remove_old(&self) -> io::Result<()> {
        let (ready, folder) = (self.ready.clone().lock_owned().await, self.folder.clone());
        blocking(move || {
            for path in fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()) {
                if !ready.values().any(|program| program.path.starts_with(&path)) {
                    if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }?;
                }
            }
            Ok(())
        })
        .await
    }
}

fn unpack(archive: &Path, folder: &Path) -> io::Result<Program> {
    let mut archive = tar::Archive::new(File::open(archive)?);
    let first = archive.entries()?.next().transpose()?;
    let file = first.filter(|entry| entry.header().entry_type().is_file() && entry.size() > 0);
    keep(file.ok_or_else(|| io::Error::other("`agent` is empty, or is not one file"))?, folder)
}

fn keep(source: impl Read, folder: &Path) -> io::Result<Program> {
    fs::create_dir_all(folder)?;
    let mut draft = Hashing::new(tempfile::NamedTempFile::new_in(folder)?);
    io::copy(&mut BufReader::with_capacity(256 << 10, source), &mut draft)?;
    let (draft, sha256) = draft.finish();
    draft.as_file().set_permissions(Permissions::from_mode(0o755))?;
    fs::create_dir_all(folder.join(&sha256))?;
    // Every start of the server writes it afresh, so it needs no fsync.
    let path = folder.join(&sha256).join("muster");
    draft.into_temp_path().persist(&path)?;
    Ok(Program { path, sha256 })
}
