//! The host's folders that a container is given, and takes files into under any user.

use std::{
    fs::{self, Metadata, Permissions},
    io,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
    sync::mpsc,
    thread,
    time::Duration,
};

use muster_docker::{Engine, Error};
use muster_model::{
    Volume,
    exit::{End, Exit, Finding},
};
use muster_user::acting;
use rustix::{
    fs::{Access, access},
    io::Errno,
    process::geteuid,
};
use serde_json::{Value, json};

use super::{Plan, plan::LENT_FOLDER};
use crate::program::is_the_nodes;

const ANSWER_DEADLINE: Duration = Duration::from_secs(30);
const STICKY: u32 = 0o1000;

/// The real path of each of the job's volumes, if all respond. A dead one must not reach Docker, which could hang on it.
pub fn resolve(plan: &Plan) -> Result<Vec<PathBuf>, Box<Exit>> {
    let resolve = |volume: &Volume| {
        let (path, (answer, answered)) = (PathBuf::from(&volume.host), mpsc::channel());
        // The kernel can answer a `stat` from its cache, but asks the file system for this.
        let real = |path: &Path| rustix::fs::statfs(path).map_err(io::Error::from).and_then(|_| path.canonicalize());
        let user = plan.pools_user.clone();
        let look = move || match acting(user.as_deref(), || real(&path)).flatten() {
            // The daemon may go where the agent may not, but must not take a pool's user there.
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied && user.is_none() => answer.send(Ok(path)),
            outcome => answer.send(outcome),
        };
        thread::Builder::new()
            .spawn(look)
            .map_err(|error| Exit::from(End::NodeFault(format!("cannot start a thread: {error}"))))?;
        let silent = || Err(io::Error::other(format!("it has not responded for {ANSWER_DEADLINE:?}")));
        answered.recv_timeout(ANSWER_DEADLINE).unwrap_or_else(|_| silent()).map_err(|error| {
            let what = if *volume == plan.folder { "enter the workdir" } else { "mount the volume" };
            // It may be mounted again before the agent looks. One that is missing may be this task's alone.
            let is_dead = Errno::from_io_error(&error).is_none_or(is_the_nodes);
            let finding =
                is_dead.then(|| Finding::Mount(format!("the path {:?} cannot be used: {error}", volume.host)));
            Box::new(Exit { finding, ..End::CannotStart(format!("cannot {what} {:?}: {error}", volume.host)).into() })
        })
    };
    plan.volumes.iter().map(resolve).collect()
}

/// Lets any user write in a lent folder. On the host, the slot around it still keeps others out.
pub fn share(plan: &Plan) -> io::Result<()> {
    if plan.pools_user.is_some() {
        return Ok(());
    }
    share_folder(plan, Path::new(&plan.checkpoint_folder()))?;
    if plan.is_lent { share_folder(plan, Path::new(&plan.folder.host)) } else { Ok(()) }
}

fn share_folder(plan: &Plan, folder: &Path) -> io::Result<()> {
    fs::set_permissions(folder, Permissions::from_mode(0o777))?;
    let mut failure = None;
    if !plan.runs_as_root() {
        walk(folder, |path, found| {
            let mode = if found.is_dir() || found.mode() & 0o100 != 0 { 0o777 } else { 0o666 };
            failure = failure.take().or(fs::set_permissions(path, Permissions::from_mode(mode)).err());
        });
    }
    failure.map_or(Ok(()), Err)
}

/// Opens what an ended container left in a lent folder, for an agent that is not root and could neither pack nor remove it.
/// That takes root's rights, and so another container, which is given nothing but the folder.
pub fn reclaim(engine: &Engine, folder: &str, image: &str, labels: Value) -> Result<(), Error> {
    let mut is_needed = false;
    walk(Path::new(folder), |path, found| is_needed = is_needed || is_closed(path, found));
    if !is_needed {
        return Ok(());
    }
    let config = json!({
        "Image": image,
        "Entrypoint": ["chmod", "-R", "a+rwX,a-t", LENT_FOLDER],
        "User": "0:0",
        "Labels": labels,
        "Healthcheck": {"Test": ["NONE"]},
        "HostConfig": {
            "NetworkMode": "none",
            "LogConfig": {"Type": "none"},
            "Mounts": [{"Type": "bind", "Source": folder, "Target": LENT_FOLDER}],
        },
    });
    let id = engine.create("", &config)?;
    // An image may lack `chmod`. What then stays is named when the slot is removed.
    let _ = engine.start(&id).and_then(|()| engine.wait(&id));
    engine.remove(&id)
}

fn is_closed(path: &Path, found: &Metadata) -> bool {
    let rights = if found.is_dir() { Access::READ_OK | Access::WRITE_OK | Access::EXEC_OK } else { Access::READ_OK };
    found.uid() != geteuid().as_raw() && (access(path, rights).is_err() || found.mode() & STICKY != 0)
}

/// Visits the folders and plain files that can be reached, each folder before its content. It follows no link.
fn walk(folder: &Path, mut visit: impl FnMut(&Path, &Metadata)) {
    let mut paths = vec![folder.to_owned()];
    while let Some(path) = paths.pop() {
        let Some(found) = fs::symlink_metadata(&path).ok().filter(|it| it.is_dir() || it.is_file()) else { continue };
        visit(&path, &found);
        if found.is_dir() {
            paths.extend(fs::read_dir(&path).into_iter().flatten().flatten().map(|entry| entry.path()));
        }
    }
}
