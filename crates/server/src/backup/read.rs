//! Reading a backup, and telling one that is not whole.

use std::{
    fs::File,
    io::{self, BufReader, Read},
    path::Path,
};

use anyhow::{Context, Result, bail, ensure};
use muster_model::WallTime;

use super::{FORMAT, MANIFEST, Manifest, SUMS, TOKEN_FILES, sum_line};
use crate::{authority::KEY_FILE, config::DATABASE_FILE, hashing::Hashing, vault::SHELVES};

const NO_BACKUP: &str = "it is not a backup that `muster backup` made";

#[derive(Clone, Copy, Debug)]
pub struct Summary {
    pub made: WallTime,
    /// Tables, uploads, packs of output, and checkpoints.
    pub files: u64,
}

/// Blocks.
pub fn verify(path: &Path) -> Result<Summary> {
    read(path, |_, _| Ok(()))
}

pub fn is_stored_file(name: &str) -> bool {
    let is_plain = |part: &str| !matches!(part, "" | "." | "..");
    name.split_once('/').is_some_and(|(shelf, rest)| SHELVES.contains(&shelf) && rest.split('/').all(is_plain))
}

/// Shows `see` each file. Whether they were whole is known only at the end.
pub fn read(path: &Path, mut see: impl FnMut(&str, &mut dyn Read) -> Result<()>) -> Result<Summary> {
    let mut archive = tar::Archive::new(BufReader::with_capacity(256 << 10, File::open(path)?));
    let mut entries = archive.entries()?;
    let first = entries.next().and_then(Result::ok).filter(|entry| *entry.path_bytes() == *MANIFEST.as_bytes());
    let mut content = Hashing::new(first.context(NO_BACKUP)?.take(1 << 16));
    let manifest: Manifest = serde_json::from_reader(&mut content).context(NO_BACKUP)?;
    let Manifest { format, muster, made } = manifest;
    ensure!(
        format <= FORMAT,
        "it has format {format}, from Muster {muster}, and this one reads up to {FORMAT}; upgrade"
    );

    let (mut sums, mut files, mut essentials) = (sum_line(content, MANIFEST), 0, vec![DATABASE_FILE, KEY_FILE]);
    for entry in entries {
        let mut entry = entry.context("it is damaged or cut short")?;
        let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
        if name == SUMS {
            let mut stated = Vec::new();
            (&mut entry).take(sums.len() as u64 + 1).read_to_end(&mut stated)?;
            let stated = String::from_utf8_lossy(&stated);
            if let Some((line, _)) =
                sums.lines().zip(stated.lines().chain([""])).find(|(found, stated)| found != stated)
            {
                bail!("it is damaged: the checksum of {} is wrong", line.split_once("  ").unwrap_or_default().1);
            }
            ensure!(stated == sums && essentials.is_empty(), "it is damaged: a file is missing");
            return Ok(Summary { made, files });
        }
        let is_known =
            is_stored_file(&name) || [DATABASE_FILE, KEY_FILE].iter().chain(&TOKEN_FILES).any(|it| *it == name);
        ensure!(is_known, "it holds {name:?}, which is no part of a backup");
        essentials.retain(|essential| *essential != name);
        files += u64::from(is_stored_file(&name));
        let mut content = Hashing::new(entry);
        see(&name, &mut content)?;
        io::copy(&mut content, &mut io::sink()).context("it is damaged or cut short")?;
        sums += &sum_line(content, &name);
    }
    bail!("it is cut short")
}
