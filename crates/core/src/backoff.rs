//! Something that is due at once, and then at delays that double.

use muster_model::{Span, Uptime};

#[derive(Clone, Copy, Default)]
pub struct Backoff {
    due: Uptime,
    delay: Span,
}

impl Backoff {
    pub fn is_due(&self, now: Uptime) -> bool {
        self.due <= now
    }

    pub fn left(&self, now: Uptime) -> Span {
        self.due - now
    }

    pub fn wait(&mut self, now: Uptime, shortest: Span, longest: Span) {
        // After a long quiet time it is new trouble.
        let before = if now - self.due > longest { Span::ZERO } else { self.delay };
        self.delay = (before * 2).clamp(shortest, longest);
        self.due = now + self.delay;
    }
}
