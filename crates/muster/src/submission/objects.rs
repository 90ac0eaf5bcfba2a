//! An `each` that is a prefix. It is listed here, once, with the caller's credentials.

use std::thread;

use muster_model::limits;
use muster_storage::{Location, Object, Settings, Storage, patiently};

use crate::{
    cluster::block_on,
    failure::{Failure, Result},
};

pub const COLUMNS: [&str; 2] = ["name", "url"];
const RETRIES: u32 = 5;

/// A row for each object.
pub fn list(prefix: &Location) -> Result<impl Iterator<Item = [String; 2]>> {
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
    let row = |Object { location, .. }| [location.below(prefix).to_owned(), location.to_string()];
    Ok(objects.into_iter().map(row))
}
