//! Puts the inputs that the agent has gathered into a task's working folder.

use std::{fs, io, os::unix::fs::MetadataExt, path::Path};

use muster_model::{AssignmentId, exit::End};
use rustix::io::Errno;

use crate::{layout::Layout, program::is_the_nodes, remove_tree};

pub fn place(layout: &Layout, id: AssignmentId, folder: &Path) -> Result<(), End> {
    let gathered = layout.inputs(id);
    let placed = match fs::metadata(folder) {
        Ok(_) => place_all(&gathered, folder, &format!(".muster-input-{id}")),
        Err(error) => Err(End::CannotStart(format!("cannot enter the workdir {folder:?}: {error}"))),
    };
    // What stays is swept by the next agent.
    let _ = remove_tree(&gathered);
    placed
}

fn place_all(from: &Path, to: &Path, draft_name: &str) -> Result<(), End> {
    let unreadable = |error| End::NodeFault(format!("cannot read the downloaded inputs: {error}"));
    for entry in fs::read_dir(from).map_err(unreadable)? {
        let entry = entry.map_err(unreadable)?;
        let found = entry.metadata().map_err(unreadable)?;
        let (source, target) = (entry.path(), to.join(entry.file_name()));
        if found.is_dir() {
            fs::create_dir_all(&target).map_err(|error| blame(&target, &error))?;
            place_all(&source, &target, draft_name)?;
        } else if found.nlink() > 1 || fs::rename(&source, &target).is_err() {
            // The cache keeps its own copy. Tasks that share a workdir never see half of one.
            let draft = to.join(draft_name);
            let copied = fs::copy(&source, &draft).and_then(|_| fs::rename(&draft, &target));
            copied.inspect_err(|_| drop(fs::remove_file(&draft))).map_err(|error| blame(&target, &error))?;
        }
    }
    Ok(())
}

fn blame(target: &Path, error: &io::Error) -> End {
    let cause = format!("cannot write the input {target:?}: {error}");
    if Errno::from_io_error(error).is_some_and(is_the_nodes) { End::NodeFault(cause) } else { End::CannotStart(cause) }
}
