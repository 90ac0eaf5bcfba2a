//! Brings an attempt's checkpoint to its node. The attempt starts from all of it, or does not start.

use std::{collections::HashMap, fs, io};

use muster_agent_core::{
    Input,
    checkpoints::{Restore, Setback},
};
use muster_keeper::{checkpoints::parked, layout::create_private_folder, remove_tree};
use muster_model::{TaskId, TaskIndex, exit::End};
use muster_storage::Backoff;

use super::{
    depot::{Depot, Scratch},
    union,
};

pub async fn restore(depot: &Depot, TaskId { job, index }: TaskId) -> Result<(), End> {
    let (mut backoff, mut files, mut restore) = (Backoff::default(), HashMap::new(), Restore::default());
    while let Err(setback) = try_once(depot, index, &mut files).await {
        depot.means.events.tell(Input::Delayed(depot.id, restore.after(job, setback)?)).await;
        backoff.pause().await;
    }
    Ok(())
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
