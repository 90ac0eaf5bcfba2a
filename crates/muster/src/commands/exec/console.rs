//! The user's terminal, while a session has it.

use std::{
    future::poll_fn,
    io::{self, IsTerminal},
    task::Poll,
};

use muster_protocol::exec::{Terminal, Window};
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};
use signal_hook::consts::{SIGALRM, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::terminal::{STDERR_IS_TERMINAL, STDOUT_IS_TERMINAL};

/// These would end the process with its terminal still raw.
const FATAL: [i32; 7] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGALRM, SIGUSR1, SIGUSR2];

/// Raw until it is dropped, so that every key goes to the command.
pub struct Console {
    modes: Termios,
    fatal: Vec<Signal>,
}

impl Console {
    /// With the changes of its window. `None` if a stream is redirected, as a terminal would mix and change its bytes.
    pub fn take() -> io::Result<Option<(Self, Signal)>> {
        if !(io::stdin().is_terminal() && *STDOUT_IS_TERMINAL && *STDERR_IS_TERMINAL) || is_anothers() {
            return Ok(None);
        }
        let fatal = FATAL.into_iter().map(|number| signal(SignalKind::from_raw(number))).collect::<io::Result<_>>()?;
        let (console, resizes) = (Self { modes: tcgetattr(io::stdin())?, fatal }, signal(SignalKind::window_change())?);
        let mut raw = console.modes.clone();
        raw.make_raw();
        tcsetattr(io::stdin(), OptionalActions::Now, &raw)?;
        Ok(Some((console, resizes)))
    }

    pub async fn fatal_signal(&mut self) -> u8 {
        poll_fn(|context| {
            let place = self.fatal.iter_mut().position(|signal| signal.poll_recv(context).is_ready());
            place.map_or(Poll::Pending, |place| Poll::Ready(FATAL[place] as u8))
        })
        .await
    }
}

impl Drop for Console {
    fn drop(&mut self) {
        // It fails only for a terminal that is gone.
        let _ = tcsetattr(io::stdin(), OptionalActions::Now, &self.modes);
    }
}

/// Standard input is a terminal that serves another job, and to touch it would stop this one.
pub fn is_anothers() -> bool {
    io::stdin().is_terminal() && muster_keeper::processes::is_in_background()
}

pub fn terminal() -> Terminal {
    Terminal { name: std::env::var("TERM").unwrap_or_else(|_| "xterm".to_owned()), window: window() }
}

pub fn window() -> Window {
    let size = tcgetwinsize(io::stdout()).ok().filter(|size| size.ws_row > 0 && size.ws_col > 0);
    size.map_or(Window { rows: 24, columns: 80 }, |size| Window { rows: size.ws_row, columns: size.ws_col })
}
