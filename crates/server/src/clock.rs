//! The time that the core is told.

use std::time::{Instant, SystemTime};

use muster_core::Now;
use muster_model::{Span, Uptime, WallTime};

pub struct Clock {
    /// On `CLOCK_MONOTONIC`.
    start: Instant,
}

impl Clock {
    pub fn start() -> Self {
        Self { start: Instant::now() }
    }

    pub fn now(&self) -> Now {
        Now { uptime: Uptime(0) + Span::from(self.start.elapsed()), wall: wall() }
    }
}

pub fn wall() -> WallTime {
    SystemTime::now().into()
}
