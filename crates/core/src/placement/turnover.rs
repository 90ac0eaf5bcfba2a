//! How fast a node gets through jobs of one task, none of which has a pace of its own.

use std::collections::VecDeque;

use muster_model::{Resources, Span, Uptime};
use muster_scheduler::LEAD;

/// Long enough for a few commits on a slow disk, and short enough that long jobs are soon asked back.
const WINDOW: Span = Span::millis(400);
/// Fewer successes than this in the window are no stream of short jobs.
const FEWEST: u64 = 20;

#[derive(Default)]
pub struct Turnover {
    /// What each of them needed.
    size: Resources,
    successes: VecDeque<Uptime>,
}

impl Turnover {
    pub fn note_success(&mut self, now: Uptime, size: Resources) {
        let expired = if size == self.size { self.expired(now) } else { self.successes.len() };
        self.successes.drain(..expired);
        self.successes.push_back(now);
        self.size = size;
    }

    /// How many jobs of this size the node should queue.
    pub fn depth(&self, now: Uptime, size: Resources) -> u64 {
        let recent = (self.successes.len() - self.expired(now)) as u64;
        if size == self.size && recent >= FEWEST { recent * LEAD.0 / WINDOW.0 } else { 0 }
    }

    fn expired(&self, now: Uptime) -> usize {
        self.successes.partition_point(|ended| now - *ended >= WINDOW)
    }
}
