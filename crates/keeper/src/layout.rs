//! Where a node keeps things, for one cluster.
//!
//! ```text
//! slots/NAME/{journal, socket, log, work}   one keeper's, and never another's
//! spool/ASSIGNMENT.STREAM                   output that the server has not acknowledged
//! spool/ASSIGNMENT.inputs/                  links to an attempt's inputs, until its keeper has copied them
//! slots/NAME/checkpoint/                    its task's `MUSTER_CHECKPOINT_DIR`
//! spool/ASSIGNMENT.checkpoint/              that folder before and after the attempt, and archives of it
//! slots/NAME/lent                           under a pool's `user`, a link to where `work` and `checkpoint` are
//! objects/                                  the cache of inputs
//! staged/                                   notes of uploads that a store holds unfinished
//! cache/SHA256                              uploads
//! containers/NAME                           the slot of that name may have a container
//! ```

use std::{
    fs::{self, DirBuilder, File, OpenOptions},
    io::{self, Write},
    os::{
        fd::AsRawFd,
        unix::{
            fs::{DirBuilderExt, MetadataExt, OpenOptionsExt},
            net::{UnixListener, UnixStream},
        },
    },
    path::{Path, PathBuf},
};

use muster_model::{AssignmentId, FileId, Stream};

pub(crate) const CHECKPOINT: &str = "checkpoint";

#[derive(Clone, Debug)]
pub struct Layout(pub PathBuf);

impl Layout {
    pub fn slots(&self) -> PathBuf {
        self.0.join("slots")
    }

    pub fn spool(&self) -> PathBuf {
        self.0.join("spool")
    }

    pub fn cache(&self) -> PathBuf {
        self.0.join("cache")
    }

    pub fn containers(&self) -> PathBuf {
        self.0.join("containers")
    }

    pub fn slot(&self, name: &str) -> Slot {
        Slot { layout: self.clone(), name: name.to_owned(), path: self.slots().join(name) }
    }

    pub fn spooled(&self, id: AssignmentId, stream: Stream) -> PathBuf {
        self.spool().join(format!("{id}.{stream}"))
    }

    /// The newest bytes of a stream whose start has filled its share of the limit.
    pub fn ring(&self, id: AssignmentId, stream: Stream) -> PathBuf {
        self.spool().join(format!("{id}.{stream}.ring"))
    }

    pub fn inputs(&self, id: AssignmentId) -> PathBuf {
        self.spool().join(format!("{id}.inputs"))
    }

    pub fn checkpoint(&self, id: AssignmentId) -> PathBuf {
        self.spool().join(format!("{id}.{CHECKPOINT}"))
    }

    pub fn objects(&self) -> PathBuf {
        self.0.join("objects")
    }

    pub fn staged(&self) -> PathBuf {
        self.0.join("staged")
    }

    pub fn upload(&self, id: &FileId) -> PathBuf {
        self.cache().join(id.as_str())
    }
}

#[derive(Clone, Debug)]
pub struct Slot {
    pub layout: Layout,
    pub name: String,
    pub path: PathBuf,
}

impl Slot {
    pub fn at(path: PathBuf) -> Option<Self> {
        let slots = path.parent().filter(|slots| slots.ends_with("slots"))?;
        Some(Layout(slots.parent()?.to_owned()).slot(path.file_name()?.to_str()?))
    }

    pub fn journal(&self) -> PathBuf {
        self.path.join("journal")
    }

    /// The keeper's standard error.
    pub fn log(&self) -> PathBuf {
        self.path.join("log")
    }

    /// It asks the disk.
    pub fn checkpoint(&self) -> PathBuf {
        crate::lent::folder_of(&self.path).join(CHECKPOINT)
    }

    pub fn socket(&self) -> PathBuf {
        self.path.join("socket")
    }

    pub(crate) fn container_name(&self, id: AssignmentId) -> String {
        format!("muster-{}-{id}", self.name)
    }

    /// Names this very folder: a copy of it has another mark. The keeper's tasks and cgroups carry it.
    pub fn mark(&self) -> io::Result<String> {
        let folder = fs::metadata(&self.path)?;
        Ok(format!("{}-{:x}-{:x}", self.name.trim_start_matches('.'), folder.dev(), folder.ino()))
    }

    pub fn listen(&self) -> io::Result<UnixListener> {
        self.with_short_socket_path(UnixListener::bind)
    }

    pub fn connect(&self) -> io::Result<UnixStream> {
        self.with_short_socket_path(UnixStream::connect)
    }

    /// A socket's address holds only 108 bytes.
    fn with_short_socket_path<T>(&self, open: impl FnOnce(String) -> io::Result<T>) -> io::Result<T> {
        let folder = File::open(&self.path)?;
        open(format!("/proc/self/fd/{}/socket", folder.as_raw_fd()))
    }

    /// A keeper holds a lock on its folder while it lives, which no damage to the files in it can hide.
    pub(crate) fn occupy(&self) -> io::Result<File> {
        let folder = File::open(&self.path)?;
        folder.lock()?;
        Ok(folder)
    }

    /// In doubt it is, because the task of a slot that is not gets killed.
    pub fn is_occupied(&self) -> bool {
        match File::open(&self.path) {
            Ok(folder) => folder.try_lock_shared().is_err(),
            Err(error) => error.kind() != io::ErrorKind::NotFound,
        }
    }
}

pub fn create_private_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Empties a file that exists.
pub fn create_private_file(path: &Path) -> io::Result<File> {
    OpenOptions::new().read(true).write(true).create(true).truncate(true).mode(0o600).open(path)
}

/// A reader finds the old bytes or the new ones, even if this process is killed. It does not sync.
pub fn replace_private_file(path: &Path, bytes: &[u8]) -> io::Result<File> {
    let draft = path.with_extension("new");
    let mut file = create_private_file(&draft)?;
    file.write_all(bytes)?;
    fs::rename(&draft, path).map(|()| file)
}
