//! Which failures to move an archive are waited out, which are told of, and which are final.

use muster_model::{JobId, Span, Uptime, exit::End};

const HICCUPS: u32 = 5;
/// How long the result of a task waits for a store that is down.
const LAST_PATIENCE: Span = Span::minutes(5);
/// An archive may have been replaced since it was listed, or damaged on its way.
const MOST_RESTORES: u32 = 3;

pub enum Setback {
    /// The task has ended, or is another attempt's.
    Unwanted,
    /// The server does not answer, so nothing else can happen to the task meanwhile.
    Away(String),
    /// Try again.
    Down(String),
    /// Try again, from the first byte.
    Conflict(String),
    Missing(String),
    /// The fault of this node's disk, credentials or settings.
    Refused(String),
}

impl From<std::io::Error> for Setback {
    fn from(error: std::io::Error) -> Self {
        Self::Refused(error.to_string())
    }
}

/// A running task's saves that have failed in a row. They are tried for as long as it runs.
#[derive(Default)]
pub struct Hiccups(u32);

impl Hiccups {
    /// Gives the cause, if the user must hear of it.
    pub fn after(&mut self, setback: Setback) -> Option<String> {
        self.0 = self.0.saturating_add(1);
        match setback {
            Setback::Unwanted | Setback::Away(_) => None,
            Setback::Down(cause) | Setback::Conflict(cause) => (self.0 >= HICCUPS).then_some(cause),
            Setback::Missing(cause) | Setback::Refused(cause) => Some(cause),
        }
    }
}

/// The save of an ended task, whose result waits for it.
#[derive(Default)]
pub struct LastSave {
    down_since: Option<Uptime>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Next {
    TryAgain,
    /// Nobody needs it.
    Leave,
    GiveUp(String),
}

impl LastSave {
    pub fn after(&mut self, now: Uptime, setback: Setback) -> Next {
        match setback {
            Setback::Unwanted => Next::Leave,
            Setback::Away(_) => {
                self.down_since = None;
                Next::TryAgain
            }
            Setback::Down(cause) | Setback::Conflict(cause) => {
                if now - *self.down_since.get_or_insert(now) < LAST_PATIENCE {
                    Next::TryAgain
                } else {
                    Next::GiveUp(cause)
                }
            }
            Setback::Missing(cause) | Setback::Refused(cause) => Next::GiveUp(cause),
        }
    }
}

/// An outage is waited out, and `why` names it. An archive that is missing or damaged needs a person.
#[derive(Default)]
pub struct Restore {
    misses: u32,
}

impl Restore {
    /// Gives what delays the attempt until the next try, or its end.
    pub fn after(&mut self, job: JobId, setback: Setback) -> Result<String, End> {
        let cannot = |cause: &str| format!("cannot restore the checkpoint: {cause}");
        match setback {
            Setback::Refused(cause) => Err(End::NodeFault(cannot(&cause))),
            Setback::Unwanted => Ok(cannot("the server has given the attempt up")),
            Setback::Away(cause) | Setback::Down(cause) => Ok(cannot(&cause)),
            Setback::Missing(cause) | Setback::Conflict(cause) => {
                self.misses += 1;
                if self.misses < MOST_RESTORES {
                    return Ok(cannot(&cause));
                }
                let advice = format!("put it back and retry, or start without it: muster job retry {job} --fresh");
                Err(End::CannotStart(format!("{}; {advice}", cannot(&cause))))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn down() -> Setback {
        Setback::Down("down".into())
    }

    fn away() -> Setback {
        Setback::Away("away".into())
    }

    #[test]
    fn a_running_task_hears_of_a_store_that_stays_down_but_not_of_the_servers_absence() {
        let mut hiccups = Hiccups::default();
        assert_eq!((1..).find(|_| hiccups.after(down()).is_some()), Some(HICCUPS));
        assert_eq!(hiccups.after(away()), None);
        assert_eq!(Hiccups::default().after(Setback::Refused("full".into())), Some("full".into()));
    }

    #[test]
    fn a_result_waits_for_the_server_without_end_and_for_a_store_with_one() {
        let mut save = LastSave::default();
        let mut at = |minute, setback| save.after(Uptime(0) + Span::minutes(minute), setback);
        for (minute, setback) in [(0, down()), (4, away()), (99, away()), (100, down()), (104, down())] {
            assert_eq!(at(minute, setback), Next::TryAgain);
        }
        assert_eq!(at(105, down()), Next::GiveUp("down".into()));
    }

    #[test]
    fn only_an_archive_that_stays_missing_is_the_tasks_failure() {
        let mut restore = Restore::default();
        let mut after = |setback| restore.after(JobId(7), setback);
        assert!((0..100).all(|_| after(down()).is_ok()));
        assert!(matches!(after(Setback::Refused("full".into())), Err(End::NodeFault(_))));

        let tries = [(); 3].map(|()| after(Setback::Missing("gone".into())));
        assert!(matches!(tries, [Ok(_), Ok(_), Err(End::CannotStart(cause))] if cause.ends_with("retry 7 --fresh")));
    }
}
