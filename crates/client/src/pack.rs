//! An `upload`, or one of a pool's `files`, as a tar archive. The same files give the same bytes, so the server stores them once.

use std::{
    fs::{self, File},
    io::{self, BufWriter, Read, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use muster_model::Size;
use tar::{EntryType, Header};

const BLOCK_BYTES: u64 = 512;
/// Any fixed time would do, but zip files cannot hold one before 1980.
const MODIFIED_SECONDS: u64 = 1_000_000_000;

#[derive(Debug, thiserror::Error)]
pub enum PackError {
    #[error("cannot upload {}: {cause}", path.display())]
    Read { path: PathBuf, cause: io::Error },
    #[error("cannot upload {0}")]
    Walk(ignore::Error),
    #[error("{} is over the upload limit of {limit}; {advice}", path.display())]
    TooLarge { path: PathBuf, limit: Size, advice: &'static str },
    #[error("cannot write the upload to a temporary file: {0}")]
    Write(io::Error),
}

/// What an upload holds, known before any file is read.
#[derive(Debug)]
pub struct Survey {
    source: PathBuf,
    scope: Scope,
    limit: Size,
    entries: Vec<Entry>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Scope {
    UnlessIgnored,
    WholeFolder,
    OneFile,
}

#[derive(Debug)]
struct Entry {
    path: PathBuf,
    kind: EntryType,
    mode: u32,
    bytes: u64,
}

impl Survey {
    /// Stops as soon as `limit` is passed. `private` is a folder that is left out wherever it lies.
    pub fn of(folder: &Path, limit: Size, private: Option<&Path>) -> Result<Self, PackError> {
        Self::walk(folder, Scope::UnlessIgnored, limit, private)
    }

    /// A folder whatever `.gitignore` says, or one file under the last name of `target`. It has no limit yet.
    pub fn of_everything(source: &Path, target: &Path, private: Option<&Path>) -> Result<Self, PackError> {
        let (limit, unreadable) = (Size(u64::MAX), |cause| PackError::Read { path: source.to_owned(), cause });
        let metadata = fs::metadata(source).map_err(unreadable)?;
        if metadata.is_dir() {
            return Self::walk(source, Scope::WholeFolder, limit, private);
        }
        if !metadata.is_file() {
            return Err(unreadable(io::Error::other("it is neither a file nor a folder")));
        }
        let path = target.file_name().unwrap_or_default().into();
        let mode = metadata.permissions().mode() & 0o777;
        let entries = vec![Entry { path, kind: EntryType::Regular, mode, bytes: metadata.len() }];
        Ok(Self { source: source.to_owned(), scope: Scope::OneFile, limit, entries })
    }

    pub fn limit_to(&mut self, limit: Size) -> Result<(), PackError> {
        self.limit = limit;
        self.check(self.size().0)
    }

    pub fn is_folder(&self) -> bool {
        self.scope != Scope::OneFile
    }

    fn walk(folder: &Path, scope: Scope, limit: Size, private: Option<&Path>) -> Result<Self, PackError> {
        let unreadable = |cause| PackError::Read { path: folder.to_owned(), cause };
        let root = fs::read_dir(folder).and_then(|_| folder.canonicalize()).map_err(unreadable)?;
        let private = private.and_then(|path| path.canonicalize().ok());
        // Outside a repository nothing says how far up the rules reach, so only the folder's own count.
        let in_repository = root.ancestors().any(|above| above.join(".git").exists());
        let walk = ignore::WalkBuilder::new(&root)
            .standard_filters(false)
            .git_ignore(scope == Scope::UnlessIgnored)
            .require_git(in_repository)
            .parents(in_repository)
            .filter_entry(move |entry| entry.file_name() != ".git" && Some(entry.path()) != private.as_deref())
            .sort_by_file_name(Ord::cmp)
            .build();
        let mut survey = Self { source: folder.to_owned(), scope, limit, entries: Vec::new() };
        let mut packed = 2 * BLOCK_BYTES;
        for found in walk {
            let found = match found {
                Ok(found) if found.depth() > 0 => found,
                Err(error) if error.is_io() => return Err(PackError::Walk(error)),
                // As git does, pass over a rule that cannot be read.
                Ok(_) | Err(_) => continue,
            };
            let metadata = found.metadata().map_err(PackError::Walk)?;
            let (kind, bytes) = match metadata.file_type() {
                kind if kind.is_file() => (EntryType::Regular, metadata.len()),
                kind if kind.is_dir() => (EntryType::Directory, 0),
                kind if kind.is_symlink() => (EntryType::Symlink, 0),
                _ => continue,
            };
            packed = packed.saturating_add(BLOCK_BYTES + bytes.next_multiple_of(BLOCK_BYTES));
            survey.check(packed)?;
            let path = found.path().strip_prefix(&root).unwrap_or(found.path()).to_owned();
            survey.entries.push(Entry { path, kind, mode: metadata.permissions().mode() & 0o777, bytes });
        }
        Ok(survey)
    }

    pub fn files(&self) -> usize {
        self.entries.iter().filter(|entry| !entry.kind.is_dir()).count()
    }

    pub fn size(&self) -> Size {
        Size(self.entries.iter().map(|entry| entry.bytes).sum())
    }

    /// Gives a temporary file without a name, which can be sent more than once.
    pub fn pack(&self) -> Result<File, PackError> {
        self.pack_with(None)
    }

    /// With the entries of `more` after its own, and under its own limit.
    pub fn pack_with(&self, more: Option<&Self>) -> Result<File, PackError> {
        let file = tempfile::tempfile().map_err(PackError::Write)?;
        let mut archive = tar::Builder::new(BufWriter::with_capacity(256 << 10, &file));
        let surveys = [self].into_iter().chain(more);
        for (survey, entry) in surveys.flat_map(|survey| survey.entries.iter().map(move |entry| (survey, entry))) {
            let path = if survey.is_folder() { survey.source.join(&entry.path) } else { survey.source.clone() };
            entry.append(&path, &mut archive).map_err(|cause| match cause.kind() {
                io::ErrorKind::StorageFull => PackError::Write(cause),
                _ => PackError::Read { path, cause },
            })?;
        }
        archive.into_inner().and_then(|mut writer| writer.flush()).map_err(PackError::Write)?;
        self.check(file.metadata().map_err(PackError::Write)?.len())?;
        Ok(file)
    }

    fn check(&self, packed_bytes: u64) -> Result<(), PackError> {
        if packed_bytes > self.limit.0 {
            let advice = match self.scope {
                Scope::UnlessIgnored => "name large files in its .gitignore",
                Scope::WholeFolder | Scope::OneFile => "let a step of `prepare` download what is large",
            };
            return Err(PackError::TooLarge { path: self.source.clone(), limit: self.limit, advice });
        }
        Ok(())
    }
}

impl Entry {
    fn append(&self, source: &Path, archive: &mut tar::Builder<impl Write>) -> io::Result<()> {
        let mut header = Header::new_gnu();
        header.set_entry_type(self.kind);
        header.set_mode(self.mode);
        header.set_size(self.bytes);
        header.set_mtime(MODIFIED_SECONDS);
        header.set_uid(0);
        header.set_gid(0);
        match self.kind {
            EntryType::Directory => archive.append_data(&mut header, &self.path, io::empty()),
            EntryType::Symlink => archive.append_link(&mut header, &self.path, fs::read_link(source)?),
            _ => {
                let mut content = File::open(source)?.take(self.bytes);
                archive.append_data(&mut header, &self.path, &mut content)?;
                if content.limit() > 0 { Err(io::Error::other("it shrank while it was read")) } else { Ok(()) }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{io::Seek, os::unix::fs::symlink, time::SystemTime};

    use super::*;

    fn folder_with(files: &[(&str, &str)]) -> tempfile::TempDir {
        let folder = tempfile::tempdir().unwrap();
        for (path, content) in files {
            let path = folder.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, content).unwrap();
        }
        folder
    }

    fn packed(folder: &Path) -> Vec<u8> {
        let mut file = Survey::of(folder, Size::mib(1), Some(&folder.join("home"))).unwrap().pack().unwrap();
        let mut bytes = Vec::new();
        file.rewind().and_then(|()| file.read_to_end(&mut bytes)).unwrap();
        bytes
    }

    fn names(folder: &Path) -> Vec<String> {
        let bytes = packed(folder);
        let mut archive = tar::Archive::new(&bytes[..]);
        archive.entries().unwrap().map(|entry| entry.unwrap().path().unwrap().display().to_string()).collect()
    }

    #[test]
    fn outside_a_repository_only_the_folders_own_rules_count() {
        let folder = folder_with(&[
            (".gitignore", "*"),
            ("app/.gitignore", "*.log\n"),
            ("app/.env", ""),
            ("app/a.log", ""),
            ("app/home/login.json", ""),
            ("app/src/b.log", ""),
        ]);
        assert_eq!(names(&folder.path().join("app")), [".env", ".gitignore", "src"]);
    }

    #[test]
    fn in_a_repository_the_rules_above_count_and_git_stays_behind() {
        let folder = folder_with(&[(".git/HEAD", ""), (".gitignore", "*.o\n"), ("app/a.c", ""), ("app/a.o", "")]);
        assert_eq!(names(&folder.path().join("app")), ["a.c"]);
        assert_eq!(names(folder.path()), [".gitignore", "app", "app/a.c"]);
    }

    #[test]
    fn modes_and_links_are_kept_and_times_are_not() {
        let folder = folder_with(&[("run.sh", "true")]);
        let script = folder.path().join("run.sh");
        fs::set_permissions(&script, fs::Permissions::from_mode(0o750)).unwrap();
        symlink("run.sh", folder.path().join("start")).unwrap();
        let bytes = packed(folder.path());

        let mut archive = tar::Archive::new(&bytes[..]);
        let headers: Vec<_> = archive.entries().unwrap().map(|entry| entry.unwrap().header().clone()).collect();
        assert_eq!(headers[0].mode().unwrap(), 0o750);
        assert_eq!(headers[1].link_name().unwrap().unwrap(), Path::new("run.sh"));

        File::open(script).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        assert_eq!(packed(folder.path()), bytes);
    }

    #[test]
    fn a_pool_takes_ignored_files_too_and_one_file_by_its_name_on_the_node() {
        let folder = folder_with(&[(".git/HEAD", ""), (".gitignore", "*.o\n"), ("a.o", "code")]);
        symlink("a.o", folder.path().join("link")).unwrap();
        let survey = |name| Survey::of_everything(&folder.path().join(name), Path::new("/opt/b.o"), None);
        let (whole, mut one) = (survey("").unwrap(), survey("link").unwrap());
        assert_eq!((whole.is_folder(), whole.files(), one.is_folder()), (true, 3, false));

        let mut file = one.pack().unwrap();
        file.rewind().unwrap();
        let mut archive = tar::Archive::new(file);
        let entry = archive.entries().unwrap().next().unwrap().unwrap();
        assert_eq!(entry.path().unwrap(), Path::new("b.o"));
        assert_eq!(io::read_to_string(entry).unwrap(), "code");
        assert!(one.limit_to(Size(3)).is_err() && survey("missing").is_err());
    }

    #[test]
    fn a_folder_past_the_limit_is_refused_unread() {
        let folder = folder_with(&[]);
        File::create(folder.path().join("sparse")).unwrap().set_len(1 << 36).unwrap();
        let error = Survey::of(folder.path(), Size::gib(1), None).unwrap_err();
        assert!(error.to_string().contains("limit of 1 GiB"), "{error}");
    }
}
