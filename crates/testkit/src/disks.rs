//! Disks that fill up or hang. They need root. Make one before its cluster, so that it is dropped after it.

use std::{
    fs::{self, File},
    io::{self, Read},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use tempfile::TempDir;

use crate::{Signal, process, tool, wait_for};

/// A folder on or beneath which a test may mount.
pub struct Scratch(TempDir);

impl Scratch {
    pub fn create() -> Self {
        Self(tempfile::Builder::new().prefix("muster-mounts-").tempdir().expect("a temporary folder can be made"))
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        unmount_under(self.path());
    }
}

/// It looks at no mount, since one may hang.
pub fn unmount_under(folder: &Path) {
    let table = fs::read_to_string("/proc/self/mounts").unwrap_or_default();
    let points = table.lines().rev().filter_map(|line| line.split(' ').nth(1));
    for point in points.filter(|point| Path::new(point).starts_with(folder)) {
        let _ = Command::new("umount").args(["--lazy", "--no-canonicalize", point]).output();
    }
}

/// Holds 32 MiB.
pub struct SmallDisk(Scratch);

impl SmallDisk {
    #[track_caller]
    pub fn mount() -> Self {
        let point = Scratch::create();
        tool::run(&["mount", "-t", "tmpfs", "-o", "size=32m", "small", &point.path().to_string_lossy()]);
        Self(point)
    }

    pub fn path(&self) -> PathBuf {
        self.0.path().to_owned()
    }

    /// Takes all the space that is free.
    #[track_caller]
    pub fn fill(&self) {
        let ballast = File::options().create(true).append(true).open(self.path().join("ballast"));
        let filled = ballast.and_then(|mut file| io::copy(&mut io::repeat(1).take(1 << 30), &mut file));
        assert_eq!(filled.map_err(|error| error.kind()), Err(io::ErrorKind::StorageFull));
    }

    /// Gives back what [`Self::fill`] took.
    pub fn free(&self) {
        // Removing it would free nothing while a child that another thread is starting still has it open.
        File::create(self.path().join("ballast")).expect("the ballast can be emptied");
    }
}

/// A FUSE mount whose daemon can be stopped. The test itself should open no file on it.
pub struct HangingDisk {
    daemon: Child,
    scratch: Scratch,
}

/// Every call to the disk blocks until this is dropped.
#[must_use]
pub struct Hang<'a>(&'a HangingDisk);

impl HangingDisk {
    #[track_caller]
    pub fn mount() -> Self {
        let scratch = Scratch::create();
        let [backing, point] = ["backing", "mount"].map(|name| scratch.path().join(name));
        fs::create_dir(&backing).and_then(|()| fs::create_dir(&point)).expect("a folder can be made");
        let daemon = Command::new("bindfs").arg("-f").arg(&backing).arg(point).stdin(Stdio::null()).spawn();
        let disk = Self { daemon: daemon.expect("`bindfs` can be started"), scratch };
        let device = |path: &Path| fs::metadata(path).expect("the folder is there").dev();
        wait_for("bindfs to mount", || {
            assert!(process::is_alive(disk.daemon.id()), "bindfs has exited");
            device(&disk.path()) != device(&backing)
        });
        disk
    }

    pub fn path(&self) -> PathBuf {
        self.scratch.path().join("mount")
    }

    #[track_caller]
    pub fn hang(&self) -> Hang<'_> {
        let hang = Hang(self);
        process::signal(self.daemon.id(), Signal::STOP);
        wait_for("bindfs to stop", || process::is_frozen(self.daemon.id()));
        hang
    }

    /// Calls that are under way fail, and later ones find an empty folder.
    pub fn vanish(&self) {
        tool::run(&["umount", "--lazy", "--no-canonicalize", &self.path().to_string_lossy()]);
        process::signal(self.daemon.id(), Signal::KILL);
    }
}

impl Drop for Hang<'_> {
    fn drop(&mut self) {
        process::signal(self.0.daemon.id(), Signal::CONT);
    }
}

impl Drop for HangingDisk {
    fn drop(&mut self) {
        let _ = self.daemon.kill();
        let _ = self.daemon.wait();
    }
}
