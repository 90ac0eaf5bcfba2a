//! `file://`: a folder that the nodes share.

use std::{
    fs::{self, File, Metadata},
    io::{self, ErrorKind, Read, Seek, SeekFrom},
    ops::Range,
    os::unix::fs::{FileExt, MetadataExt},
    path::{Path, PathBuf},
    sync::Arc,
};

use muster_user::{User, acting};

use crate::{Error, Location, Object, Result, Source, blocking, bucket::too_many, error::unless_missing};

const DRAFT_PREFIX: &str = ".muster-staged-";
const CREATE_TRIES: u32 = 10;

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

/// Whoever asks may be given a copy from a cache, and must then have been able to read the file itself.
fn readable(object: Object) -> Result<Object> {
    File::open(path(&object.location)).map(|_| object).map_err(sorted)
}

/// Until the file is in them, the folders are empty and may be pruned.
fn create_with_folders(file: &Path) -> io::Result<File> {
    let mut tries = 1..CREATE_TRIES;
    loop {
        match file.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| File::create(file)) {
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::AlreadyExists) && tries.next().is_some() => {
            }
            created => return created,
        }
    }
}

pub fn new_draft_name() -> String {
    format!("{DRAFT_PREFIX}{:032x}", fastrand::u128(..))
}

/// With the user whose rights count there, if not the process's own.
#[derive(Clone, Default)]
pub struct Folders(pub Option<Arc<User>>);

impl Folders {
    fn act<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        acting(self.0.as_deref(), work).map_err(Error::disk)?
    }

    /// For work that touches none of the node's own files.
    async fn run<T: Send + 'static>(&self, work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
        let folders = self.clone();
        blocking(move || folders.act(work)).await
    }

    pub async fn head(&self, location: &Location) -> Result<Object> {
        let location = location.clone();
        self.run(move || look(&location).and_then(readable)).await
    }

    /// Links to files count as files. Links to folders are not followed.
    pub async fn list(&self, prefix: &Location, most: usize) -> Result<Vec<Object>> {
        let (prefix, mut folders) = (prefix.clone(), vec![prefix.clone()]);
        self.run(move || {
            let mut objects = Vec::new();
            while let Some(folder) = folders.pop() {
                let entries = match fs::read_dir(path(&folder)).map_err(sorted) {
                    // It has just been pruned, which must not make the whole prefix look missing.
                    Err(Error::Missing(_)) if folder != prefix => continue,
                    entries => entries?,
                };
                for entry in entries {
                    let entry = entry.map_err(sorted)?;
                    let name = entry.file_name().into_string();
                    let name = name.map_err(|name| Error::Refused(format!("the name {name:?} is not UTF-8")))?;
                    let location = folder.join(&name).map_err(Error::Refused)?;
                    if entry.file_type().map_err(sorted)?.is_dir() {
                        folders.push(location);
                    } else if !name.starts_with(DRAFT_PREFIX) {
                        let found = unless_missing(fs::metadata(entry.path()).map_err(sorted))?;
                        let found = found.filter(Metadata::is_file).map(|found| object(location, &found));
                        objects.extend(found.map(|found| unless_missing(readable(found))).transpose()?.flatten());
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

    pub async fn get(&self, wanted: &Object, to: &Path) -> Result<()> {
        let (folders, wanted, to) = (self.clone(), wanted.clone(), to.to_owned());
        blocking(move || {
            let mut source = folders.act(|| File::open(path(&wanted.location)).map_err(sorted))?;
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

    pub async fn read(&self, location: &Location, range: Range<u64>) -> Result<Vec<u8>> {
        let (path, mut bytes) = (path(location), vec![0; (range.end - range.start) as usize]);
        let read = move || File::open(path)?.read_exact_at(&mut bytes, range.start).map(|()| bytes);
        self.run(move || read().map_err(sorted)).await
    }

    pub async fn delete(&self, location: &Location) -> Result<()> {
        let path = path(location);
        self.run(move || fs::remove_file(path).map_err(sorted)).await
    }

    /// A folder that cannot be removed, for any reason, only stays.
    pub async fn prune(&self, below: &Location, folders: usize) -> Result<()> {
        let path = path(below);
        self.run(move || {
            for folder in path.ancestors().skip(1).take(folders) {
                if fs::remove_dir(folder).is_err_and(|error| error.kind() != ErrorKind::NotFound) {
                    break;
                }
            }
            Ok(())
        })
        .await
    }

    /// Copies the bytes to a hidden name beside their place.
    pub async fn stage(&self, source: &Source, to: &Location, draft: &str) -> Result<()> {
        let (folders, source, draft) = (self.clone(), source.clone(), path(to).with_file_name(draft));
        blocking(move || {
            let mut file = File::open(&source.path).map_err(Error::disk)?;
            file.seek(SeekFrom::Start(source.offset)).map_err(Error::disk)?;
            folders.act(|| {
                let mut copy = create_with_folders(&draft).map_err(sorted)?;
                if io::copy(&mut file.take(source.length), &mut copy).map_err(sorted)? < source.length {
                    return Err(Error::disk(ErrorKind::UnexpectedEof.into()));
                }
                copy.sync_all().map_err(sorted)
            })
        })
        .await
    }

    /// A new file appears only if there is none. The look at one that is replaced comes a moment before the rename.
    pub async fn publish(&self, to: &Location, draft: &str, seen: Option<String>) -> Result<()> {
        let (to, draft) = (to.clone(), path(to).with_file_name(draft));
        self.run(move || {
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

    pub async fn abort(&self, to: &Location, draft: &str) -> Result<()> {
        let draft = path(to).with_file_name(draft);
        self.run(move || fs::remove_file(draft).map_err(sorted)).await
    }
}

#[cfg(test)]
mod tests {
    use std::{
        sync::atomic::{AtomicBool, Ordering},
        thread,
    };

    use tempfile::TempDir;

    use super::*;
    use crate::{Settings, Storage, Upload};

    fn storage() -> Storage {
        Storage::new(Settings::from_variables([]))
    }

    fn at(root: &TempDir, name: &str) -> Location {
        format!("file://{}/{name}", root.path().display()).parse().unwrap()
    }

    async fn put(root: &TempDir, name: &str) -> Result<()> {
        let source = Source { path: "/dev/null".into(), offset: 0, length: 0 };
        storage().put(&mut Upload::new(source, at(root, name), root.path().join("note"))).await
    }

    #[tokio::test]
    async fn the_last_file_takes_its_folders_with_it_but_not_the_one_above_them() {
        let root = TempDir::new().unwrap();
        let left = || ["saves", "saves/1", "saves/1/0", "saves/1/1"].map(|name| root.path().join(name).exists());
        put(&root, "saves/1/0/a").await.unwrap();
        put(&root, "saves/1/1/a").await.unwrap();

        storage().delete_and_prune(&at(&root, "saves/1/0/a"), 2).await.unwrap();
        assert_eq!(left(), [true, true, false, true]);
        storage().delete_and_prune(&at(&root, "saves/1/1/a"), 2).await.unwrap();
        assert_eq!(left(), [true, false, false, false]);
    }

    /// Runs the work while another thread does this again and again.
    async fn beside<T>(meddle: impl Fn() + Send + 'static, work: impl Future<Output = T>) -> T {
        let is_over = Arc::new(AtomicBool::new(false));
        let seen = is_over.clone();
        let meddler = thread::spawn(move || {
            while !seen.load(Ordering::Relaxed) {
                meddle();
            }
        });
        let result = work.await;
        is_over.store(true, Ordering::Relaxed);
        meddler.join().unwrap();
        result
    }

    #[tokio::test]
    async fn a_listing_passes_over_a_folder_that_is_pruned_under_it() {
        let root = TempDir::new().unwrap();
        put(&root, "saves/1/a").await.unwrap();
        let other = root.path().join("saves/2");
        let come_and_go = move || fs::create_dir(&other).and_then(|()| fs::remove_dir(&other)).unwrap();
        let lists = async {
            for _ in 0..500 {
                assert_eq!(storage().list(&at(&root, "saves/"), 9).await?.len(), 1);
            }
            Ok::<_, Error>(())
        };
        assert_eq!(beside(come_and_go, lists).await, Ok(()));
        assert_eq!(storage().list(&at(&root, "other/"), 9).await, Err(Error::missing()));
    }
}
