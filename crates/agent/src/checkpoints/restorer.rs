//! Brings an attempt's checkpoint to its node. The attempt starts from all of it, or does not start.

use std::{collections::HashMap, fs, io};

use muster_agent_core::Input;
use muster_keeper::{checkpoints::parked, layout::create_private_folder, remove_tree};
use muster_model::{TaskId, TaskIndex, exit::End};
use muster_storage::Backoff;

use super::{
    depot::{Depot, Scratch, Setback},
    union,
};

/// An archive may have been replaced since it was listed, or damaged on its way.
const MOST_TRIES: u32 = 3;

/// An outage is waited out, and `why` names it. An archive that is missing or damaged needs a person.
pub async fn restore(depot: &Depot, TaskId { job, index }: TaskId) -> Result<(), End> {
    let (mut backoff, mut files, mut tries) = (Backoff::default(), HashMap::new(), 0);
    loop {
        let cause = match try_once(depot, index, &mut files).await {
            Ok(()) => return Ok(()),
            Err(Setback::Refused(cause)) => {
                return Err(End::NodeFault(format!("cannot restore the checkpoint: {cause}")));
            }
            Err(Setback::Unwanted) => "the server has given the attempt up".to_owned(),
            Err(Setback::Away(cause) | Setback::Down(cause)) => cause,
            Err(Setback::Missing(cause) | Setback::Conflict(cause)) => {
                tries += 1;
                if tries == MOST_TRIES {
                    return Err(End::CannotStart(format!(
                        "cannot restore the checkpoint: {cause}; put it back and retry, or start without it: \
                         muster job retry {job} --fresh"
                    )));
                }
                cause
            }
        };
        depot.means.events.tell(Input::Delayed(depot.id, format!("cannot restore the checkpoint: {cause}"))).await;
        backoff.pause().await;
    }
}

/// `files` are the downloads, by their archives' ids.
async fn try_once(depot: &Depot, index: TaskIndex, files: &mut HashMap<u64, Scratch>) -> Result<(), Setback> {
    let parts = depot.parts().await?;
    files.retain(|id, _| parts.iter().any(|part| part.checkpoint.archive.id == *id));
    let (spool, folder) = (depot.folder(), parked(&depot.means.layout, depot.id));
    let made = spool.clone();
    depot.means.disk.run(move || create_private_folder(&made)).await?;

    let mut archives = Vec::new();
    for part in &parts {
        let archive = part.checkpoint.archive;
        let file = files.entry(archive.id).or_insert_with(|| depot.scratch(archive.id)).path.clone();
        let name = match &part.checkpoint.prefix {
            Some(prefix) => format!("{prefix}{}", archive.file_name()),
            None => format!("the file {} of task {}", archive.file_name(), part.index),
        };
        depot.fetch(part, &file).await.map_err(|setback| match setback {
            Setback::Missing(cause) => Setback::Missing(format!("{name}: {cause}")),
            other => other,
        })?;
        archives.push((part.index, file.clone()));
        let check = move || match union::is_intact(&file, archive)? {
            true => Ok(true),
            false => fs::remove_file(&file).map(|()| false),
        };
        if !depot.means.copies.run(check).await? {
            return Err(Setback::Conflict(format!("{name} is damaged")));
        }
    }
    let unpack = move || remove_tree(&folder).and_then(|()| union::unpack(&archives, index, &folder, &spool));
    depot.means.copies.run(unpack).await.map_err(|error| match error.kind() {
        io::ErrorKind::InvalidData => Setback::Conflict(format!("it is damaged: {error}")),
        _ => error.into(),
    })
}
