//! Checks that an upload can be unpacked, and that it writes nothing outside its folder.

use std::{
    collections::HashSet,
    fs::File,
    io::{self, BufReader, Seek},
    path::{Component, Path, PathBuf},
};

use tar::{Archive, EntryType};

/// A long name or an extended header is read into memory whole.
const EXTENSION_BYTES: u64 = 64 << 10;

/// An error completes the sentence "the upload ...".
pub fn check(mut file: &File, length: u64) -> Result<(), String> {
    check_framing(file, length)?;
    file.rewind().map_err(unreadable)?;
    let mut symlinks = HashSet::new();
    for entry in Archive::new(BufReader::new(file)).entries_with_seek().map_err(unreadable)? {
        let entry = entry.map_err(unreadable)?;
        let name = entry.path().map_err(unreadable)?;
        let leaves = || format!("holds {name:?}, which would lead outside its folder");
        let path = inside(&name, &symlinks).ok_or_else(leaves)?;
        match entry.header().entry_type() {
            EntryType::Symlink => drop(symlinks.insert(path)),
            EntryType::Link => {
                let target = entry.link_name().map_err(unreadable)?;
                target.and_then(|target| inside(&target, &symlinks)).ok_or_else(leaves)?;
            }
            EntryType::Char | EntryType::Block | EntryType::Fifo => {
                return Err(format!("holds {name:?}, which is not a file, a folder or a link"));
            }
            _ => {}
        }
    }
    Ok(())
}

fn check_framing(file: &File, length: u64) -> Result<(), String> {
    if length == 0 {
        return Err("is empty; send a tar archive".into());
    }
    for entry in Archive::new(BufReader::new(file)).entries_with_seek().map_err(unreadable)?.raw(true) {
        let entry = entry.map_err(unreadable)?;
        if entry.raw_file_position().saturating_add(entry.size()) > length {
            return Err("is cut short".into());
        }
        let is_extension =
            matches!(entry.header().entry_type(), EntryType::GNULongName | EntryType::GNULongLink | EntryType::XHeader);
        if is_extension && entry.size() > EXTENSION_BYTES {
            return Err("has an entry whose name or attributes are too long".into());
        }
    }
    Ok(())
}

/// A symbolic link may point anywhere, as those of a virtual environment do, but nothing may be written through one.
fn inside(path: &Path, symlinks: &HashSet<PathBuf>) -> Option<PathBuf> {
    let mut plain = PathBuf::new();
    for component in path.components() {
        match component {
            Component::Normal(name) => plain.push(name),
            Component::CurDir => {}
            _ => return None,
        }
    }
    (!plain.ancestors().any(|folder| symlinks.contains(folder))).then_some(plain)
}

/// The library's own words would quote the bytes that it could not read.
fn unreadable(_: io::Error) -> String {
    "is not a whole, uncompressed tar archive".into()
}
