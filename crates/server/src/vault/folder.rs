//! The cluster's files in the data folder.

use std::{
    fs::{self, File},
    io,
    ops::Range,
    os::unix::fs::FileExt,
    path::Path,
};

use crate::folder::{create_private, sync_folder, unless_gone};

pub fn put(root: &Path, name: &str, from: &Path) -> io::Result<()> {
    let path = root.join(name);
    File::open(from)?.sync_data()?;
    path.parent().map_or(Ok(()), create_private)?;
    fs::rename(from, &path)?;
    path.ancestors().skip(1).take(name.matches('/').count()).try_for_each(sync_folder)
}

pub fn read(root: &Path, stretches: &[(String, Range<u64>)]) -> io::Result<Vec<Vec<u8>>> {
    let mut found = Vec::new();
    for of_one_file in stretches.chunk_by(|(one, _), (next, _)| one == next) {
        let file = File::open(root.join(&of_one_file[0].0))?;
        for (_, range) in of_one_file {
            let mut bytes = vec![0; (range.end - range.start) as usize];
            file.read_exact_at(&mut bytes, range.start)?;
            found.push(bytes);
        }
    }
    Ok(found)
}

/// What is removed meanwhile is left out.
pub fn list(root: &Path, under: &str) -> io::Result<Vec<(String, u64)>> {
    let (mut folders, mut files) = (vec![under.to_owned()], Vec::new());
    while let Some(folder) = folders.pop() {
        for entry in unless_gone(fs::read_dir(root.join(&folder)))?.into_iter().flatten() {
            let entry = entry?;
            let name = format!("{folder}/{}", entry.file_name().to_string_lossy());
            match unless_gone(entry.metadata())? {
                Some(found) if found.is_dir() => folders.push(name),
                Some(found) if found.is_file() => files.push((name, found.len())),
                _ => {}
            }
        }
    }
    files.sort();
    Ok(files)
}
