//! Finds and spawns a task's program, and says whose fault it is if that fails.

use std::{
    ffi::{CStr, CString, OsStr},
    fs::{self, File},
    io::{self, Read},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use muster_model::exit::End;
use muster_user::acting;
use rustix::{
    fs::{Access, AtFlags, CWD, access, accessat},
    io::Errno,
    process::Pid,
};

use crate::sys::{Kernel, Spawn, Step};

const DEFAULT_PATH: &[u8] = b"/usr/local/bin:/usr/bin:/bin";
/// A program that was written a moment ago can still be open in a process that is about to close it.
const BUSY_RETRIES: usize = 25;
const BUSY_PAUSE: Duration = Duration::from_millis(20);

/// Whether the error speaks of the machine rather than of the job.
pub fn is_the_nodes(errno: Errno) -> bool {
    use Errno as E;
    let exhausted = [E::NOSPC, E::DQUOT, E::AGAIN, E::NOMEM, E::MFILE, E::NFILE];
    let bad_disk = [E::IO, E::ROFS, E::UCLEAN];
    // A FUSE mount aborts the calls that are under way when it dies. A network mount passes on its socket's error.
    let dead_mount = [E::STALE, E::NOTCONN, E::CONNABORTED, E::CONNRESET, E::CONNREFUSED, E::SHUTDOWN, E::REMOTEIO];
    let out_of_reach = [E::TIMEDOUT, E::HOSTDOWN, E::HOSTUNREACH, E::NETDOWN, E::NETUNREACH];
    [&exhausted[..], &bad_disk, &dead_mount, &out_of_reach].iter().any(|kind| kind.contains(&errno))
}

pub fn cannot_act(error: io::Error) -> End {
    End::NodeFault(format!("cannot take on the rights of the pool's user: {error}"))
}

/// For the user that this thread acts as, unless the kernel is too old to tell.
fn may_execute(path: &Path) -> Result<(), Errno> {
    match accessat(CWD, path, Access::EXEC_OK, AtFlags::EACCESS) {
        Err(Errno::NOSYS | Errno::PERM) => access(path, Access::EXEC_OK),
        answer => answer,
    }
}

pub fn c_text(what: &str, bytes: impl Into<Vec<u8>>) -> Result<CString, End> {
    CString::new(bytes).map_err(|_| End::CannotStart(format!("{what} holds a NUL byte")))
}

/// Looks `name` up as a shell would, with the task's `PATH` and from the task's folder.
pub fn find(name: &str, environment: &[&CStr], folder: &Path) -> Result<CString, End> {
    if name.contains('/') {
        return c_text("the command", name);
    }
    let path = environment.iter().find_map(|variable| variable.to_bytes().strip_prefix(b"PATH="));
    let candidates = path.unwrap_or(DEFAULT_PATH).split(|&byte| byte == b':');
    let mut not_executable = None;
    for candidate in candidates.map(|entry| folder.join(OsStr::from_bytes(entry)).join(name)) {
        match may_execute(&candidate) {
            Ok(()) if candidate.is_file() => return c_text("the command", candidate.as_os_str().as_bytes()),
            Err(Errno::ACCESS) if candidate.is_file() => not_executable = not_executable.or(Some(candidate)),
            _ => {}
        }
    }
    if let Some(candidate) = not_executable {
        // The spawn fails, and gives the cause.
        return c_text("the command", candidate.as_os_str().as_bytes());
    }
    let advice = match fs::metadata(folder) {
        Err(error) => return Err(bad_folder(folder, Errno::from_io_error(&error).unwrap_or(Errno::IO))),
        Ok(_) if folder.join(name).is_file() => {
            format!("; for the one in the working folder, write {:?}", format!("./{name}"))
        }
        Ok(_) if name.contains(' ') => "; give the program and each argument as a word of its own".to_owned(),
        Ok(_) => String::new(),
    };
    Err(End::CannotStart(format!("program {name:?} was not found in the task's PATH{advice}")))
}

pub fn spawn(kernel: &mut Kernel, spawn: &Spawn) -> Result<Pid, End> {
    let mut retries = 0..BUSY_RETRIES;
    loop {
        match kernel.spawn(spawn) {
            Ok(pid) => return Ok(pid),
            Err((Step::Program, Errno::TXTBSY)) if retries.next().is_some() => thread::sleep(BUSY_PAUSE),
            Err((step, errno)) => {
                return Err(acting(spawn.user, || explain(spawn, step, errno)).unwrap_or_else(cannot_act));
            }
        }
    }
}

fn explain(spawn: &Spawn, step: Step, errno: Errno) -> End {
    let as_path = |text: &CStr| PathBuf::from(OsStr::from_bytes(text.to_bytes()));
    let (folder, program, error) = (as_path(spawn.folder), as_path(spawn.program), io::Error::from(errno));
    let file = folder.join(&program);
    let cause = match (step, errno) {
        (Step::Process, _) => return End::NodeFault(format!("cannot create a process: {error}")),
        (Step::Cgroup, _) => return End::NodeFault(format!("cannot put the task under its memory limit: {error}")),
        (Step::User, _) => return cannot_act(error),
        (Step::Folder, _) => return bad_folder(&folder, errno),
        (_, Errno::NOMEM) if spawn.cgroup.is_some() => "cannot be loaded within the task's `memory`".to_owned(),
        _ if is_the_nodes(errno) => return End::NodeFault(format!("cannot load {program:?}: {error}")),
        (_, Errno::NOENT | Errno::NOTDIR) if !file.exists() => "was not found: no such file".to_owned(),
        (_, Errno::ACCESS) if file.is_dir() => "is a folder, which is not executable".to_owned(),
        (_, Errno::ACCESS) if may_execute(&file).is_err() => "is not executable: permission denied".to_owned(),
        (_, Errno::NOENT | Errno::NOTDIR | Errno::ACCESS) => match interpreter(&file) {
            Some(interpreter) => format!("names the interpreter {interpreter:?}, which cannot be run: {error}"),
            None => format!("needs a loader that cannot be run, so it may be for another system: {error}"),
        },
        (_, Errno::NOEXEC) => "is neither a binary for this machine nor a script that starts with a #! line".to_owned(),
        (_, Errno::TOOBIG) => {
            "cannot be run: its arguments and variables are too long (128 KiB each at most)".to_owned()
        }
        _ => format!("cannot be run: {error}"),
    };
    End::CannotStart(format!("program {program:?} {cause}"))
}

fn bad_folder(folder: &Path, errno: Errno) -> End {
    let cause = format!("cannot enter the workdir {folder:?}: {}", io::Error::from(errno));
    if is_the_nodes(errno) { End::NodeFault(cause) } else { End::CannotStart(cause) }
}

/// With any carriage return left on, as that is the usual cause.
fn interpreter(script: &Path) -> Option<String> {
    let mut start = Vec::new();
    File::open(script).ok().filter(|_| script.is_file())?.take(256).read_to_end(&mut start).ok()?;
    let line = String::from_utf8_lossy(start.strip_prefix(b"#!")?);
    line.split([' ', '\t', '\n']).find(|word| !word.is_empty()).map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn the_first_executable_file_in_the_tasks_path_wins() {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir_all(folder.path().join("a/tool")).unwrap();
        for (name, mode) in [("b", 0o644), ("c", 0o755)] {
            let tool = folder.path().join(name).join("tool");
            fs::create_dir(folder.path().join(name)).unwrap();
            File::create(tool).unwrap().set_permissions(fs::Permissions::from_mode(mode)).unwrap();
        }

        let found = find("tool", &[c"PATH=/missing:a:b:c"], folder.path()).unwrap();
        assert_eq!(found.to_bytes(), folder.path().join("c/tool").as_os_str().as_bytes());

        let missing = find("tool", &[c"PATH=/missing"], &folder.path().join("c"));
        assert!(matches!(missing, Err(End::CannotStart(cause)) if cause.ends_with("write \"./tool\"")));
    }
}
