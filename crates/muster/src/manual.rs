//! The man pages of the release archive, made from the help.

use std::{fs, io, path::Path};

use clap::{Command, CommandFactory};
use clap_mangen::Man;

use crate::{
    cli::Cli,
    failure::{Exit, Failure, Result},
};

pub fn write(folder: &Path) -> Result {
    let mut whole = Cli::command().disable_help_subcommand(true);
    whole.build();
    fs::create_dir_all(folder)
        .and_then(|()| write_page(&whole, folder))
        .map_err(|error| Failure::usage(format!("cannot write the man pages into {}: {error}", folder.display())))?;
    Ok(Exit::Success)
}

/// With those of the commands beneath it.
fn write_page(command: &Command, folder: &Path) -> io::Result<()> {
    let man = Man::new(command.clone()).source(concat!("Muster ", env!("CARGO_PKG_VERSION"))).manual("Muster");
    let mut page = Vec::new();
    man.render(&mut page)?;
    // The generator would run the examples together into one paragraph.
    let page = String::from_utf8_lossy(&page).replace("\n.SH EXTRA\n", "\n.SH NOTES\n.nf\n");
    fs::write(folder.join(man.get_filename()), page)?;
    command.get_subcommands().filter(|inner| !inner.is_hide_set()).try_for_each(|inner| write_page(inner, folder))
}
