//! The pool's `user` on this node: whether tasks can be run as it, and where their folders go.

use std::{
    collections::HashMap,
    fs::{self, File, Permissions},
    io,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use muster_keeper::{
    layout::{Layout, create_private_folder},
    lent::PASSAGE,
};
use muster_model::{Setup, Span, exit::End};
use muster_user::{User, acting};
use rustix::{io::Errno, process::geteuid};

use crate::{
    disk::{self, Disk},
    errand::Outcome,
};

const DEADLINE: Span = Span::seconds(60);
/// For a data folder that the user cannot reach, such as one under `/root`.
const PUBLIC_FOLDERS: [&str; 2] = ["/var/tmp", "/tmp"];
const STICKY: u32 = 0o1000;

/// A user other than the agent's own.
#[derive(Clone, PartialEq)]
pub struct Tenant {
    pub user: Arc<User>,
    /// See [`muster_keeper::lent`].
    pub base: PathBuf,
}

#[derive(Clone)]
pub struct Tenants {
    layout: Layout,
    token_file: Option<PathBuf>,
    thread: Disk,
    /// What the last check that passed has found, by name.
    checked: Arc<Mutex<HashMap<String, Option<Tenant>>>>,
}

impl Tenants {
    pub fn new(layout: Layout, token_file: Option<PathBuf>) -> Self {
        Self { layout, token_file, thread: Disk::with_threads(1), checked: Arc::default() }
    }

    fn checked(&self) -> MutexGuard<'_, HashMap<String, Option<Tenant>>> {
        self.checked.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `None` for tasks that run as the agent's own user.
    pub fn of(&self, setup: &Setup) -> Result<Option<Tenant>, End> {
        let Some(name) = &setup.user else { return Ok(None) };
        let unchecked = || End::NodeFault(format!("the pool's user {name:?} has not passed its check"));
        self.checked().get(name).cloned().ok_or_else(unchecked)
    }

    pub async fn check(&self, name: String) -> Outcome {
        let (this, wanted) = (self.clone(), name.clone());
        let found = self.thread.run(move || this.admit(&wanted));
        let late = Err(format!("the machine has not answered for it in {DEADLINE}"));
        let found = disk::within(DEADLINE, found).await.unwrap_or(late);
        let tenant = found.map_err(|cause| format!("tasks cannot run as the pool's user {name:?}: {cause}"))?;
        self.checked().insert(name, tenant);
        Ok(())
    }

    /// Blocks.
    fn admit(&self, name: &str) -> Result<Option<Tenant>, String> {
        let user = User::find(name).map_err(|error| format!("it cannot be looked up: {error}"))?;
        let user = user.ok_or("this machine has no such user; create it, in a `prepare` step for example")?;
        match geteuid().as_raw() {
            own if own == user.uid => return Ok(None),
            0 => {}
            own => return Err(format!("the agent runs as uid {own}; start it as root, or as that user")),
        }
        acting(Some(&user), || ()).map_err(|error| format!("the agent may not change its user: {error}"))?;
        let base = self.base_for(&user)?;
        // A pipe has been read already, and opening it would wait for ever.
        let is_readable = |file: &&PathBuf| file.is_file() && may(&user, || File::open(file));
        if let Some(file) = self.token_file.iter().find(is_readable) {
            return Err(format!("it could read the agent's token in {file:?}; give that file to root, with mode 600"));
        }
        Ok(Some(Tenant { user: Arc::new(user), base }))
    }

    /// On the data folder's mount, since a checkpoint moves between the two by a rename.
    fn base_for(&self, user: &User) -> Result<PathBuf, String> {
        let data_dir = self.layout.0.parent().unwrap_or(&self.layout.0);
        if data_dir.parent().is_none_or(|parent| may(user, || fs::metadata(parent.join(".")))) {
            return open_passage(data_dir).map_err(|error| format!("cannot make its folder in {data_dir:?}: {error}"));
        }
        let fits = |folder: &PathBuf| {
            is_safe(folder) && may(user, || fs::metadata(folder.join("."))) && share_a_mount(&self.layout.0, folder)
        };
        let public = PUBLIC_FOLDERS.into_iter().filter_map(|folder| fs::canonicalize(folder).ok()).find(fits);
        public.ok_or_else(|| {
            format!("it cannot reach the data folder {data_dir:?}; give the agent a --data-dir such as /var/lib/muster")
        })
    }
}

fn may<T>(user: &User, call: impl FnOnce() -> io::Result<T>) -> bool {
    matches!(acting(Some(user), call), Ok(Ok(_)))
}

/// The records stay behind their own folder, which only root can enter.
fn open_passage(data_dir: &Path) -> io::Result<PathBuf> {
    let base = data_dir.join("tasks");
    create_private_folder(&base)?;
    for folder in [data_dir, &base] {
        let found = fs::symlink_metadata(folder)?;
        if !found.is_dir() || found.uid() != 0 {
            return Err(io::Error::other(format!("{folder:?} is not a folder of root's")));
        }
        let mode = (found.mode() | PASSAGE) & !0o022;
        if mode != found.mode() {
            fs::set_permissions(folder, Permissions::from_mode(mode & 0o7777))?;
        }
    }
    Ok(base)
}

/// No other user can rename what root puts there.
fn is_safe(folder: &Path) -> bool {
    fs::metadata(folder)
        .is_ok_and(|found| found.uid() == 0 && (found.mode() & STICKY != 0 || found.mode() & 0o022 == 0))
}

/// The kernel compares the mounts before it misses the file.
fn share_a_mount(own: &Path, other: &Path) -> bool {
    rustix::fs::rename(own.join("no-such-file"), other.join("muster-no-such-file")) == Err(Errno::NOENT)
}
