//! Asking for what must not show on the screen.

use std::io::{self, Write};

use rustix::termios::{self, LocalModes, OptionalActions, SpecialCodeIndex};

use crate::failure::{Exit, Failure, Result};

const CTRL_C: u8 = 3;
/// A terminal drops what is typed into a line beyond this.
const LINE_BYTES: usize = 4096;

/// One line, with its end. `None` if standard input is no terminal.
pub fn hidden_line(prompt: &str) -> Result<Option<Vec<u8>>> {
    let Ok(usual) = termios::tcgetattr(io::stdin()) else { return Ok(None) };
    // Ctrl-C ends the line instead of the process, which would leave the terminal without echo.
    let mut hidden = usual.clone();
    hidden.local_modes.remove(LocalModes::ECHO | LocalModes::ISIG);
    hidden.special_codes[SpecialCodeIndex::VEOL] = CTRL_C;
    let mut typed = [0; LINE_BYTES];
    let read = (|| {
        termios::tcsetattr(io::stdin(), OptionalActions::Now, &hidden)?;
        io::stderr().write_all(prompt.as_bytes())?;
        io::Result::Ok(rustix::io::read(io::stdin(), &mut typed)?)
    })();
    let has_more = rustix::io::ioctl_fionread(io::stdin()).is_ok_and(|bytes| bytes > 0);
    // The rest of a paste must not reach the shell.
    let _ =
        termios::tcsetattr(io::stdin(), if has_more { OptionalActions::Flush } else { OptionalActions::Now }, &usual);
    super::say("");
    match &typed[..read.map_err(|error| Failure::usage(format!("cannot read from the terminal: {error}")))?] {
        [.., CTRL_C] => Err(Failure::Said(Exit::Interrupted, "nothing was saved".to_owned())),
        line if has_more || line.len() == LINE_BYTES => {
            Err(Failure::usage("that is more than one line of a terminal; give it in a file, or through a pipe"))
        }
        line => Ok(Some(line.to_vec())),
    }
}
