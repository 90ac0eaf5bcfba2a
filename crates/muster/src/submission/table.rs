//! A job's `each`, checked to its last row and kept in a file that can be sent more than once.

use std::{
    fs::File,
    io::{self, Read, Seek, Write},
    path::Path,
    sync::Arc,
};

use muster_client::Error;
use muster_model::{Params, each::Reader, job_file::Each};

use super::PREVIEW_TASKS;
use crate::failure::{Failure, Result};
use crate::input::STDIN;

pub struct Table {
    /// Its ending gives the format.
    pub name: String,
    pub file: Arc<File>,
    pub columns: Vec<String>,
    pub rows: u32,
    pub first_rows: Vec<Params>,
}

impl Table {
    pub fn read(each: &Each) -> Result<Self> {
        match each {
            Each::Path(path) if path == STDIN => Self::from_pipe("stdin", io::stdin()),
            Each::Path(path) => {
                let unreadable = |error| Failure::usage(format!("cannot read the each file {path}: {error}"));
                let file = File::open(path).map_err(unreadable)?;
                match file.metadata().map_err(unreadable)? {
                    found if found.is_dir() => Err(unreadable(io::ErrorKind::IsADirectory.into())),
                    // Files under /proc have content and no size.
                    found if found.is_file() && found.len() > 0 => Self::from_file(path, file),
                    _ => Self::from_pipe(path, file),
                }
            }
            Each::Prefix(prefix) => Self::from_file("each.jsonl", super::objects::list(prefix)?),
            Each::Rows { columns, rows } => {
                Self::from_file("each.jsonl", json_lines(columns, rows).map_err(Error::Spool)?)
            }
        }
    }

    fn from_file(path: &str, file: File) -> Result<Self> {
        let file = Arc::new(file);
        Self::check(path, file.clone(), file)
    }

    fn from_pipe(path: &str, input: impl Read) -> Result<Self> {
        let copy = Arc::new(tempfile::tempfile().map_err(Error::Spool)?);
        Self::check(path, Tee { input, copy: &copy }, copy.clone())
    }

    fn check(path: &str, input: impl Read, file: Arc<File>) -> Result<Self> {
        let reader = Reader::new(path, input)?;
        let name = Path::new(path).file_name().map_or(path.into(), |name| name.to_string_lossy()).into_owned();
        let mut table = Self { name, file, columns: reader.columns().to_vec(), rows: 0, first_rows: Vec::new() };
        for row in reader {
            let row = row?;
            table.rows += 1;
            if table.rows <= PREVIEW_TASKS {
                table.first_rows.push(table.columns.iter().cloned().zip(row).collect());
            }
        }
        Ok(table)
    }
}

fn json_lines(columns: &[String], rows: &[Vec<String>]) -> io::Result<File> {
    let mut lines = String::new();
    for row in rows {
        let object = columns.iter().cloned().zip(row.iter().cloned()).collect::<serde_json::Value>();
        lines += &format!("{object}\n");
    }
    let mut file = tempfile::tempfile()?;
    file.write_all(lines.as_bytes())?;
    file.rewind()?;
    Ok(file)
}

struct Tee<'a, R> {
    input: R,
    copy: &'a File,
}

impl<R: Read> Read for Tee<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.input.read(buffer)?;
        self.copy.write_all(&buffer[..read]).map_err(|error| io::Error::other(Error::Spool(error).to_string()))?;
        Ok(read)
    }
}
