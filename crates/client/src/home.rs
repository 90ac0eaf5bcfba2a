//! The folder that holds everything of Muster's for one user.

use std::{
    env, fs,
    io::{self, Write},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

#[derive(Clone, Debug)]
pub struct Home(PathBuf);

#[derive(Debug, thiserror::Error)]
#[error("cannot tell where to keep Muster's files; set MUSTER_HOME to a folder")]
pub struct HomeError;

impl Home {
    /// `MUSTER_HOME`, or else `muster` in the XDG state folder.
    pub fn find() -> Result<Self, HomeError> {
        let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let state = || {
            let xdg = variable("XDG_STATE_HOME").filter(|path| path.is_absolute());
            xdg.or_else(|| Some(env::home_dir()?.join(".local/state")))
        };
        let path = variable("MUSTER_HOME").or_else(|| Some(state()?.join("muster"))).ok_or(HomeError)?;
        std::path::absolute(path).map(Self).map_err(|_| HomeError)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn login_file(&self) -> PathBuf {
        self.0.join("login.json")
    }

    pub fn server(&self) -> PathBuf {
        self.0.join("server")
    }

    /// By host, because a home folder is often shared between machines.
    pub fn agent(&self, name: Option<&str>) -> PathBuf {
        let host = host();
        self.0.join("agents").join(&host).join(name.unwrap_or(&host))
    }

    pub fn local_cluster(&self) -> PathBuf {
        self.0.join("local").join(host())
    }
}

fn host() -> String {
    let name = rustix::system::uname().nodename().to_string_lossy().replace('/', "-");
    if name.trim_matches('.').is_empty() { "localhost".to_owned() } else { name }
}

/// Makes the folder, and those above it, for this user alone.
pub fn private_folder(path: &Path) -> io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Replaces the file in one step, with one that only this user can read.
pub fn write_private(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let folder = path.parent().unwrap_or(Path::new("."));
    private_folder(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(bytes)?;
    file.persist(path)?;
    Ok(())
}
