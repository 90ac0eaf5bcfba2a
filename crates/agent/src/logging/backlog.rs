//! Lines that wait for one reader of the log.

use std::{
    collections::VecDeque,
    sync::{Mutex, MutexGuard, PoisonError},
};

use super::{LogFormat, json};

const MOST_UNDELIVERED_BYTES: usize = 256 << 10;
const BATCH_BYTES: usize = 32 << 10;

/// The oldest are dropped when the reader falls behind.
pub struct Backlog {
    lines: VecDeque<String>,
    bytes: usize,
    dropped: u64,
    pub has_reader: bool,
    pub in_transit: bool,
}

impl Backlog {
    pub const fn new() -> Self {
        Self { lines: VecDeque::new(), bytes: 0, dropped: 0, has_reader: false, in_transit: false }
    }

    pub fn push(&mut self, line: String) {
        self.bytes += line.len();
        self.lines.push_back(line);
        while let Some(oldest) = self.lines.pop_front_if(|_| self.bytes > MOST_UNDELIVERED_BYTES) {
            self.bytes -= oldest.len();
            self.dropped += 1;
        }
    }

    /// The reader calls it again when it has delivered the batch.
    pub fn next_batch(&mut self, format: LogFormat) -> Option<String> {
        let note = |dropped| format!("{dropped} lines of this log were dropped, as they could not be delivered");
        let mut batch = match (std::mem::take(&mut self.dropped), format) {
            (0, _) => String::new(),
            (dropped, LogFormat::Text) => format!("[{}]\n", note(dropped)),
            (dropped, LogFormat::Json) => json::of_warning(note(dropped)),
        };
        while let Some(line) = self.lines.pop_front_if(|_| batch.len() < BATCH_BYTES) {
            self.bytes -= line.len();
            batch.push_str(&line);
        }
        (self.has_reader, self.in_transit) = (true, !batch.is_empty());
        self.in_transit.then_some(batch)
    }

    pub fn is_delivered(&self) -> bool {
        self.lines.is_empty() && !self.in_transit
    }
}

pub fn lock(backlog: &Mutex<Backlog>) -> MutexGuard<'_, Backlog> {
    backlog.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reader_that_falls_behind_gets_the_newest_lines_and_a_count_of_the_rest() {
        let mut backlog = Backlog::new();
        (0..100_000).for_each(|number| backlog.push(format!("line {number}\n")));

        let delivered: String = std::iter::from_fn(|| backlog.next_batch(LogFormat::Text)).collect();

        let kept = delivered.lines().count() - 1;
        assert!(delivered.starts_with(&format!("[{} lines", 100_000 - kept)));
        assert!(delivered.ends_with("line 99999\n") && delivered.len() < MOST_UNDELIVERED_BYTES + 100);
        assert!(backlog.is_delivered());
    }
}
