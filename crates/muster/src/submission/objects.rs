//! An `each` that is a prefix. It is listed here, once, with the caller's credentials.

use std::{
    fs::File,
    io::{self, BufWriter, Seek, Write},
    thread,
};

use muster_client::Error;
use muster_model::limits;
use muster_storage::{Location, Object, Settings, Storage, patiently};
use serde_json::json;

use crate::{
    cluster::block_on,
    failure::{Failure, Result},
};

const RETRIES: u32 = 5;

/// As JSON Lines.
pub fn list(prefix: &Location) -> Result<File> {
    let unlisted = |cause: &dyn std::fmt::Display| Failure::usage(format!("each: cannot list {prefix}: {cause}"));
    let listing = async {
        let (storage, mut retries) = (Storage::new(Settings::from_environment()), 0..RETRIES);
        let list = || storage.list(prefix, limits::TASKS_IN_A_JOB as usize);
        patiently(list, |_| retries.next().is_some()).await.map_err(|error| unlisted(&error))
    };
    // The caller's own runtime cannot be entered twice.
    let objects = thread::scope(|scope| scope.spawn(|| block_on(listing)).join());
    let objects = objects.unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
    if objects.is_empty() {
        return Err(Failure::usage(format!("each: there is no object under {prefix}, so the job would have no tasks")));
    }
    Ok(write(prefix, &objects).map_err(Error::Spool)?)
}

fn write(prefix: &Location, objects: &[Object]) -> io::Result<File> {
    let mut lines = BufWriter::new(tempfile::tempfile()?);
    for Object { location, .. } in objects {
        writeln!(lines, "{}", json!({"name": location.below(prefix), "url": location}))?;
    }
    let mut file = lines.into_inner()?;
    file.rewind()?;
    Ok(file)
}
