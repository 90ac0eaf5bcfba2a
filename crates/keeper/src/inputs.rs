//! Puts the inputs that the agent has gathered into a task's working folder.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::MetadataExt,
    path::Path,
};

use muster_model::{AssignmentId, exit::End};
use muster_user::{User, acting};
use rustix::io::Errno;

use crate::{layout::Layout, program::is_the_nodes, remove_tree};

pub fn place(layout: &Layout, id: AssignmentId, folder: &Path, user: Option<&User>) -> Result<(), End> {
    let gathered = layout.inputs(id);
    let placed = match acting(user, || fs::metadata(folder)).flatten() {
        Ok(_) => place_all(&gathered, folder, &format!(".muster-input-{id}"), user),
        Err(error) => Err(End::CannotStart(format!("cannot enter the workdir {folder:?}: {error}"))),
    };
    // What stays is swept by the next agent.
    let _ = remove_tree(&gathered);
    placed
}

fn place_all(from: &Path, to: &Path, draft_name: &str, user: Option<&User>) -> Result<(), End> {
    let unreadable = |error| End::NodeFault(format!("cannot read the downloaded inputs: {error}"));
    for entry in fs::read_dir(from).map_err(unreadable)? {
        let entry = entry.map_err(unreadable)?;
        let found = entry.metadata().map_err(unreadable)?;
        let (source, target) = (entry.path(), to.join(entry.file_name()));
        if found.is_dir() {
            acting(user, || fs::create_dir_all(&target)).flatten().map_err(|error| blame(&target, &error))?;
            place_all(&source, &target, draft_name, user)?;
        } else if user.is_some() || found.nlink() > 1 || fs::rename(&source, &target).is_err() {
            // The cache keeps its own copy. Tasks that share a workdir never see half of one.
            let (draft, mut source) = (to.join(draft_name), File::open(&source).map_err(unreadable)?);
            let copy = || {
                let copied = File::create(&draft).and_then(|mut file| io::copy(&mut source, &mut file));
                copied.and_then(|_| fs::rename(&draft, &target)).inspect_err(|_| drop(fs::remove_file(&draft)))
            };
            acting(user, copy).flatten().map_err(|error| blame(&target, &error))?;
        }
    }
    Ok(())
}

fn blame(target: &Path, error: &io::Error) -> End {
    let cause = format!("cannot write the input {target:?}: {error}");
    if Errno::from_io_error(error).is_some_and(is_the_nodes) { End::NodeFault(cause) } else { End::CannotStart(cause) }
}
