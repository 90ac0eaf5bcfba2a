//! Where the output of a step's tasks goes.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, Write},
    os::fd::AsFd,
    sync::{Arc, Mutex, PoisonError},
};

use anyhow::Result;

use super::request::Request;
use crate::slurm::{
    file_names::{self, Names},
    pump::CHUNK_BYTES,
};

type Shared = Arc<Mutex<File>>;

/// By name, so that each is emptied once. `srun`'s own two streams are there too.
pub struct Files {
    own: [Shared; 2],
    named: BTreeMap<String, Shared>,
}

impl Files {
    pub fn new() -> io::Result<Self> {
        let own = [io::stdout().as_fd().try_clone_to_owned()?, io::stderr().as_fd().try_clone_to_owned()?];
        Ok(Self { own: own.map(|stream| Arc::new(Mutex::new(stream.into()))), named: BTreeMap::new() })
    }

    /// For a task's standard output and standard error.
    pub fn outlets(&mut self, request: &Request, names: &Names, task: u32, tasks: u32) -> Result<[Outlet; 2]> {
        let width = (tasks - 1).to_string().len();
        let label = if request.labels { format!("{task:>width$}: ") } else { String::new() };
        let mut outlet = |pattern: Option<&String>, stream: usize| {
            let file = match pattern.map(|pattern| names.expand(pattern)) {
                None => self.own[stream].clone(),
                Some(name) if name == "all" => self.own[stream].clone(),
                Some(name) => self.open(if name == "none" { "/dev/null" } else { &name }, request.appends)?,
            };
            let is_by_line = tasks > 1 || request.labels;
            anyhow::Ok(Outlet { file, label: label.clone(), is_by_line, pending: Vec::new() })
        };
        Ok([outlet(request.output.as_ref(), 0)?, outlet(request.error.as_ref().or(request.output.as_ref()), 1)?])
    }

    fn open(&mut self, name: &str, appends: bool) -> Result<Shared> {
        if !self.named.contains_key(name) {
            self.named.insert(name.to_owned(), Arc::new(Mutex::new(file_names::create(name, appends)?)));
        }
        Ok(self.named[name].clone())
    }
}

/// One stream of one task.
pub struct Outlet {
    file: Shared,
    label: String,
    /// So that the lines of several tasks do not mix.
    is_by_line: bool,
    pending: Vec<u8>,
}

impl Outlet {
    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.pending.extend_from_slice(bytes);
        let whole = self.pending.iter().rposition(|byte| matches!(byte, b'\n' | b'\r')).map_or(0, |last| last + 1);
        let holds_back = self.is_by_line && self.pending.len() - whole < CHUNK_BYTES;
        self.pass_on(if holds_back { whole } else { self.pending.len() })
    }

    pub fn finish(&mut self) -> io::Result<()> {
        self.pass_on(self.pending.len())
    }

    fn pass_on(&mut self, count: usize) -> io::Result<()> {
        let lines = self.pending[..count].split_inclusive(|byte| *byte == b'\n');
        let text = Vec::from_iter(lines.flat_map(|line| [self.label.as_bytes(), line])).concat();
        self.pending.drain(..count);
        self.file.lock().unwrap_or_else(PoisonError::into_inner).write_all(&text)
    }
}
