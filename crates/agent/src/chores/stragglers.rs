//! Counts the errands that hold something that cannot be killed, and slows the chores that leave them.
//!
//! A plain limit for each chore would not do: what hangs on a mount can stay for ever, even once a new mount has taken
//! that one's place, and only another try finds that out.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use crate::errand::Outcome;

/// Past this many in a row, each try waits twice as long as the one before.
const TOLERATED: u32 = 3;
const FIRST_WAIT: Duration = Duration::from_secs(15);
const MOST: u32 = 200;

#[derive(Clone, Default)]
pub struct Stragglers(Arc<Mutex<HashMap<String, Pile>>>);

struct Pile {
    count: u32,
    in_a_row: u32,
    newest: Instant,
    cause: Option<String>,
}

impl Stragglers {
    fn piles(&self) -> MutexGuard<'_, HashMap<String, Pile>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The error stands for the run that is left out.
    pub fn admit(&self, subject: &str, name: &str, now: Instant) -> Outcome {
        let piles = self.piles();
        if piles.values().map(|pile| pile.count).sum::<u32>() >= MOST {
            return Err(format!("{name} is not run, as {MOST} hung processes cannot be killed; reboot the node"));
        }
        let Some(pile) = piles.get(subject) else { return Ok(()) };
        match pile.in_a_row.min(pile.count).checked_sub(TOLERATED) {
            Some(excess) if now - pile.newest < FIRST_WAIT.saturating_mul(2u32.saturating_pow(excess)) => {
                let cause = pile.cause.clone().unwrap_or_else(|| format!("{name} hangs"));
                Err(format!("{cause}; {} of its runs cannot be killed, so it is tried less often", pile.count))
            }
            _ => Ok(()),
        }
    }

    pub fn stuck(&self, subject: &str, cause: Option<String>, now: Instant) {
        let mut piles = self.piles();
        let pile = piles.entry(subject.to_owned()).or_insert(Pile { count: 0, in_a_row: 0, newest: now, cause: None });
        let cause = cause.or(pile.cause.take());
        *pile = Pile { count: pile.count + 1, in_a_row: pile.in_a_row + 1, newest: now, cause };
    }

    pub fn gone(&self, subject: &str) {
        let mut piles = self.piles();
        piles.entry(subject.to_owned()).and_modify(|pile| pile.count -= 1);
        piles.retain(|_, pile| pile.count > 0);
    }

    pub fn ended_cleanly(&self, subject: &str) {
        if let Some(pile) = self.piles().get_mut(subject) {
            pile.in_a_row = 0;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Tries once a minute, and gives how many tries were let through.
    fn hang_for_a_month(stragglers: &Stragglers, subject: &str, start: Instant) -> usize {
        let tries = (0..30 * 24 * 60).map(|minute| start + Duration::from_secs(60 * minute));
        let admitted = tries.filter(|now| stragglers.admit(subject, "it", *now).is_ok());
        admitted.inspect(|now| stragglers.stuck(subject, Some("it timed out".into()), *now)).count()
    }

    #[test]
    fn a_chore_that_always_hangs_leaves_few_and_holds_up_no_other() {
        let (stragglers, start) = (Stragglers::default(), Instant::now());

        let left = hang_for_a_month(&stragglers, "data", start);

        assert!((10..25).contains(&left), "{left}");
        assert!(stragglers.admit("data", "it", start).unwrap_err().starts_with("it timed out; "));
        assert_eq!(stragglers.admit("other", "it", start), Ok(()));
        (0..left).for_each(|_| stragglers.gone("data"));
        assert_eq!(stragglers.admit("data", "it", start), Ok(()));
    }

    #[test]
    fn one_clean_run_ends_the_waiting_but_the_total_has_a_limit() {
        let (stragglers, now) = (Stragglers::default(), Instant::now());
        for _ in 0..MOST {
            assert_eq!(stragglers.admit("data", "it", now), Ok(()));
            stragglers.stuck("data", None, now);
            stragglers.ended_cleanly("data");
        }
        assert!(stragglers.admit("data", "it", now).unwrap_err().ends_with("reboot the node"));
    }
}
