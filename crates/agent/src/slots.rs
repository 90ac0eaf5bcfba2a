//! Makes, lists and removes keepers' slots. All of it blocks.
//!
//! A slot appears and disappears by a rename, from and to a name that starts with a dot. So one with a proper name
//! always had a journal, and an agent that is killed on the way leaves litter, but nothing that looks like damage.

use std::{
    collections::BTreeSet,
    fs, io,
    os::{fd::OwnedFd, unix::net::UnixStream},
    path::Path,
    process::{Child, Stdio},
};

use muster_keeper::{
    cgroups::Cgroups,
    journal::{Header, Journal},
    layout::{Layout, Slot, create_private_file, create_private_folder},
    lent, remove_tree,
};
use muster_model::AssignmentId;

use crate::{
    children,
    tenants::{Tenant, Tenants},
};

/// What all keepers of this agent have in common.
pub struct Site {
    pub layout: Layout,
    pub node: String,
    pub boot: String,
    pub cgroups: Cgroups,
    pub open_files: Option<u64>,
    pub tenants: Tenants,
}

/// What earlier agents left.
#[derive(Default)]
pub struct Listing {
    pub slots: Vec<Slot>,
    pub spooled: BTreeSet<AssignmentId>,
}

impl Site {
    pub fn new_slot(&self) -> Slot {
        self.layout.slot(&muster_trust::random_secret()[..12])
    }

    /// The connection is queued before the keeper runs, so it never finds itself without an agent by mistake.
    pub fn start_keeper(&self, slot: &Slot, tenant: Option<&Tenant>) -> io::Result<(Child, UnixStream)> {
        let draft = hidden(slot);
        self.furnish(&draft, tenant)
            .and_then(|()| fs::rename(&draft.path, &slot.path))
            .inspect_err(|_| remove(&draft))?;
        spawn(slot).inspect_err(|_| remove(slot))
    }

    fn furnish(&self, draft: &Slot, tenant: Option<&Tenant>) -> io::Result<()> {
        create_private_folder(&self.layout.spool())?;
        create_private_folder(&draft.path)?;
        tenant.map_or(Ok(()), |tenant| lent::create(draft, &tenant.base))?;
        let header = Header {
            boot: self.boot.clone(),
            mark: draft.mark()?,
            node: self.node.clone(),
            cgroups: self.cgroups.clone(),
            open_files: self.open_files,
            keeper: None,
            user: tenant.map(|tenant| tenant.user.clone()),
        };
        Journal::create(draft.journal(), header).map(drop)
    }

    /// Also removes the litter.
    pub fn list(&self) -> io::Result<Listing> {
        let slots = match names(&self.layout.slots()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            slots => slots?,
        };
        let (slots, litter): (Vec<_>, Vec<_>) = (slots.iter().map(|name| self.layout.slot(name)))
            .partition(|slot| !slot.name.starts_with('.') && !slot.path.is_file());
        litter.iter().for_each(|slot| {
            remove_lent(slot);
            remove_or_say(&slot.path);
        });
        for draft in names(&self.layout.cache()).unwrap_or_default().iter().filter(|name| name.starts_with('.')) {
            remove_or_say(&self.layout.cache().join(draft));
        }
        let spool = names(&self.layout.spool()).unwrap_or_default();
        Ok(Listing { slots, spooled: spool.iter().filter_map(|name| name.split('.').next()?.parse().ok()).collect() })
    }
}

fn spawn(slot: &Slot) -> io::Result<(Child, UnixStream)> {
    let listener = slot.listen()?;
    let socket = slot.connect()?;
    let mut command = children::command("keeper");
    command.arg(&slot.path);
    command.stdin(OwnedFd::from(listener)).stdout(Stdio::null()).stderr(create_private_file(&slot.log())?);
    Ok((command.spawn()?, socket))
}

pub fn remove(slot: &Slot) {
    remove_lent(slot);
    let hidden = hidden(slot);
    remove_or_say(if fs::rename(&slot.path, &hidden.path).is_ok() { &hidden.path } else { &slot.path });
}

fn remove_lent(slot: &Slot) {
    if let Err(error) = lent::remove(slot) {
        let folder = lent::folder_of(&slot.path);
        tracing::warn!("cannot remove {folder:?}: {error}");
        crate::retention::litter::remove_later(&folder);
    }
}

fn remove_or_say(path: &Path) {
    if let Err(error) = remove_tree(path) {
        tracing::warn!("cannot remove {path:?}: {error}");
        crate::retention::litter::remove_later(path);
    }
}

fn hidden(slot: &Slot) -> Slot {
    slot.layout.slot(&format!(".{}", slot.name))
}

fn names(folder: &Path) -> io::Result<Vec<String>> {
    fs::read_dir(folder)?.filter_map(|entry| entry.map(|it| it.file_name().into_string().ok()).transpose()).collect()
}
