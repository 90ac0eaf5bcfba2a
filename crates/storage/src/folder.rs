//! `file://`: a folder that the nodes share.

use std::{
    fs::{self, File, Metadata},
    io::{self, ErrorKind, Read, Seek, SeekFrom},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use crate::{Error, Location, Object, Result, Source, blocking, bucket::too_many, error::unless_missing};

const DRAFT_PREFIX: &str = ".muster-staged-";

pub fn path(location: &Location) -> PathBuf {
    Path::new("/").join(location.key())
}

/// A full or dead file system is a store that is down.
fn sorted(error: io::Error) -> Error {
    use ErrorKind::*;
    match error.kind() {
        NotFound => Error::missing(),
        PermissionDenied | NotADirectory | IsADirectory | AlreadyExists | InvalidFilename | ReadOnlyFilesystem
        | FileTooLarge => Error::Refused(error.to_string()),
        _ => Error::Down(error.to_string()),
    }
}

fn object(location: Location, found: &Metadata) -> Object {
    let version =
        format!("{:x}-{}.{}-{}.{}", found.ino(), found.mtime(), found.mtime_nsec(), found.ctime(), found.ctime_nsec());
    Object { location, size: found.len(), version }
}

fn look(location: &Location) -> Result<Object> {
    match fs::metadata(path(location)).map_err(sorted)? {
        found if found.is_file() => Ok(object(location.clone(), &found)),
        found if found.is_dir() => Err(Error::Refused("it is a folder, whose location ends in /".to_owned())),
        _ => Err(Error::Refused("it is not a plain file".to_owned())),
    }
}

pub async fn head(location: &Location) -> Result<Object> {
    let location = location.clone();
    blocking(move || look(&location)).await
}

/// Links to files count as files. Links to folders are not followed.
pub async fn list(prefix: &Location, most: usize) -> Result<Vec<Object>> {
    let mut folders = vec![prefix.clone()];
    blocking(move || {
        let mut objects = Vec::new();
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(path(&folder)).map_err(sorted)? {
                let entry = entry.map_err(sorted)?;
                let name = entry.file_name().into_string();
                let name = name.map_err(|name| Error::Refused(format!("the name {name:?} is not UTF-8")))?;
                let location = folder.join(&name).map_err(Error::Refused)?;
                if entry.file_type().map_err(sorted)?.is_dir() {
                    folders.push(location);
                } else if !name.starts_with(DRAFT_PREFIX) {
                    let found = unless_missing(fs::metadata(entry.path()).map_err(sorted))?;
                    objects.extend(found.filter(Metadata::is_file).map(|found| object(location, &found)));
                }
                if objects.len() > most {
                    return Err(too_many(most));
                }
            }
        }
        Ok(objects)
    })
    .await
}

pub async fn get(wanted: &Object, to: &Path) -> Result<()> {
    let (wanted, to) = (wanted.clone(), to.to_owned());
    blocking(move || {
        let mut source = File::open(path(&wanted.location)).map_err(sorted)?;
        let mut copy = File::options().write(true).create(true).truncate(false).open(to).map_err(Error::disk)?;
        source.seek(SeekFrom::Start(copy.seek(SeekFrom::End(0)).map_err(Error::disk)?)).map_err(sorted)?;
        io::copy(&mut source, &mut copy).map_err(|error| match error.kind() {
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::ReadOnlyFilesystem => Error::disk(error),
            _ => sorted(error),
        })?;
        let is_same = object(wanted.location.clone(), &source.metadata().map_err(sorted)?) == wanted;
        if is_same { Ok(()) } else { Err(Error::Changed) }
    })
    .await
}

pub async fn delete(location: &Location) -> Result<()> {
    let path = path(location);
    blocking(move || fs::remove_file(path).map_err(sorted)).await
}

pub fn new_draft_name() -> String {
    format!("{DRAFT_PREFIX}{:032x}", fastrand::u128(..))
}

/// Copies the bytes to a hidden name beside their place.
pub async fn stage(source: &Source, to: &Location, draft: &str) -> Result<()> {
    let (source, draft) = (source.clone(), path(to).with_file_name(draft));
    blocking(move || {
        let mut file = File::open(&source.path).map_err(Error::disk)?;
        file.seek(SeekFrom::Start(source.offset)).map_err(Error::disk)?;
        draft.parent().map_or(Ok(()), fs::create_dir_all).map_err(sorted)?;
        let mut copy = File::create(&draft).map_err(sorted)?;
        if io::copy(&mut file.take(source.length), &mut copy).map_err(sorted)? < source.length {
            return Err(Error::disk(ErrorKind::UnexpectedEof.into()));
        }
        copy.sync_all().map_err(sorted)
    })
    .await
}

/// A new file appears only if there is none. The look at one that is replaced comes a moment before the rename.
pub async fn publish(to: &Location, draft: &str, seen: Option<String>) -> Result<()> {
    let (to, draft) = (to.clone(), path(to).with_file_name(draft));
    blocking(move || {
        let target = path(&to);
        match seen.is_none().then(|| fs::hard_link(&draft, &target)) {
            Some(Ok(())) => drop(fs::remove_file(&draft)),
            // Some file systems have no links.
            _ if unless_missing(look(&to))?.map(|found| found.version) != seen => return Err(Error::Changed),
            _ => fs::rename(&draft, &target).map_err(sorted)?,
        }
        // Not every file system can sync a folder.
        let _ = target.parent().map(|folder| File::open(folder)?.sync_all());
        Ok(())
    })
    .await
}

pub async fn abort(to: &Location, draft: &str) -> Result<()> {
    let draft = path(to).with_file_name(draft);
    blocking(move || fs::remove_file(draft).map_err(sorted)).await
}
