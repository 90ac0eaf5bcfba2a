//! Puts one of a pool's `files` at its target.
//!
//! Each file arrives by a rename, so a running program keeps the old one. A file that is right already is not touched,
//! so a repair needs no free space to get to its steps.

use std::{
    fs::{self, File, Permissions},
    io::{self, BufReader, ErrorKind, Read},
    os::unix::fs::{FileExt, OpenOptionsExt, PermissionsExt, symlink},
    path::{Component, Path},
};

use muster_model::PoolFile;
use tar::{Entry, EntryType};

const CHUNK_BYTES: usize = 64 << 10;

/// Whatever the agent's umask, a pool's `user` must be able to pass those that are new.
fn make_folders(path: &Path) -> io::Result<()> {
    let missing: Vec<_> = path.ancestors().take_while(|it| !it.as_os_str().is_empty() && !it.exists()).collect();
    fs::create_dir_all(path)?;
    missing.iter().try_for_each(|folder| fs::set_permissions(folder, Permissions::from_mode(0o755)))
}

struct Copier<'a> {
    archive: &'a File,
    /// The same at every try, so that a killed one leaves no lasting litter. Nodes can share a machine or a target.
    draft_name: String,
}

pub fn install(archive: &Path, file: &PoolFile, node: &str) -> io::Result<()> {
    let archive = &File::open(archive).map_err(at(archive))?;
    let copier = Copier { archive, draft_name: format!(".muster-{node}.new") };
    let mut tar = tar::Archive::new(BufReader::with_capacity(CHUNK_BYTES, archive));
    let (target, mut entries) = (Path::new(&file.target), tar.entries()?);
    if !file.is_folder {
        let mut entry = entries.next().ok_or_else(|| io::Error::other("its archive is empty"))??;
        target.parent().map_or(Ok(()), |parent| make_folders(parent).map_err(at(parent)))?;
        return copier.put(&mut entry, target);
    }
    let root = make_folders(target).and_then(|()| target.canonicalize())?;
    for entry in entries {
        let mut entry = entry?;
        let name = entry.path()?.into_owned();
        let parts: Vec<_> = name.components().filter(|part| *part != Component::CurDir).collect();
        if !parts.iter().all(|part| matches!(part, Component::Normal(_))) {
            return Err(io::Error::other(format!("{name:?} in its archive lies outside the folder")));
        }
        let Some((last, parents)) = parts.split_last() else { continue };
        let mut path = root.clone();
        for parent in parents {
            path.push(parent);
            make_folder(&path, 0o755, &root).map_err(at(&path))?;
        }
        path.push(last);
        let placed = match entry.header().entry_type() {
            EntryType::Directory => make_folder(&path, mode_of(&entry)?, &root),
            _ => copier.put(&mut entry, &path),
        };
        placed.map_err(at(&path))?;
    }
    Ok(())
}

fn at(path: &Path) -> impl FnOnce(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{path:?}: {error}"))
}

fn mode_of(entry: &Entry<impl Read>) -> io::Result<u32> {
    Ok(entry.header().mode()? & 0o777)
}

/// One that exists keeps its mode, since it may be the machine's own, like `/etc`.
fn make_folder(path: &Path, mode: u32, root: &Path) -> io::Result<()> {
    match fs::symlink_metadata(path) {
        Ok(found) if found.is_dir() => return Ok(()),
        Ok(found) if found.is_symlink() && path.is_dir() => {
            let leads_out = || io::Error::other("it is a link that leads out of the target; remove it");
            return path.canonicalize()?.starts_with(root).then_some(()).ok_or_else(leads_out);
        }
        Ok(_) => fs::remove_file(path)?,
        Err(_) => {}
    }
    match fs::create_dir(path) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
        // The agent has yet to write in it.
        _ => fs::set_permissions(path, Permissions::from_mode(mode | 0o700)),
    }
}

impl Copier<'_> {
    fn put(&self, entry: &mut Entry<impl Read>, path: &Path) -> io::Result<()> {
        let link = match entry.header().entry_type() {
            EntryType::Regular => None,
            EntryType::Symlink => Some(entry.link_name()?.unwrap_or_default().into_owned()),
            _ => return Err(io::Error::other("in its archive it is neither a file nor a link")),
        };
        let is_right = match &link {
            Some(link) => fs::read_link(path).is_ok_and(|found| found == *link),
            None => self.is_same(entry, path).unwrap_or(false),
        };
        let draft = path.with_file_name(&self.draft_name);
        // Most often there is none.
        let _ = fs::remove_file(&draft);
        if is_right {
            return Ok(());
        }
        let drafted = match link {
            Some(link) => symlink(link, &draft),
            None => write(entry, &draft),
        };
        drafted.and_then(|()| fs::rename(&draft, path)).inspect_err(|_| _ = fs::remove_file(&draft))
    }

    fn is_same(&self, entry: &Entry<impl Read>, path: &Path) -> io::Result<bool> {
        let found = fs::symlink_metadata(path)?;
        if !found.is_file() || found.len() != entry.size() || found.permissions().mode() & 0o7777 != mode_of(entry)? {
            return Ok(false);
        }
        let (file, mut ours, mut theirs) = (File::open(path)?, vec![0; CHUNK_BYTES], vec![0; CHUNK_BYTES]);
        for offset in (0..entry.size()).step_by(CHUNK_BYTES) {
            let length = (entry.size() - offset).min(CHUNK_BYTES as u64) as usize;
            self.archive.read_exact_at(&mut ours[..length], entry.raw_file_position() + offset)?;
            file.read_exact_at(&mut theirs[..length], offset)?;
            if ours[..length] != theirs[..length] {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

fn write(entry: &mut Entry<impl Read>, draft: &Path) -> io::Result<()> {
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(draft)?;
    if io::copy(entry, &mut file)? != entry.size() {
        return Err(io::Error::other("its archive is cut short"));
    }
    file.set_permissions(Permissions::from_mode(mode_of(entry)?))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use EntryType::{Directory, Link, Regular, Symlink};

    use super::*;

    /// Installs entries of (kind, path, content or link) at `ROOT/target`.
    fn installed(root: &Path, entries: &[(EntryType, &str, &str)]) -> io::Result<()> {
        let mut archive = tar::Builder::new(File::create(root.join("archive")).unwrap());
        for &(kind, path, text) in entries {
            let (link, content) = if kind == Regular { ("", text) } else { (text, "") };
            let mut header = tar::Header::new_gnu();
            header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
            header.as_old_mut().linkname[..link.len()].copy_from_slice(link.as_bytes());
            header.set_entry_type(kind);
            header.set_mode(0o751);
            header.set_size(content.len() as u64);
            header.set_cksum();
            archive.append(&header, content.as_bytes()).unwrap();
        }
        archive.finish().unwrap();
        let target = root.join("target").to_str().unwrap().to_owned();
        install(
            &root.join("archive"),
            &PoolFile { target, archive: "0".repeat(64).try_into().unwrap(), is_folder: true },
            "a",
        )
    }

    #[test]
    fn only_a_changed_file_is_replaced_and_its_readers_keep_the_old_one() {
        let root = tempfile::tempdir().unwrap();
        let at = |name: &str| root.path().join("target").join(name);
        installed(root.path(), &[(Regular, "bin/same", "one"), (Regular, "run", "old"), (Regular, "x", "")]).unwrap();
        let (same, running) = (fs::metadata(at("bin/same")).unwrap(), File::open(at("run")).unwrap());

        installed(root.path(), &[(Regular, "bin/same", "one"), (Regular, "run", "new")]).unwrap();

        assert_eq!((fs::metadata(at("bin/same")).unwrap().ino(), same.mode() & 0o7777), (same.ino(), 0o751));
        assert_eq!([io::read_to_string(running).unwrap(), fs::read_to_string(at("run")).unwrap()], ["old", "new"]);
        assert_eq!(fs::read_dir(at("")).unwrap().count(), 3);
    }

    #[test]
    fn nothing_outside_the_target_is_written() {
        let archives: [&[_]; 6] = [
            &[(Regular, "../outside/file", "")],
            &[(Symlink, "door", "../outside"), (Regular, "door/new", "")],
            &[(Symlink, "door", "../outside/file"), (Regular, "door", "")],
            &[(Symlink, "door", "../outside"), (Directory, "door", "")],
            &[(Symlink, ".muster-a.new", "../outside/file"), (Regular, "new", "")],
            &[(Link, "door", "../outside/file"), (Regular, "door", "")],
        ];
        for entries in archives {
            let root = tempfile::tempdir().unwrap();
            let outside = root.path().join("outside");
            fs::create_dir(&outside).and_then(|()| fs::write(outside.join("file"), "untouched")).unwrap();

            let _ = installed(root.path(), entries);

            assert_eq!(fs::read_to_string(outside.join("file")).unwrap(), "untouched", "{entries:?}");
            assert_eq!(fs::read_dir(&outside).unwrap().count(), 1, "{entries:?}");
            assert_ne!(fs::metadata(&outside).unwrap().mode() & 0o777, 0o751, "{entries:?}");
        }
    }
}
