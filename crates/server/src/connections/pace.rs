//! How long the server waits for a client that sends or reads slowly.

use std::{fmt, time::Duration};

use muster_model::Span;

const BYTES_A_SECOND: u64 = 1024;

/// Waiting uses patience up, and bytes win it back. So a drip ends as silence does, and a slow line never.
pub struct Pace {
    most: Duration,
    left: Duration,
}

impl Pace {
    pub fn new(patience: Duration) -> Self {
        Self { most: patience, left: patience }
    }

    pub fn patience(&self) -> Duration {
        self.left
    }

    pub fn moved(&mut self, bytes: usize, waited: Duration) {
        let earned = Duration::from_micros(bytes as u64 * 1_000_000 / BYTES_A_SECOND);
        self.left = self.most.min(self.left.saturating_sub(waited).saturating_add(earned));
    }

    pub fn exceeded(&self) -> TooSlow {
        TooSlow(self.most.into())
    }
}

#[derive(Debug)]
pub struct TooSlow(Span);

impl std::error::Error for TooSlow {}

impl fmt::Display for TooSlow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "it fell behind 1KiB a second by more than the server's limit of {}", self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_drip_uses_patience_up_and_a_slow_line_does_not() {
        let after_an_hour_of = |bytes_a_second| {
            let mut pace = Pace::new(Duration::from_secs(100));
            pace.moved(1 << 30, Duration::ZERO);
            (0..3600).for_each(|_| pace.moved(bytes_a_second, Duration::from_secs(1)));
            pace.patience().as_secs()
        };
        assert_eq!([1, 512, 1024].map(after_an_hour_of), [0, 0, 100]);
    }
}
