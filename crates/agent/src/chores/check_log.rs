//! Which runs of a check are worth logging. Checks run after every failed task.

use std::{
    collections::HashMap,
    sync::{Mutex, PoisonError},
    time::{Duration, Instant},
};

use muster_model::Step;

use crate::errand::Outcome;

const REMIND_AFTER: Duration = Duration::from_secs(10 * 60);
/// Past this, most are of earlier pool files.
const MOST_CHECKS: usize = 1024;

/// What was last logged of each check, by its name and command.
#[derive(Default)]
pub struct CheckLog(Mutex<HashMap<[String; 2], (Outcome, Instant)>>);

impl CheckLog {
    pub fn is_news(&self, check: &Step, outcome: &Outcome, now: Instant) -> bool {
        let mut logged = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let key = [check.name.clone(), check.run.clone()];
        if logged.get(&key).is_some_and(|(last, at)| last == outcome && (last.is_ok() || now - *at < REMIND_AFTER)) {
            return false;
        }
        if logged.len() >= MOST_CHECKS {
            logged.clear();
        }
        logged.insert(key, (outcome.clone(), now));
        true
    }
}

#[cfg(test)]
mod tests {
    use muster_model::Span;

    use super::*;

    #[test]
    fn a_change_is_news_and_so_is_a_failure_that_lasts() {
        let (log, start) = (CheckLog::default(), Instant::now());
        let check = Step { name: "data".into(), run: "true".into(), timeout: Span::seconds(1) };
        let runs = [(0, ""), (60, ""), (61, "a"), (62, "a"), (63, "b"), (74, "b"), (75, ""), (76, "")];

        let news = runs.map(|(minute, cause)| {
            let outcome = if cause.is_empty() { Ok(()) } else { Err(cause.to_owned()) };
            log.is_news(&check, &outcome, start + Duration::from_secs(60 * minute))
        });

        assert_eq!(news, [true, false, true, false, true, true, true, false]);
    }
}
