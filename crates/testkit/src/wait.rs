//! Waiting for a condition, never for a fixed time.

use std::{
    thread,
    time::{Duration, Instant},
};

/// The usual deadline. Only a failing test waits this long, so it allows for a very busy machine.
pub const PATIENCE: Duration = Duration::from_secs(90);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

/// Asks less often as time passes, since asking may cost a process.
pub(crate) fn poll<T>(deadline: Duration, mut look: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        let waited = start.elapsed();
        let found = look();
        if found.is_some() || waited > deadline {
            return found;
        }
        thread::sleep((waited / 8).clamp(Duration::from_millis(2), LONGEST_PAUSE));
    }
}

#[track_caller]
fn wait_until_some<T>(what: &str, deadline: Duration, look: impl FnMut() -> Option<T>) -> T {
    let Some(found) = poll(deadline, look) else { panic!("waited {deadline:?} in vain for {what}") };
    found
}

#[track_caller]
pub fn wait_until(what: &str, deadline: Duration, mut condition: impl FnMut() -> bool) {
    wait_until_some(what, deadline, || condition().then_some(()));
}

#[track_caller]
pub fn wait_for(what: &str, condition: impl FnMut() -> bool) {
    wait_until(what, PATIENCE, condition);
}

#[track_caller]
pub fn wait_for_some<T>(what: &str, look: impl FnMut() -> Option<T>) -> T {
    wait_until_some(what, PATIENCE, look)
}
