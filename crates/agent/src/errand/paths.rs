//! Whether a path that a job needs is there, and its file system answers.

use std::{
    fs::{self, File},
    io::{self, ErrorKind},
    path::Path,
};

/// The kernel can answer `stat` from its cache long after a mount has died, but not `statfs` and `open`. A folder is not
/// listed, as that can take minutes on a healthy mount of a bucket.
pub fn look_at(path: &Path) -> io::Result<()> {
    let found = fs::metadata(path);
    // Opening a pipe would wait for a writer, and opening a device can have effects.
    let can_open = found.as_ref().is_ok_and(|found| found.is_dir() || found.is_file());
    answered(found)?;
    answered(rustix::fs::statfs(path).map_err(Into::into))?;
    if can_open { answered(File::open(path)) } else { Ok(()) }
}

/// A refusal is an answer, and a container may well read what the agent may not.
fn answered<T>(outcome: io::Result<T>) -> io::Result<()> {
    match outcome {
        Err(error) if !matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::Unsupported) => Err(error),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::{fs::symlink, net::UnixListener};

    use rustix::fs::{CWD, Mode, mkfifoat};

    use super::*;

    #[test]
    fn any_kind_of_file_responds_and_a_link_to_nothing_does_not() {
        let folder = tempfile::tempdir().unwrap();
        let at = |name: &str| folder.path().join(name);
        fs::write(at("file"), "").unwrap();
        mkfifoat(CWD, at("pipe"), Mode::RUSR).unwrap();
        let _socket = UnixListener::bind(at("socket")).unwrap();
        symlink("nothing", at("link")).unwrap();

        let looks = ["", "file", "pipe", "socket", "link"].map(|name| look_at(&at(name)).map_err(|error| error.kind()));

        assert_eq!(looks, [Ok(()), Ok(()), Ok(()), Ok(()), Err(ErrorKind::NotFound)]);
    }
}
