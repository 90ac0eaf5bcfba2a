//! When a running task's folder is worth a copy.

use muster_model::{Span, Uptime};

/// A pause of this long between two files means that the save is over.
const QUIET: Span = Span::seconds(1);
/// A task that has not paused so for this long saves all the time, and is copied in any gap.
const RESTLESS: Span = Span::seconds(5);
/// The same where several files change, which may be one slow save.
const RESTLESS_WITH_MANY: Span = Span::minutes(2);
/// Every save sends the whole folder, so logs that grow cause no more traffic than this.
const LOG_BYTES_PER_SECOND: u64 = 100_000;
const OVERDUE_AFTER: Span = Span::minutes(1);
/// A look is followed by a pause of this many times its length, so a large folder takes a small share of the disk.
const PAUSE_FACTOR: u64 = 4;
const SHORTEST_PAUSE: Span = Span::millis(250);
const LONGEST_PAUSE: Span = Span::seconds(10);

#[derive(Default)]
pub struct Pace {
    settled_at: Uptime,
    change: Option<Change>,
}

struct Change {
    began: Uptime,
    latest: Uptime,
}

/// How the folder differs from its last copy.
#[derive(Clone, Copy, Debug)]
pub enum Seen {
    Nothing,
    /// Only logs have grown. `bytes` is the size of the whole folder.
    Logs {
        bytes: u64,
        is_last_copy_held: bool,
    },
    Files {
        are_several: bool,
        differ_from_last_look: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Due {
    NotYet,
    Now,
    /// If something is in the way again, the user must hear of it.
    LongSince,
}

impl Pace {
    pub fn pause_after(look: Span) -> Span {
        (look * PAUSE_FACTOR).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
    }

    pub fn look(&mut self, now: Uptime, seen: Seen) -> Due {
        let Seen::Files { are_several, differ_from_last_look } = seen else {
            self.change = None;
            let is_due = |bytes| now - self.settled_at >= Span::seconds(bytes / LOG_BYTES_PER_SECOND).max(RESTLESS);
            return match seen {
                Seen::Logs { bytes, is_last_copy_held: false } if is_due(bytes) => Due::Now,
                _ => Due::NotYet,
            };
        };
        let change = self.change.get_or_insert(Change { began: now, latest: now });
        if differ_from_last_look {
            change.latest = now;
        }
        let patience = if are_several { RESTLESS_WITH_MANY } else { RESTLESS };
        match now - change.began {
            unsaved if now - change.latest < QUIET && unsaved < patience => Due::NotYet,
            unsaved if unsaved < OVERDUE_AFTER => Due::Now,
            _ => Due::LongSince,
        }
    }

    /// What was seen has been copied, or never will be.
    pub fn settled(&mut self, now: Uptime) {
        *self = Self { settled_at: now, change: None };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// With a look every second, the first at which a copy is this due.
    fn second_of(due: Due, mut pace: Pace, seen: impl Fn(u64) -> Seen) -> Option<u64> {
        (0..300).find(|&second| pace.look(Uptime(second * 1000), seen(second)) == due)
    }

    fn written_until(last: u64, are_several: bool) -> impl Fn(u64) -> Seen {
        move |second| Seen::Files { are_several, differ_from_last_look: second <= last }
    }

    #[test]
    fn a_save_is_copied_after_a_pause_or_once_it_is_clear_that_none_will_come() {
        assert_eq!(second_of(Due::Now, Pace::default(), written_until(30, true)), Some(31));
        assert_eq!(second_of(Due::Now, Pace::default(), written_until(999, false)), Some(5));
        assert_eq!(second_of(Due::LongSince, Pace::default(), written_until(999, true)), Some(120));
    }

    #[test]
    fn a_change_that_cannot_be_copied_is_overdue_after_a_minute_unless_it_is_undone() {
        assert_eq!(second_of(Due::LongSince, Pace::default(), written_until(0, false)), Some(60));
        let undone = |second| if second == 50 { Seen::Nothing } else { written_until(0, false)(second) };
        assert_eq!(second_of(Due::LongSince, Pace::default(), undone), Some(111));
    }

    #[test]
    fn logs_wait_longer_in_a_larger_folder_and_never_displace_a_held_copy() {
        let due = |bytes, is_last_copy_held| {
            let mut pace = Pace::default();
            pace.settled(Uptime(7000));
            second_of(Due::Now, pace, |_| Seen::Logs { bytes, is_last_copy_held })
        };
        assert_eq!([due(10, false), due(3_000_000, false), due(10, true)], [Some(12), Some(37), None]);
    }
}
