//! Packs the files that a job's `outputs` name.
//!
//! The working folder can be a whole home folder, so only those parts are walked in which a pattern can match. Each step
//! is taken from an open folder and refuses a link, so nothing outside is reached, even while files are being renamed.
//! Each is opened as the task's user, to whom a hard link to another's file gives nothing.

use std::{
    collections::HashSet,
    ffi::{OsStr, OsString},
    fs::File,
    io::{self, BufWriter, Read},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use globset::{GlobBuilder, GlobMatcher};
use muster_user::{User, acting};
use rustix::{
    fs::{AtFlags, Dir, FileType, Mode, OFlags, openat, statat},
    io::Errno,
};

use crate::layout::create_private_file;

/// Each level holds a descriptor.
const MAX_DEPTH: usize = 200;
const MAX_REMARKS: usize = 10;

#[derive(Debug, Default)]
pub struct Packed {
    /// Zero if nothing matched, and then there is no archive.
    pub bytes: u64,
    /// What was left out although it was asked for.
    pub remarks: Vec<String>,
}

struct Pattern {
    whole: GlobMatcher,
    /// The leading parts that each match one name.
    steps: Vec<Step>,
    /// A part follows them that can match at any depth.
    deep: bool,
}

enum Step {
    Name(String),
    Glob(GlobMatcher),
}

impl Pattern {
    fn new(text: &str) -> Result<Self, String> {
        let parts: Vec<_> = text.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
        if text.starts_with('/') || parts.contains(&"..") {
            return Err("it leads out of the working folder".to_owned());
        }
        let compile =
            |text: &str| GlobBuilder::new(text).literal_separator(true).build().map(|it| it.compile_matcher());
        let whole = if parts.is_empty() { compile("*") } else { compile(&parts.join("/")) };
        let steps = parts.iter().map_while(|&part| match part {
            "**" => None,
            _ if !part.contains(['*', '?', '[', '{', '\\']) => Some(Step::Name(part.to_owned())),
            // It does not compile alone if its braces hold a slash.
            _ => compile(part).ok().map(Step::Glob),
        });
        let steps: Vec<_> = steps.collect();
        Ok(Self { whole: whole.map_err(|error| error.kind().to_string())?, deep: steps.len() < parts.len(), steps })
    }
}

struct Packer<'a> {
    path: &'a Path,
    user: Option<&'a User>,
    archive: Option<tar::Builder<BufWriter<File>>>,
    packed: HashSet<PathBuf>,
    remarks: Vec<String>,
}

/// An error is one of the node's disk.
pub fn pack(folder: &Path, patterns: &[String], archive: &Path, user: Option<&User>) -> io::Result<Packed> {
    let mut packer = Packer { path: archive, user, archive: None, packed: HashSet::new(), remarks: Vec::new() };
    // A task may have removed its folder.
    let open = || rustix::fs::open(folder, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty());
    let Ok(root) = acting(user, open)?.map(File::from) else {
        return Ok(Packed::default());
    };
    for text in patterns {
        match Pattern::new(text) {
            Ok(pattern) => packer.walk(&root, Path::new(""), Some(&pattern))?,
            Err(cause) => packer.leave_out(Path::new(text), cause),
        }
    }
    let bytes = match packer.archive {
        Some(archive) => archive.into_inner()?.into_inner()?.metadata()?.len(),
        None => 0,
    };
    Ok(Packed { bytes, remarks: packer.remarks })
}

impl Packer<'_> {
    /// Without a pattern, everything in the folder is packed.
    fn walk(&mut self, folder: &File, relative: &Path, pattern: Option<&Pattern>) -> io::Result<()> {
        let depth = relative.components().count();
        let names = match pattern.and_then(|pattern| pattern.steps.get(depth)) {
            Some(Step::Name(name)) => vec![name.into()],
            Some(Step::Glob(glob)) => names(folder)?.into_iter().filter(|name| glob.is_match(name)).collect(),
            None => names(folder)?,
        };
        for name in names {
            let path = relative.join(&name);
            let unmatched = pattern.filter(|pattern| !pattern.whole.is_match(&path));
            let Ok(found) = statat(folder, &name, AtFlags::SYMLINK_NOFOLLOW) else { continue };
            let kind = FileType::from_raw_mode(found.st_mode);
            let wanted = match (kind, unmatched) {
                (FileType::RegularFile, None) => !self.packed.contains(&path),
                (FileType::Directory, None) => true,
                (FileType::Directory, Some(pattern)) => pattern.deep || depth + 1 < pattern.steps.len(),
                _ => false,
            };
            if !wanted {
                continue;
            }
            let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
            match acting(self.user, || openat(folder, &name, flags, Mode::empty()))?.map(File::from) {
                Ok(file) if kind == FileType::RegularFile => self.append(file, path)?,
                Ok(inner) if depth < MAX_DEPTH => self.walk(&inner, &path, unmatched)?,
                Ok(_) => self.leave_out(&path, format!("it is more than {MAX_DEPTH} folders deep")),
                Err(Errno::NOENT) => {}
                Err(errno) if crate::program::is_the_nodes(errno) => return Err(errno.into()),
                Err(errno) => self.leave_out(&path, io::Error::from(errno).to_string()),
            }
        }
        Ok(())
    }

    fn append(&mut self, file: File, path: PathBuf) -> io::Result<()> {
        let found = file.metadata()?;
        if !found.is_file() {
            return Ok(());
        }
        let archive = match self.archive.take() {
            Some(archive) => archive,
            None => tar::Builder::new(BufWriter::with_capacity(64 << 10, create_private_file(self.path)?)),
        };
        let mut header = tar::Header::new_gnu();
        header.set_metadata(&found);
        // Tasks that share a workdir can change a file meanwhile, and an entry must be as long as its header says.
        let content = file.chain(io::repeat(0)).take(found.len());
        self.archive.insert(archive).append_data(&mut header, &path, content)?;
        self.packed.insert(path);
        Ok(())
    }

    fn leave_out(&mut self, path: &Path, cause: String) {
        if self.remarks.len() < MAX_REMARKS {
            self.remarks.push(format!("the output {path:?} was not kept: {cause}"));
        }
    }
}

fn names(folder: &File) -> io::Result<Vec<OsString>> {
    let entries = match Dir::read_from(folder) {
        // It was replaced after it was looked at, or may be opened but not searched.
        Err(Errno::NOTDIR | Errno::NOENT | Errno::ACCESS) => return Ok(Vec::new()),
        entries => entries?,
    };
    let names = entries.map(|entry| Ok(OsStr::from_bytes(entry?.file_name().to_bytes()).to_owned()));
    let mut names = names.collect::<io::Result<Vec<_>>>()?;
    names.retain(|name| name != "." && name != "..");
    names.sort();
    Ok(names)
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::symlink};

    use super::*;

    /// The paths in the archive, and the remarks.
    fn packed(patterns: &[&str]) -> (String, Vec<String>) {
        let root = tempfile::tempdir().unwrap();
        let (work, archive) = (root.path().join("work"), root.path().join("archive"));
        for file in ["a.txt", "b.log", "x[1].txt", "out/c.txt", "out/deep/d.txt", "../secret/key.txt"] {
            fs::create_dir_all(work.join(file).parent().unwrap()).unwrap();
            fs::write(work.join(file), file).unwrap();
        }
        symlink("../secret", work.join("door")).unwrap();
        symlink("../../secret/key.txt", work.join("out/key.txt")).unwrap();
        rustix::fs::mknodat(rustix::fs::CWD, work.join("out/fifo.txt"), FileType::Fifo, Mode::RWXU, 0).unwrap();

        let patterns: Vec<_> = patterns.iter().map(|&pattern| pattern.to_owned()).collect();
        let packed = pack(&work, &patterns, &archive, None).unwrap();

        assert_eq!(archive.exists(), packed.bytes > 0);
        let bytes = fs::read(archive).unwrap_or_default();
        assert_eq!(bytes.len() as u64, packed.bytes);
        let mut paths = Vec::new();
        for entry in tar::Archive::new(&bytes[..]).entries().unwrap() {
            let entry = entry.unwrap();
            let path = entry.path().unwrap().to_str().unwrap().to_owned();
            assert_eq!(io::read_to_string(entry).unwrap(), path);
            paths.push(path);
        }
        (paths.join(" "), packed.remarks)
    }

    #[test]
    fn patterns_pick_regular_files_once() {
        assert_eq!(packed(&["*.txt", "a.*"]).0, "a.txt x[1].txt");
        assert_eq!(packed(&["./out/"]).0, "out/c.txt out/deep/d.txt");
        assert_eq!(packed(&["*/*.txt"]).0, "out/c.txt");
        assert_eq!(packed(&["**/*.txt"]).0, "a.txt out/c.txt out/deep/d.txt x[1].txt");
        assert_eq!(packed(&["{b.log,out/deep/*}"]).0, "b.log out/deep/d.txt");
        assert_eq!(packed(&[&globset::escape("x[1].txt")]).0, "x[1].txt");
        assert_eq!(packed(&["."]).0, "a.txt b.log out/c.txt out/deep/d.txt x[1].txt");
    }

    #[test]
    fn no_match_is_no_archive_and_no_complaint() {
        assert_eq!(packed(&["missing/*", "a.txt/x"]), (String::new(), vec![]));
    }

    #[test]
    fn nothing_outside_the_folder_is_packed() {
        let (paths, remarks) = packed(&["door", "door/key.txt", "door/*", "../secret/*", "/secret/*"]);
        assert_eq!((paths.as_str(), remarks.len()), ("", 2));
    }
}
