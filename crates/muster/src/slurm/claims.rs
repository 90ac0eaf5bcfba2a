//! What the running `srun`s of a job hold. Each keeps a file locked, so a claim ends with its process.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::Path,
};

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Share {
    pub rank: usize,
    pub tasks: u32,
    pub cpus: u32,
    /// Positions among the node's GPUs.
    pub gpus: Vec<u32>,
}

#[derive(Serialize, Deserialize)]
pub struct Claim {
    pub pid: u32,
    pub shares: Vec<Share>,
}

/// While it lives, nobody else reads or makes a claim.
pub struct Claims<'a> {
    folder: &'a Path,
    /// Has a byte for each step so far.
    counter: File,
    pub live: Vec<Claim>,
}

impl<'a> Claims<'a> {
    pub fn lock(folder: &'a Path) -> io::Result<Self> {
        let counter = File::options().create(true).append(true).open(folder.join("counter"))?;
        counter.lock()?;
        let mut live = Vec::new();
        for entry in fs::read_dir(folder.join("steps"))? {
            let path = entry?.path();
            if File::open(&path)?.try_lock().is_ok() {
                fs::remove_file(&path)?;
            } else {
                live.push(serde_json::from_slice(&fs::read(&path)?)?);
            }
        }
        Ok(Self { folder, counter, live })
    }

    /// The step's number, and the file that holds its claim.
    pub fn add(mut self, shares: &[Share]) -> io::Result<(u64, File)> {
        let step = self.counter.metadata()?.len();
        self.counter.write_all(b".")?;
        let mut file = File::create(self.folder.join("steps").join(step.to_string()))?;
        file.lock()?;
        file.write_all(&serde_json::to_vec(&Claim { pid: std::process::id(), shares: shares.to_vec() })?)?;
        Ok((step, file))
    }
}
