//! Which changes in a job's state and reason are worth telling.

use std::{collections::VecDeque, time::Duration};

use muster_model::JobState;
use tokio::time::Instant;

/// A job that has not begun for less than this needs no explanation.
const PENDING_FOR: Duration = Duration::from_secs(1);
/// Nor does a short wait of one that has, such as for a commit or for an agent to dial again.
const STALLED_FOR: Duration = Duration::from_secs(3);
/// How the reason starts for a wait that is what the user asked for. Trouble with a machine has other reasons.
const BOOTING: &str = "waiting for a machine";
const CAUSES_REMEMBERED: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum News {
    Stopped,
    GoesOn,
}

#[derive(Default)]
pub struct Standing {
    waits_since: Option<Instant>,
    /// Since the job last went on.
    told: VecDeque<(JobState, String)>,
}

impl Standing {
    pub fn observe(&mut self, state: JobState, reason: Option<&str>, now: Instant) -> Option<News> {
        if reason.is_none() && state != JobState::Paused {
            self.waits_since = None;
            let was_stopped = state == JobState::Running && self.told.drain(..).any(|told| told.0 != JobState::Pending);
            return was_stopped.then_some(News::GoesOn);
        }
        if state != JobState::Paused && reason.is_some_and(|reason| reason.starts_with(BOOTING)) {
            self.waits_since = None;
            return None;
        }
        let patience = match state {
            JobState::Paused => Duration::ZERO,
            JobState::Pending => PENDING_FOR,
            _ => STALLED_FOR,
        };
        // A pause has one cause, whichever nodes and errors its reason names.
        let cause = (state, reason.filter(|_| state != JobState::Paused).map(cause_in).unwrap_or_default());
        if self.told.contains(&cause) {
            self.waits_since = None;
            return None;
        }
        if now - *self.waits_since.get_or_insert(now) < patience {
            return None;
        }
        self.waits_since = None;
        self.told.truncate(CAUSES_REMEMBERED - 1);
        self.told.push_front(cause);
        Some(News::Stopped)
    }
}

/// A reason without what changes while its cause stays: numbers and their plurals, names, and the details at its end.
fn cause_in(reason: &str) -> String {
    let words = reason
        .split([';', '('])
        .take(1)
        .flat_map(|start| start.split(": ").take(2))
        .flat_map(|part| part.split([' ', ',']));
    let lasting = words.filter(|word| !word.contains(|c: char| c.is_ascii_digit() || c == '"'));
    lasting.map(|word| word.trim_end_matches('s')).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use JobState::{Paused, Pending, Running};

    /// One look a second. Gives the news, each with its second.
    fn news(looks: &[(JobState, &str)]) -> Vec<(u64, News)> {
        let (mut standing, start) = (Standing::default(), Instant::now());
        let observe = |(second, (state, reason)): (u64, &(JobState, &str))| {
            let reason = Some(*reason).filter(|reason| !reason.is_empty());
            Some((second, standing.observe(*state, reason, start + Duration::from_secs(second))?))
        };
        (0..).zip(looks).filter_map(observe).collect()
    }

    #[test]
    fn a_pause_is_told_at_once_and_once_whatever_its_numbers() {
        let looks = [
            (Running, ""),
            (Paused, "the last 8 tasks failed on 1 node of pool \"a\" (exit 125); next trial in 500ms"),
            (Paused, "the last 1,024 tasks failed on 3 nodes of pool \"b\" (killed); repairing"),
            (Running, ""),
            (Running, ""),
            (Paused, "the last 8 tasks failed on 1 node of pool \"a\" (exit 125)"),
        ];
        assert_eq!(news(&looks), [(1, News::Stopped), (3, News::GoesOn), (5, News::Stopped)]);
    }

    #[test]
    fn a_wait_is_told_only_if_it_lasts_and_again_only_for_a_new_cause() {
        let (slot, none) = ("waiting for a free slot", "there is no node");
        assert_eq!(news(&[(Pending, slot), (Running, ""), (Running, slot), (Running, slot), (Running, "")]), []);
        let looks = [slot, slot, slot, none, none, slot, slot, none].map(|reason| (Pending, reason));
        assert_eq!(news(&[&looks[..], &[(Running, "")]].concat()), [(1, News::Stopped), (4, News::Stopped)]);
        let looks = [none, none, none, none, none, ""].map(|reason| (Running, reason));
        assert_eq!(news(&looks), [(3, News::Stopped), (5, News::GoesOn)]);
    }

    #[test]
    fn numbers_names_and_details_make_no_new_cause() {
        let down = cause_in("node \"a\" cannot start 1 task yet: the registry is down: connection refused");
        assert_eq!(down, cause_in("node \"b\" cannot start 1,200 tasks yet: the registry is down: timed out"));
        assert_ne!(down, cause_in("node \"a\" cannot start 1 task yet: its image is being pulled"));
    }
}
