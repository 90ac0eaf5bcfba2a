//! A file that is being written, and that takes its name from its content.

use std::{
    fs::File,
    io::{self, BufWriter, Write},
    path::Path,
};

use muster_model::FileId;
use tempfile::NamedTempFile;

use crate::hashing::Hashing;

/// Dropping it removes the file.
pub struct Draft(Hashing<BufWriter<NamedTempFile>>);

impl Draft {
    pub fn new(folder: &Path) -> io::Result<Self> {
        Ok(Self(Hashing::new(BufWriter::with_capacity(256 << 10, NamedTempFile::new_in(folder)?))))
    }

    /// For reading, once all is written.
    pub fn written(&mut self) -> io::Result<&File> {
        self.flush()?;
        Ok(self.0.get_ref().get_ref().as_file())
    }

    /// The content is durable afterwards.
    pub fn finish(self) -> io::Result<(FileId, NamedTempFile)> {
        let (file, sha256) = self.0.finish();
        let file = file.into_inner().map_err(io::IntoInnerError::into_error)?;
        file.as_file().sync_data()?;
        Ok((FileId::try_from(sha256).map_err(io::Error::other)?, file))
    }
}

impl Write for Draft {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
