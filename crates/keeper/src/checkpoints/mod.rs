//! The folder that a task finds in `MUSTER_CHECKPOINT_DIR`. The keeper lends it, and hands it to the agent afterwards.
//! One that stays empty is used again, and costs a task one look.

pub mod listing;
mod writers;

use std::{
    fs::{self, Permissions},
    io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use muster_model::{
    AssignmentId,
    checkpoints::Leftover,
    exit::{End, Status},
};
use muster_user::User;

pub(crate) use self::writers::Witness;
pub use self::writers::open_for_writing;
use crate::{
    emptiness::Emptiness,
    layout::{Layout, Slot, create_private_folder},
    lent,
    messages::Start,
    remove_tree,
};

/// Where a container sees it.
pub const IN_CONTAINER: &str = "/muster/checkpoint";
const MODE: u32 = 0o700;

/// Holds the folder of an attempt that has yet to start or has ended. The agent keeps its own files beside it.
pub fn parked(layout: &Layout, id: AssignmentId) -> PathBuf {
    layout.checkpoint(id).join("folder")
}

pub(crate) struct Folder {
    slot: Slot,
    path: PathBuf,
    user: Option<Arc<User>>,
    is_empty: bool,
    emptiness: Emptiness,
}

impl Folder {
    pub fn new(slot: &Slot, user: Option<Arc<User>>) -> Self {
        Self { slot: slot.clone(), path: slot.checkpoint(), user, is_empty: false, emptiness: Emptiness::default() }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn lend(&mut self, start: &Start) -> Result<(), End> {
        let user = self.user.as_deref();
        let made = match (std::mem::take(&mut self.is_empty), start.resumes) {
            (true, false) => Ok(()),
            (false, false) => remove_tree(&self.path).and_then(|()| lent::create_folder(&self.path, user)),
            (_, true) => {
                let restored = parked(&self.slot.layout, start.id);
                let given = user.map_or(Ok(()), |user| lent::give_tree(&restored, user));
                given.and_then(|()| remove_tree(&self.path)).and_then(|()| fs::rename(restored, &self.path))
            }
        };
        made.map_err(|error| End::NodeFault(format!("cannot make the checkpoint folder: {error}")))
    }

    /// Once the task's processes are gone. Another attempt may follow the success of a gang's member.
    pub fn collect(
        &mut self,
        id: AssignmentId,
        end: &End,
        is_success: bool,
        is_member: bool,
        mut remark: impl FnMut(&str),
    ) -> Option<Leftover> {
        let is_folder = fs::symlink_metadata(&self.path).ok().filter(fs::Metadata::is_dir);
        self.is_empty = is_folder
            .as_ref()
            .is_some_and(|found| found.permissions().mode() & MODE == MODE && self.emptiness.holds(&self.path, found));
        if self.is_empty {
            return None;
        }
        let torn = Witness::new(&self.slot, id).take_torn();
        if is_success && !is_member || is_folder.is_none() {
            // If this fails, so does the next lending, which gives the cause.
            let _ = remove_tree(&self.path);
            return None;
        }
        if let Some(path) = &torn {
            remark(&format!(
                "{path:?} was still being written when the task was stopped, so the last checkpoint stays"
            ));
        }
        if let Err(error) = self.park(id) {
            remark(&format!("cannot save the checkpoint: {error}"));
            return Some(Leftover::Doubtful);
        }
        Some(match end {
            _ if torn.is_some() || !was_witnessed(end) => Leftover::Doubtful,
            End::Finished(_) if !is_success => Leftover::Failed,
            _ => Leftover::Whole,
        })
    }

    fn park(&self, id: AssignmentId) -> io::Result<()> {
        fs::set_permissions(&self.path, Permissions::from_mode(MODE))?;
        create_private_folder(&self.slot.layout.checkpoint(id))?;
        if self.user.is_some() {
            lent::guard(&self.slot.layout.checkpoint(id))?;
        }
        fs::rename(&self.path, parked(&self.slot.layout, id))
    }
}

/// Whether the task ended by its own will, or by a signal that a [`Witness`] saw coming. A shell turns the death of its
/// command by a signal into a code above 128.
fn was_witnessed(end: &End) -> bool {
    match end {
        End::Finished(Status::Code(code)) => !(129..160).contains(code),
        End::Stopped(_) | End::TimedOut(_) => true,
        _ => false,
    }
}
