//! What is mounted where.

use std::{
    ffi::OsString,
    fs,
    os::unix::ffi::OsStringExt,
    path::{Path, PathBuf},
};

#[derive(Clone, Debug, PartialEq)]
pub struct Mount {
    pub device: String,
    /// The folder of the file system that shows at `point`.
    pub root: PathBuf,
    pub point: PathBuf,
    pub kind: String,
    pub options: String,
    /// What is mounted beneath it can be passed on to its copies.
    pub propagates: bool,
}

pub fn all() -> Vec<Mount> {
    parse(&fs::read("/proc/self/mountinfo").unwrap_or_default())
}

/// The mount that a real path lies in.
pub fn holding<'a>(all: &'a [Mount], path: &Path) -> Option<&'a Mount> {
    all.iter().filter(|mount| path.starts_with(&mount.point)).max_by_key(|mount| mount.point.as_os_str().len())
}

pub fn parse(mountinfo: &[u8]) -> Vec<Mount> {
    let mount = |line: &[u8]| {
        let fields: Vec<_> = line.split(|&byte| byte == b' ').collect();
        let dash = fields.iter().position(|field| field == b"-")?;
        let text = |at: usize| Some(String::from_utf8_lossy(fields.get(at)?).into_owned());
        let (root, point) = (unescape(fields.get(3)?), unescape(fields.get(4)?));
        let propagates =
            fields.get(6..dash)?.iter().any(|tag| tag.starts_with(b"shared:") || tag.starts_with(b"master:"));
        Some(Mount { device: text(2)?, root, point, kind: text(dash + 1)?, options: text(dash + 3)?, propagates })
    };
    mountinfo.split(|&byte| byte == b'\n').filter_map(mount).collect()
}

/// The kernel writes a space as `\040`.
fn unescape(mut field: &[u8]) -> PathBuf {
    let mut path = Vec::new();
    while let Some((&byte, rest)) = field.split_first() {
        let octal = |digits| u8::from_str_radix(str::from_utf8(digits).ok()?, 8).ok();
        let escaped = rest.get(..3).filter(|_| byte == b'\\').and_then(octal);
        path.push(escaped.unwrap_or(byte));
        field = if escaped.is_some() { &rest[3..] } else { rest };
    }
    OsString::from_vec(path).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mount_point_can_hold_a_space() {
        let mounts = parse(b"40 36 0:36 /a /mnt/my\\040disk rw shared:1 - cgroup cgroup rw,memory\n");
        let (device, kind, options) = ("0:36".into(), "cgroup".into(), "rw,memory".into());
        assert_eq!(
            mounts,
            [Mount { device, root: "/a".into(), point: "/mnt/my disk".into(), kind, options, propagates: true }]
        );
    }
}
