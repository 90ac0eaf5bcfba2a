//! A terminal for a command, at which a test types.

use std::{
    fs::File,
    io::{Read, Write},
    process::Child,
    sync::{Arc, Mutex},
    thread::{self, JoinHandle},
};

use rustix::{
    pty::{self, OpenptFlags},
    termios::{self, Winsize},
};

use crate::{Cluster, Launch, PATIENCE, wait::poll, wait_for_some};

pub struct Terminal {
    ours: File,
    child: Child,
    screen: Arc<Mutex<Vec<u8>>>,
    reader: JoinHandle<()>,
    /// As they were before the command started.
    first_modes: String,
}

impl Cluster {
    /// Starts `muster` with a terminal of its own, which `setsid` of util-linux makes its controlling one.
    pub fn on_terminal(&self, launch: Launch, rows: u16, columns: u16) -> Terminal {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let ours = File::from(pty::openpt(flags).expect("a terminal can be made"));
        let theirs = pty::unlockpt(&ours).and_then(|()| pty::ioctl_tiocgptpeer(&ours, flags));
        let theirs = File::from(theirs.expect("a terminal can be opened"));
        let share = |file: &File| file.try_clone().expect("a terminal can be shared");
        resize(&ours, rows, columns);
        let first_modes = modes(&ours);

        let mut command = self.command_with(&launch.wrapper(&["setsid", "--ctty"]));
        let child = command.stdin(share(&theirs)).stdout(share(&theirs)).stderr(theirs).spawn().expect("setsid starts");
        let screen = Arc::new(Mutex::new(Vec::new()));
        let (mut source, shown) = (share(&ours), screen.clone());
        let reader = thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(count @ 1..) = source.read(&mut buffer) {
                shown.lock().expect("no holder panics").extend(&buffer[..count]);
            }
        });
        Terminal { ours, child, screen, reader, first_modes }
    }
}

fn resize(terminal: &File, rows: u16, columns: u16) {
    let size = Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
    termios::tcsetwinsize(terminal, size).expect("a terminal has a size");
}

fn modes(terminal: &File) -> String {
    format!("{:?}", termios::tcgetattr(terminal).expect("a terminal has modes"))
}

impl Terminal {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn press(&self, keys: &str) {
        (&self.ours).write_all(keys.as_bytes()).expect("a terminal takes keys");
    }

    pub fn resize(&self, rows: u16, columns: u16) {
        resize(&self.ours, rows, columns);
    }

    pub fn has_its_first_modes(&self) -> bool {
        modes(&self.ours) == self.first_modes
    }

    /// All that was ever written to it, without carriage returns.
    pub fn screen(&self) -> String {
        String::from_utf8_lossy(&self.screen.lock().expect("no holder panics")).replace('\r', "")
    }

    #[track_caller]
    pub fn wait_to_show(&self, text: &str) {
        let shown = poll(PATIENCE, || self.screen().contains(text).then_some(()));
        assert!(shown.is_some(), "waited in vain for {text:?} in {:?}", self.screen());
    }

    /// Waits for the command's end, and for the last of its output.
    #[track_caller]
    pub fn exits_with(&mut self, code: i32) -> String {
        let status = wait_for_some("the command to end", || {
            self.child.try_wait().expect("a child can be waited for").filter(|_| self.reader.is_finished())
        });
        assert_eq!(status.code(), Some(code), "{:?}", self.screen());
        self.screen()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
