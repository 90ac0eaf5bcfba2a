//! A file that is being written, and that takes its name from its content.

use std::{
    fs::File,
    io::{self, BufWriter, Write},
    path::Path,
};

use muster_model::FileId;
use ring::digest;
use tempfile::NamedTempFile;

/// Dropping it removes the file.
pub struct Draft {
    file: BufWriter<NamedTempFile>,
    hash: digest::Context,
}

impl Draft {
    pub fn new(folder: &Path) -> io::Result<Self> {
        let file = BufWriter::with_capacity(256 << 10, NamedTempFile::new_in(folder)?);
        Ok(Self { file, hash: digest::Context::new(&digest::SHA256) })
    }

    /// For reading, once all is written.
    pub fn written(&mut self) -> io::Result<&File> {
        self.file.flush()?;
        Ok(self.file.get_ref().as_file())
    }

    /// The content is durable afterwards.
    pub fn finish(self) -> io::Result<(FileId, NamedTempFile)> {
        let file = self.file.into_inner().map_err(io::IntoInnerError::into_error)?;
        file.as_file().sync_data()?;
        Ok((FileId::try_from(hex::encode(self.hash.finish())).map_err(io::Error::other)?, file))
    }
}

impl Write for Draft {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.file.write(bytes)?;
        self.hash.update(&bytes[..written]);
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}
