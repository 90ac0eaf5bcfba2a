//! `muster import`. It writes nothing unless every source can be read and every file has room.

use std::{
    fs,
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use clap::Args;
use muster_import::{Fate, Import, Source, Written, account};
use muster_model::counted;

use crate::{
    cli::Form,
    failure::{Exit, Failure, Result},
    input::Input,
    terminal,
};

#[derive(Args)]
pub struct Flags {
    /// Files of Ray, Batch Shipyard, Determined or Slurm; give Shipyard's pool, jobs and config files together
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The folder for the job and pool files, which is made if need be
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Replace files of the same names in that folder
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    form: Form,
}

pub fn execute(flags: Flags) -> Result {
    let inputs = flags.files.iter().map(|path| Input::read("source", path)).collect::<Result<Vec<_>>>()?;
    let sources = Vec::from_iter(inputs.iter().map(|input| Source { name: &input.name, bytes: &input.bytes }));
    let import = muster_import::import(&sources, &locate).map_err(Failure::usage)?;

    let is_there = |file: &&Written| fs::read(flags.out.join(&file.name)).is_ok_and(|old| old == file.text.as_bytes());
    let new = Vec::from_iter(import.files.iter().filter(|file| !is_there(file)));
    for path in new.iter().map(|file| flags.out.join(&file.name)) {
        match path.symlink_metadata() {
            Ok(found) if found.is_dir() => {
                return Err(Failure::usage(format!("{} is a folder; choose another --out", path.display())));
            }
            Ok(_) if !flags.force => {
                let advice = "choose another --out, or replace it with --force";
                return Err(Failure::usage(format!("{} exists, so nothing was written; {advice}", path.display())));
            }
            _ => {}
        }
    }
    write(&flags.out, &new, flags.force)
        .map_err(|error| Failure::usage(format!("cannot write into {}: {error}", flags.out.display())))?;
    if flags.form.json { terminal::print_json(&import) } else { report(&import, &flags.out) }?;
    Ok(Exit::Success)
}

/// A relative path starts at its source, or else at the current folder.
fn locate(source: &str, path: &str) -> Option<String> {
    let path = match path.strip_prefix("~/") {
        Some(rest) => std::env::home_dir()?.join(rest),
        None => PathBuf::from(path),
    };
    let beside = Path::new(source).parent().filter(|_| Path::new(source).is_file()).map(|folder| folder.join(&path));
    let found = beside.into_iter().chain([path]).find_map(|path| path.canonicalize().ok())?;
    found.into_os_string().into_string().ok()
}

/// All are written before any gets its name, so a full disk leaves none.
fn write(folder: &Path, files: &[&Written], replace: bool) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    let mut staged = Vec::new();
    for file in files {
        let mut draft = tempfile::Builder::new().permissions(fs::Permissions::from_mode(0o666)).tempfile_in(folder)?;
        draft.write_all(file.text.as_bytes())?;
        staged.push((draft.into_temp_path(), folder.join(&file.name)));
    }
    for (draft, path) in staged {
        if replace { draft.persist(path) } else { draft.persist_noclobber(path) }?;
    }
    Ok(())
}

fn report(import: &Import, folder: &Path) -> Result<()> {
    for (source, lines) in account::left(&import.settings) {
        terminal::print_line(format!("not translated from {source}:"))?;
        lines.iter().try_for_each(|line| terminal::print_line(format!("  {line}")))?;
    }
    for account::Setting { source, line, name, .. } in account::withheld(&import.settings) {
        terminal::print_line(format!("{source}:{line}: {name} is taken for a secret, so its value is not copied"))?;
    }
    let left = import.settings.iter().filter(|setting| setting.fate == Fate::Left).count();
    terminal::print_line(format!(
        "translated {}, and left {left}",
        counted((import.settings.len() - left) as u64, "setting")
    ))?;
    for file in &import.files {
        terminal::print_line(format!("wrote {}", folder.join(&file.name).display()))?;
        for blank in &file.blanks {
            terminal::print_line(format!("  fill in line {}: {}", blank.line, blank.wanted))?;
        }
        for name in &file.secrets {
            terminal::print_line(format!("  store a secret: muster secret set {name}"))?;
        }
    }
    import.warnings.iter().for_each(|warning| terminal::note(format!("warning: {warning}")));
    Ok(())
}
