//! A job's `each`, checked to its last row and kept in a file that can be sent more than once.

use std::{
    fs::File,
    io::{self, BufWriter, Read, Seek, Write},
    path::Path,
    sync::Arc,
};

use muster_client::Error;
use muster_model::{
    JobSpec, Params,
    each::Reader,
    job_file::{Each, uses_column},
};
use serde_json::json;

use super::{PREVIEW_TASKS, objects};
use crate::{
    failure::{Failure, Result},
    input::STDIN,
};

pub struct Table {
    /// Its ending gives the format.
    pub name: String,
    pub file: Arc<File>,
    pub columns: Vec<String>,
    pub rows: u32,
    pub first_rows: Vec<Params>,
    pub warnings: Vec<String>,
}

impl Table {
    pub fn read(each: &Each, spec: &JobSpec) -> Result<Self> {
        match each {
            Each::Path(path) if path == STDIN => Self::from_pipe("stdin", io::stdin(), spec),
            Each::Path(path) => {
                let unreadable = |error| Failure::usage(format!("cannot read the each file {path}: {error}"));
                let file = File::open(path).map_err(unreadable)?;
                match file.metadata().map_err(unreadable)? {
                    found if found.is_dir() => Err(unreadable(io::ErrorKind::IsADirectory.into())),
                    // Files under /proc have content and no size.
                    found if found.is_file() && found.len() > 0 => Self::from_file(path, file, spec),
                    _ => Self::from_pipe(path, file, spec),
                }
            }
            Each::Prefix(prefix) => Self::from_rows(&objects::COLUMNS.map(String::from), objects::list(prefix)?, spec),
            Each::Rows { columns, rows } => Self::from_rows(columns, rows, spec),
        }
    }

    fn from_rows(columns: &[String], rows: impl IntoIterator<Item: AsRef<[String]>>, spec: &JobSpec) -> Result<Self> {
        let mut lines = JsonLines::new().map_err(Error::Spool)?;
        rows.into_iter().try_for_each(|row| lines.add(columns, row.as_ref())).map_err(Error::Spool)?;
        Self::from_file("each.jsonl", lines.finish().map_err(Error::Spool)?, spec)
    }

    fn from_file(path: &str, file: File, spec: &JobSpec) -> Result<Self> {
        let file = Arc::new(file);
        Self::check(path, file.clone(), file, spec)
    }

    fn from_pipe(path: &str, input: impl Read, spec: &JobSpec) -> Result<Self> {
        let copy = Arc::new(tempfile::tempfile().map_err(Error::Spool)?);
        Self::check(path, Tee { input, copy: &copy }, copy.clone(), spec)
    }

    fn check(path: &str, input: impl Read, file: Arc<File>, spec: &JobSpec) -> Result<Self> {
        let mut reader = Reader::wanting(path, input, &|column| uses_column(spec, column))?;
        let name = Path::new(path).file_name().map_or(path.into(), |name| name.to_string_lossy()).into_owned();
        let columns = reader.columns().to_vec();
        let mut table = Self { name, file, columns, rows: 0, first_rows: Vec::new(), warnings: Vec::new() };
        // The server gets the table without its job, so it could not always tell the title from the header.
        let mut untitled = reader.has_title().then(JsonLines::new).transpose().map_err(Error::Spool)?;
        for row in &mut reader {
            let row = row?;
            if let Some(lines) = &mut untitled {
                lines.add(&table.columns, &row).map_err(Error::Spool)?;
            }
            table.rows += 1;
            if table.rows <= PREVIEW_TASKS {
                table.first_rows.push(table.columns.iter().cloned().zip(row).collect());
            }
        }
        if let Some(lines) = untitled {
            (table.name, table.file) = ("each.jsonl".to_owned(), Arc::new(lines.finish().map_err(Error::Spool)?));
        }
        Ok(Self { warnings: reader.warnings(), ..table })
    }
}

/// A temporary file of rows, with the columns in their order.
struct JsonLines(BufWriter<File>);

impl JsonLines {
    fn new() -> io::Result<Self> {
        tempfile::tempfile().map(BufWriter::new).map(Self)
    }

    fn add(&mut self, columns: &[String], row: &[String]) -> io::Result<()> {
        let members = columns.iter().zip(row).map(|(name, value)| format!("{}:{}", json!(name), json!(value)));
        writeln!(self.0, "{{{}}}", members.collect::<Vec<_>>().join(","))
    }

    fn finish(self) -> io::Result<File> {
        let mut file = self.0.into_inner()?;
        file.rewind()?;
        Ok(file)
    }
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
