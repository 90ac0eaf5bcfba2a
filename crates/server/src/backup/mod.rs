//! A whole cluster in one tar file, which restores onto either database and any storage.
//!
//! ```text
//! backup.json                       its format, and when it was made
//! muster.db                         the records, always as a SQLite file
//! ca.key, admin.token, join.token
//! tables/, uploads/, output/, checkpoints/
//! SHA256SUMS                        of all the others, so a file that is cut short or changed is told
//! ```

mod read;
mod restore;
mod write;

use anyhow::ensure;
use muster_model::WallTime;
use serde::{Deserialize, Serialize};

pub(crate) use self::write::Backup;
pub use self::{
    read::{Summary, verify},
    restore::{Destination, Restored, restore},
    write::of_stopped_server,
};
use crate::{folder::DataFolder, hashing::Hashing};

const FORMAT: u32 = 1;
const MANIFEST: &str = "backup.json";
const SUMS: &str = "SHA256SUMS";
const TOKEN_FILES: [&str; 2] = ["admin.token", "join.token"];
/// In the data folder, from the start of a restore to its end.
const STAGE: &str = "restoring";

#[derive(Serialize, Deserialize)]
struct Manifest {
    format: u32,
    muster: String,
    made: WallTime,
}

/// As `sha256sum` writes it.
fn sum_line<R>(content: Hashing<R>, name: &str) -> String {
    format!("{}  {name}\n", content.finish().1)
}

/// A server would take such a folder for a new cluster's.
pub(crate) fn refuse_half_restored(folder: &DataFolder) -> anyhow::Result<()> {
    let path = folder.path(STAGE);
    ensure!(!path.exists(), "{} is left from a restore that did not end; run `muster restore` again", path.display());
    Ok(())
}
