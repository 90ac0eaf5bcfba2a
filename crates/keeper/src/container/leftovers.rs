//! No container outlasts its keeper for long.
//!
//! A slot is *marked* from before its container is made until that has been removed, so an agent that runs no containers
//! never calls Docker. A keeper whose slot stays marked leaves. So a container is a leftover once its slot is unoccupied.

use std::{fs, io, os::unix::fs::MetadataExt, path::PathBuf, time::Duration};

use muster_docker::{Engine, Error, Listed};
use rustix::process::{Signal, geteuid};
use serde_json::{Value, json};

use super::{Plan, folders};
use crate::layout::{Layout, Slot, create_private_file, create_private_folder};

const AGENT_LABEL: &str = "muster.agent";
const SLOT_LABEL: &str = "muster.slot";
const FOLDER_LABEL: &str = "muster.folder";
const CHECKPOINT_LABEL: &str = "muster.checkpoint";
/// The daemon may still be making a container for a minder that has been killed.
const CREATION: Duration = Duration::from_secs(120);

fn mark_of(slot: &Slot) -> PathBuf {
    slot.layout.containers().join(&slot.name)
}

/// It survives a reboot, which a device's number may not, and differs for a copy of the folder.
fn owner(layout: &Layout) -> io::Result<String> {
    Ok(format!("{}:{}", fs::metadata(&layout.0)?.ino(), layout.0.display()))
}

/// Gives the labels for the container.
pub(super) fn mark(slot: &Slot, plan: &Plan) -> io::Result<Value> {
    create_private_folder(&slot.layout.containers())?;
    let folder = if plan.is_lent { plan.folder.host.as_str() } else { "" };
    let labels = json!({AGENT_LABEL: owner(&slot.layout)?, SLOT_LABEL: slot.name, FOLDER_LABEL: folder, CHECKPOINT_LABEL: plan.checkpoint_folder()});
    create_private_file(&mark_of(slot)).map(|_| labels)
}

pub(super) fn unmark(slot: &Slot) {
    // One that stays only costs another look.
    let _ = fs::remove_file(mark_of(slot));
}

pub(super) fn is_marked(slot: &Slot) -> bool {
    mark_of(slot).exists()
}

fn dispose(engine: &Engine, container: &Listed) -> Result<(), Error> {
    let mut labels = container.labels.clone();
    let lent = [FOLDER_LABEL, CHECKPOINT_LABEL].map(|label| labels.remove(label));
    for folder in lent.into_iter().flatten().filter(|folder| !folder.is_empty() && !geteuid().is_root()) {
        engine.signal(&container.id, Signal::KILL.as_raw())?;
        // A refusal, as for a folder that is gone, would be the same the next time.
        folders::reclaim(engine, &folder, &container.image, json!(labels))
            .or_else(|it| it.status().map(drop).ok_or(it))?;
    }
    engine.remove(&container.id)
}

/// Ends and removes a slot's container.
pub(crate) fn clear(slot: &Slot) -> io::Result<usize> {
    if !is_marked(slot) {
        return Ok(0);
    }
    remove(&slot.layout, |other| other.name == slot.name)
}

/// Removes the containers of keepers that are gone, and gives their number. A mark can be lost with the machine's power,
/// so `thorough` asks Docker even if there is none, provided that this folder has ever had a container.
pub fn sweep(layout: &Layout, thorough: bool) -> io::Result<usize> {
    let Ok(marks) = fs::read_dir(layout.containers()) else { return Ok(0) };
    let marked = marks.flatten().map(|mark| layout.slot(&mark.file_name().to_string_lossy()));
    let abandoned: Vec<_> = marked.filter(|slot| !slot.is_occupied()).collect();
    if abandoned.is_empty() && !thorough {
        return Ok(0);
    }
    let is_settled = |slot: &&Slot| {
        fs::metadata(mark_of(slot))
            .and_then(|it| it.modified())
            .is_ok_and(|at| !at.elapsed().is_ok_and(|age| age < CREATION))
    };
    let settled: Vec<_> = abandoned.iter().filter(is_settled).collect();
    remove(layout, |slot| !slot.is_occupied()).inspect(|_| settled.into_iter().for_each(unmark))
}

fn remove(layout: &Layout, is_over: impl Fn(&Slot) -> bool) -> io::Result<usize> {
    let engine = Engine::connect().map_err(io::Error::other)?;
    let (mut count, mut failure) = (0, None);
    for container in engine.list(AGENT_LABEL, &owner(layout)?).map_err(io::Error::other)? {
        let Some(slot) = container.labels.get(SLOT_LABEL).map(|name| layout.slot(name)).filter(&is_over) else {
            continue;
        };
        match dispose(&engine, &container) {
            Ok(()) => {
                unmark(&slot);
                count += 1;
            }
            Err(error) => failure = Some(error),
        }
    }
    failure.map_or(Ok(count), |error| Err(io::Error::other(error)))
}
