//! The account that a pool's tasks run as, and acting with its rights.
//!
//! **Invariant:** root opens no path that a task or its job has chosen. It does that [`acting`] as the task's user, so
//! the kernel refuses whatever link the path leads through.

mod database;

use std::{
    io,
    os::{fd::AsFd, unix::fs::fchown},
};

use rustix::{
    io::Errno,
    process::{DumpableBehavior, Gid, Uid, getegid, geteuid, getgroups, set_dumpable_behavior},
    thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid},
};
use serde::{Deserialize, Serialize};

/// It is part of a keeper's journal, so a field may only be added, with a default.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct User {
    pub name: String,
    pub uid: u32,
    pub gid: u32,
    /// With the primary one.
    pub groups: Vec<u32>,
    pub home: String,
}

impl User {
    /// Asks the machine's name service, which may block. The name may be the number of an account.
    pub fn find(name: &str) -> io::Result<Option<Self>> {
        database::find(name)
    }

    /// What a login would set.
    pub fn variables(&self) -> [(&'static str, &str); 3] {
        [("HOME", &self.home), ("LOGNAME", &self.name), ("USER", &self.name)]
    }

    /// Makes an open file, pipe or terminal the user's.
    pub fn give(&self, file: impl AsFd) -> io::Result<()> {
        fchown(file, Some(self.uid), Some(self.gid))
    }

    pub fn identity(&self) -> Identity {
        let groups = self.groups.iter().map(|gid| Gid::from_raw(*gid)).collect();
        Identity { uid: Uid::from_raw(self.uid), gid: Gid::from_raw(self.gid), groups }
    }
}

/// The ids that give a thread its rights.
pub struct Identity {
    uid: Uid,
    gid: Gid,
    groups: Vec<Gid>,
}

impl Identity {
    /// For good, in a process of one thread that is about to run the user's program. It only makes system calls, so a
    /// child that shares its parent's memory may call it.
    pub fn assume(&self) -> Result<(), Errno> {
        self.join_groups()?;
        set_thread_res_gid(self.gid, self.gid, self.gid)?;
        set_thread_res_uid(self.uid, self.uid, self.uid)
    }

    fn join_groups(&self) -> Result<(), Errno> {
        // Otherwise the user would own this thread's files under /proc, with its memory and its environment.
        set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
        set_thread_groups(&self.groups)
    }
}

/// Does `work` with the user's rights, or with the caller's own if there is none. Only this thread changes, and it keeps
/// its real uid, so the user can neither signal nor trace it. An error says that `work` was not done.
pub fn acting<T>(user: Option<&User>, work: impl FnOnce() -> T) -> io::Result<T> {
    let Some(user) = user.map(User::identity) else { return Ok(work()) };
    let own = Identity { uid: geteuid(), gid: getegid(), groups: getgroups()? };
    user.join_groups()?;
    let _own = OwnRights(own);
    set_thread_res_gid(None, user.gid, None)?;
    set_thread_res_uid(None, user.uid, None)?;
    Ok(work())
}

/// Dropping it gives them back to the thread.
struct OwnRights(Identity);

impl Drop for OwnRights {
    fn drop(&mut self) {
        set_thread_res_uid(None, self.0.uid, None)
            .and_then(|()| set_thread_res_gid(None, self.0.gid, None))
            .and_then(|()| set_thread_groups(&self.0.groups))
            .expect("a thread may return to its real uid, which had these rights");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_account_is_found_by_its_name_or_its_number() {
        let root = User::find("root").unwrap().unwrap();
        assert!(root.uid == 0 && root.groups.contains(&root.gid), "{root:?}");
        assert_eq!(User::find("0").unwrap(), Some(root));
        assert_eq!(["no-such-user", "4294967295", ""].map(|name| User::find(name).unwrap()), [None, None, None]);
    }
}
