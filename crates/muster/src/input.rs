//! The job or pool file that `-f` names.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use muster_model::limits;

use crate::failure::{Failure, Result};

/// In place of a file's name.
pub const STDIN: &str = "-";

pub struct Input {
    /// For messages.
    pub name: String,
    pub bytes: Vec<u8>,
    /// Where the relative paths in it start.
    pub folder: PathBuf,
}

impl Input {
    /// `kind` is a word such as `job`.
    pub fn read(kind: &str, path: &Path) -> Result<Self> {
        let (name, input) = match path.to_string_lossy() {
            name if name == STDIN => ("stdin".into(), Ok(Box::new(io::stdin()) as Box<dyn Read>)),
            name => (name, File::open(path).map(|file| Box::new(file) as _)),
        };
        let mut bytes = Vec::new();
        // One byte past the limit is enough for the reader to refuse it.
        input
            .and_then(|input| input.take(limits::JOB_FILE.0 + 1).read_to_end(&mut bytes))
            .map_err(|error| Failure::usage(format!("cannot read the {kind} file {name}: {error}")))?;
        // A pipe such as /dev/fd/63 has no neighbours.
        let has_neighbours = path.is_file() && !path.starts_with("/dev/fd") && path != Path::new("/dev/stdin");
        let folder = path.parent().filter(|_| has_neighbours).unwrap_or(Path::new(""));
        Ok(Self { name: name.into_owned(), bytes, folder: folder.to_owned() })
    }
}
