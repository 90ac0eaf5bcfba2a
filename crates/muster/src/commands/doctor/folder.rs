//! The checks of the data folder. They run in a process of their own: a thread that hangs on a dead mount can keep its
//! process from ending.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
    process::Stdio,
};

use muster_client::Home;
use muster_model::{Size, Span};
use rustix::{
    fs::{Access, Mode, OFlags, StatVfsMountFlags, access, statfs, statvfs},
    io::Errno,
    process::geteuid,
};
use tokio::process::Command;

use super::{
    finding::{Check, Finding},
    within,
};

const FOLDER: Check = Check("data_folder");
const SPACE: Check = Check("space");
const FILE_SYSTEM: Check = Check("file_system");
const ELSEWHERE: &str = "choose a folder on a local disk, with --data-dir or MUSTER_HOME";
/// About here an agent takes its node out.
const FULL: Size = Size::mib(16);
const SCARCE: Size = Size::gib(1);

/// By the kernel's magic number.
const SHARED: [(u32, &str); 11] = [
    (0x6969, "NFS"),
    (0x517b, "SMB"),
    (0xff53_4d42, "SMB"),
    (0xfe53_4d42, "SMB"),
    (0x00c3_6400, "Ceph"),
    (0x0bd0_0bd0, "Lustre"),
    (0x4750_4653, "GPFS"),
    (0x1983_0326, "BeeGFS"),
    (0x5346_414f, "AFS"),
    (0x0102_1997, "9P"),
    (0x6573_5546, "FUSE"),
];
const TMPFS: u32 = 0x0102_1994;

pub async fn check(given: Option<PathBuf>, deadline: Span) -> Vec<Finding> {
    let path = match given.map_or_else(|| Home::find().map(|home| home.path().to_owned()), Ok) {
        Ok(path) => std::path::absolute(&path).unwrap_or(path),
        Err(error) => return unseen(FOLDER.failed(error, ELSEWHERE)),
    };
    // As the agent starts its keepers, so that a machine without /proc fails here too.
    let mut command = Command::new("/proc/self/exe");
    command.arg0("muster").args(["doctor", "--look-at"]).arg(&path);
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).kill_on_drop(true);
    let look = async { Ok(serde_json::from_slice(&command.spawn()?.wait_with_output().await?.stdout)?) };
    within(deadline, look).await.unwrap_or_else(|error| {
        unseen(match error.kind() {
            io::ErrorKind::TimedOut => FOLDER
                .failed(format!("{} hangs, with {error}", path.display()), format!("mend its mount, or {ELSEWHERE}")),
            _ => FOLDER.failed(
                format!("cannot start a process to look at {}: {error}", path.display()),
                "check that /proc is mounted, and that this user may start more processes",
            ),
        })
    })
}

fn unseen(folder: Finding) -> Vec<Finding> {
    [folder].into_iter().chain([SPACE, FILE_SYSTEM].map(|it| it.skipped("the folder cannot be looked at"))).collect()
}

pub fn look_at(path: &Path) -> Vec<Finding> {
    let is_missing = |path: &&Path| fs::symlink_metadata(path).is_err_and(|it| it.kind() == io::ErrorKind::NotFound);
    let nearest = path.ancestors().find(|path| !is_missing(path)).unwrap_or(path);
    let (shown, above) = (path.display(), nearest.display());
    let advice = format!("let user {} write to a folder at {above}, or {ELSEWHERE}", geteuid().as_raw());
    let folder = match (try_writing(nearest), nearest == path) {
        (Ok(()), true) => FOLDER.ok(format!("{shown} can be written")),
        (Ok(()), false) => FOLDER.ok(format!("{shown} does not exist yet, and can be made")),
        (Err(error), _) if matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded) => {
            FOLDER.failed(format!("{shown} cannot be written: {error}"), format!("free some space, or {ELSEWHERE}"))
        }
        (Err(error), true) => FOLDER.failed(format!("{shown} cannot be written: {error}"), advice),
        (Err(error), false) => FOLDER.failed(format!("{shown} cannot be made in {above}: {error}"), advice),
    };
    let (Ok(space), Ok(kind)) = (statvfs(nearest), statfs(nearest)) else { return unseen(folder) };
    let [free, size] = [space.f_bavail, space.f_blocks].map(|blocks| Size(blocks.saturating_mul(space.f_frsize)));
    let can_execute = !space.f_flag.contains(StatVfsMountFlags::NOEXEC);
    vec![folder, judge_space(free, size), judge_file_system(kind.f_type as u32, can_execute)]
}

/// Into a file that never has a name, so that nothing is left, whatever becomes of this process.
fn try_writing(folder: &Path) -> io::Result<()> {
    match rustix::fs::open(folder, OFlags::TMPFILE | OFlags::WRONLY, Mode::RUSR | Mode::WUSR) {
        Ok(file) => File::from(file).write_all(&[1; 4096]),
        Err(Errno::OPNOTSUPP | Errno::ISDIR) => Ok(access(folder, Access::WRITE_OK | Access::EXEC_OK)?),
        Err(errno) => Err(errno.into()),
    }
}

fn judge_space(free: Size, size: Size) -> Finding {
    let found = format!("{free} of {size} are free");
    match free.0 {
        _ if size.0 == 0 => SPACE.skipped("the file system gives no figures"),
        free if free < FULL.0.min(size.0 / 20) => SPACE.failed(found, format!("free some space, or {ELSEWHERE}")),
        free if free < SCARCE.0 => SPACE.warning(found, format!("keep {SCARCE} or more free, for output and uploads")),
        _ => SPACE.ok(found),
    }
}

fn judge_file_system(magic: u32, can_execute: bool) -> Finding {
    let found = match SHARED.iter().find(|(known, _)| *known == magic) {
        Some((_, name)) => format!("it is on {name}, where the database and the keepers cannot rely on locks"),
        None if !can_execute => "it is mounted noexec, so tasks cannot run the programs that they upload".to_owned(),
        None if magic == TMPFS => "it is in memory, so a reboot loses it".to_owned(),
        None => return FILE_SYSTEM.ok("it is on a local disk"),
    };
    FILE_SYSTEM.warning(found, ELSEWHERE)
}
