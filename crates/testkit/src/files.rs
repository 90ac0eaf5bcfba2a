//! What a folder holds. One that is missing holds nothing, and no link is followed.

use std::{
    fs,
    path::{Path, PathBuf},
};

/// In order.
pub fn entries(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

/// All but the folders, at any depth.
pub fn files_under(folder: &Path) -> Vec<PathBuf> {
    let files = |path: PathBuf| if path.is_dir() && !path.is_symlink() { files_under(&path) } else { vec![path] };
    entries(folder).into_iter().flat_map(files).collect()
}

pub fn bytes_under(folder: &Path) -> u64 {
    files_under(folder).iter().filter_map(|file| file.symlink_metadata().ok()).map(|file| file.len()).sum()
}
