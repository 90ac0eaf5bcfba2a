//! What a keeper uses again for every task.

use std::{fs::File, path::PathBuf};

use muster_user::User;

use crate::{
    checkpoints,
    journal::Header,
    layout::{Layout, Slot},
    lent,
    memory::Memory,
    sys::Kernel,
    workdir::Workdir,
};

const BUFFER_BYTES: usize = 64 << 10;

pub struct Bench {
    pub kernel: Kernel,
    pub layout: Layout,
    pub slot: Slot,
    /// See [`crate::lent`].
    pub lent: PathBuf,
    pub header: Header,
    pub workdir: Workdir,
    pub checkpoint: checkpoints::Folder,
    pub memory: Option<Memory>,
    pub buffer: Vec<u8>,
    _hold_on_lent: Option<File>,
}

impl Bench {
    pub fn new(kernel: Kernel, slot: Slot, header: Header) -> Self {
        let lent = lent::folder_of(&slot.path);
        Self {
            _hold_on_lent: header.user.as_ref().and_then(|_| lent::hold(&lent)),
            memory: header.cgroups.limited(&header.mark).map(|(version, path)| Memory::new(version, path)),
            workdir: Workdir::new(&lent, header.user.clone()),
            checkpoint: checkpoints::Folder::new(&slot, header.user.clone()),
            buffer: vec![0; BUFFER_BYTES],
            layout: slot.layout.clone(),
            kernel,
            slot,
            lent,
            header,
        }
    }

    /// For a keeper that leaves. No agent may ever come for a folder outside the slot, whose link can be deleted with the
    /// data folder. But an agent removes abandoned folders by their paths, so their parent's name must stay taken.
    pub fn clear(&self) {
        if self.lent != self.slot.path && lent::abandoned_in(&self.lent).is_empty() {
            // An agent that does come tries again, and gives the cause.
            let _ = lent::give_up(&self.slot, &self.lent);
        }
    }

    pub fn user(&self) -> Option<&User> {
        self.header.user.as_deref()
    }
}
