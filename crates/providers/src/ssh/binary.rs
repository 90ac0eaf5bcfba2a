//! The agent's program, known by its content.

use std::{
    fs::{self, File},
    io::{self, Read},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::{Mutex, PoisonError},
};

use ring::digest::{Context, SHA256};

#[derive(Clone)]
pub struct Binary {
    path: PathBuf,
    pub size: u64,
    pub digest: String,
    /// Changes when the file does.
    version: (u64, i64, i64),
}

/// So that launches which run at once read the file once.
#[derive(Default)]
pub struct LastBinary(Mutex<Option<Binary>>);

fn version(file: &fs::Metadata) -> (u64, i64, i64) {
    (file.ino(), file.mtime(), file.mtime_nsec())
}

fn unreadable(path: &Path, error: &io::Error) -> String {
    format!("cannot read the agent's program {path:?}: {error}")
}

impl LastBinary {
    pub fn at(&self, path: &Path) -> Result<Binary, String> {
        let mut last = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        match last.take().filter(|last| last.path == path && last.open().is_ok()) {
            Some(same) => Ok(last.insert(same).clone()),
            None => Ok(last.insert(Binary::read(path).map_err(|error| unreadable(path, &error))?).clone()),
        }
    }
}

impl Binary {
    fn read(path: &Path) -> io::Result<Self> {
        let (mut file, mut hash, mut buffer) = (File::open(path)?, Context::new(&SHA256), vec![0; 256 << 10]);
        let found = file.metadata()?;
        while let count @ 1.. = file.read(&mut buffer)? {
            hash.update(&buffer[..count]);
        }
        let digest = hex::encode(&hash.finish().as_ref()[..16]);
        Ok(Self { path: path.to_owned(), size: found.len(), digest, version: version(&found) })
    }

    pub fn open(&self) -> Result<File, String> {
        let same = |file: File| match version(&file.metadata()?) == self.version {
            true => Ok(file),
            false => Err(io::Error::other("it has just been replaced")),
        };
        File::open(&self.path).and_then(same).map_err(|error| unreadable(&self.path, &error))
    }
}
