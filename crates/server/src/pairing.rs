//! A data folder belongs to one database. With any other, the server would take the folder's tables, uploads and
//! output for forgotten and delete them, and would replace its tokens.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{self, Path, PathBuf},
};

use anyhow::{Context, Result, bail};

use crate::{
    authority::{CERTIFICATE_FILE, KEY_FILE},
    folder::{DataFolder, unless_gone},
};

/// Holds the database's path, relative if that is in the folder.
pub const NOTE: &str = "database.path";

/// Call it before the database is opened, which would create it.
pub fn check(folder: &DataFolder, database: &Path) -> Result<()> {
    let Some(noted) = folder.read(NOTE)? else {
        if folder.path(CERTIFICATE_FILE).exists() && !folder.path(KEY_FILE).exists() && !database.exists() {
            bail!(
                "{KEY_FILE} is missing, so the data folder belongs to a cluster on PostgreSQL; give its --db, or another --data-dir"
            );
        }
        return Ok(());
    };
    let own = folder.path(&noted);
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    let is_own = match (identity(&own), identity(database)) {
        (Some(own), Some(given)) => own == given,
        // It has been moved.
        (None, Some(_)) => true,
        // It has been put away, to start afresh.
        (_, None) => noted == name(folder, database)?,
    };
    if !is_own {
        bail!(
            "the data folder belongs to the database {}, not to {}; correct --db, or delete {} to change over",
            own.display(),
            database.display(),
            folder.path(NOTE).display()
        );
    }
    Ok(())
}

/// With PostgreSQL, the folder's copy of the authority's certificate then says to which cluster it belongs.
pub fn check_shared(folder: &DataFolder) -> Result<()> {
    if let Some(own) = database_of(&folder.path(""))? {
        bail!(
            "the data folder belongs to the database {}; to move the cluster to PostgreSQL, use `muster backup` and `muster restore --db`",
            own.display()
        );
    }
    Ok(())
}

/// Its SQLite file.
pub fn database_of(folder: &Path) -> Result<Option<PathBuf>> {
    let note = folder.join(NOTE);
    let noted = unless_gone(fs::read_to_string(&note)).with_context(|| format!("cannot read {}", note.display()))?;
    Ok(noted.map(|noted| folder.join(noted)))
}

pub fn note(folder: &DataFolder, database: &Path) -> Result<()> {
    let name = name(folder, database)?;
    if folder.read(NOTE)?.as_ref() == Some(&name) { Ok(()) } else { folder.replace(NOTE, &name, 0o600) }
}

fn name(folder: &DataFolder, database: &Path) -> Result<String> {
    let (folder, database) = (path::absolute(folder.path(""))?, path::absolute(database)?);
    Ok(database.strip_prefix(folder).unwrap_or(&database).to_string_lossy().into_owned())
}
