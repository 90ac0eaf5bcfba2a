//! Closing what a caller left open, so that nobody waits for the end of a pipe that the cluster holds.

use std::{fs, os::fd::RawFd};

/// Must be called before this process has opened anything or started a thread.
#[allow(unsafe_code)]
pub fn close_inherited() {
    let listed: Vec<_> = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten().map(|fd| fd.path()).collect();
    // The listing's own descriptor is closed by now, and has no link any more.
    let open = listed.iter().filter(|path| path.is_symlink());
    for fd in open.filter_map(|path| path.file_name()?.to_str()?.parse::<RawFd>().ok()).filter(|fd| *fd > 2) {
        // SAFETY: it is open, and it was inherited, so no value in this process owns it.
        unsafe { rustix::io::close(fd) };
    }
}
