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

struct MountPoint(TempDir);

impl MountPoint {
    fn create() -> Self {
        let folder = tempfile::Builder::new().prefix("muster-disk-").tempdir().expect("a temporary folder can be made");
        fs::create_dir(folder.path().join("mount")).expect("a folder can be made");
        Self(folder)
    }

    fn path(&self) -> PathBuf {
        self.0.path().join("mount")
    }
}

impl Drop for MountPoint {
    fn drop(&mut self) {
        // It fails if the mount did.
        let _ = Command::new("umount").args(["--lazy", "--no-canonicalize"]).arg(self.path()).output();
    }
}

/// Holds 32 MiB.
pub struct SmallDisk(MountPoint);

impl SmallDisk {
    #[track_caller]
    pub fn mount() -> Self {
        let point = MountPoint::create();
        tool::run(&["mount", "-t", "tmpfs", "-o", "size=32m", "small", &point.path().to_string_lossy()]);
        Self(point)
    }

    pub fn path(&self) -> PathBuf {
        self.0.path()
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
    point: MountPoint,
}

/// Every call to the disk blocks until this is dropped.
#[must_use]
pub struct Hang<'a>(&'a HangingDisk);

impl HangingDisk {
    #[track_caller]
    pub fn mount() -> Self {
        let point = MountPoint::create();
        let backing = point.0.path().join("backing");
        fs::create_dir(&backing).expect("a folder can be made");
        let daemon = Command::new("bindfs").arg("-f").arg(&backing).arg(point.path()).stdin(Stdio::null()).spawn();
        let disk = Self { daemon: daemon.expect("`bindfs` can be started"), point };
        let device = |path: &Path| fs::metadata(path).expect("the folder is there").dev();
        wait_for("bindfs to mount", || {
            assert!(process::is_alive(disk.daemon.id()), "bindfs has exited");
            device(&disk.path()) != device(&backing)
        });
        disk
    }

    pub fn path(&self) -> PathBuf {
        self.point.path()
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
