//! Gangs: jobs whose tasks start together, one on each node, and end together. `docs/gangs.md` gives the rules.
//!
//! **Invariant:** a member's task ends only with its whole gang, and no start begins while a member of an earlier one
//! may still be heard from. So nothing is charged before every member's fate is known.
//!
//! A gang is never in the scheduler's queue, and blame's statistics never see it.

mod fates;
mod seating;
mod starts;
mod verdict;

use std::collections::BTreeMap;

use muster_model::{
    JobId, NodeId, Span, Uptime,
    gangs::{Fate, GangProgress, GangStart},
};

use crate::{Core, backoff::Backoff, jobs::Job};

/// A start that has lasted this long has made headway, as if it had saved a checkpoint.
const HEADWAY: Span = Span::minutes(10);

#[derive(Default)]
pub struct Gangs {
    /// Those that have not ended.
    pub open: BTreeMap<JobId, Gang>,
    pub reservations: BTreeMap<NodeId, Reservation>,
    /// How many starts there have been. After each, the jobs that come before a gang get a turn.
    starts: u64,
    /// Something has changed since they were last seated.
    pub due: bool,
}

#[derive(Default)]
pub struct Gang {
    started: Uptime,
    pub next_start: Backoff,
    /// How many nodes could seat a member at the last look, now and at all.
    pub free: usize,
    pub able: usize,
    /// A job that was left nodes then, as it goes first.
    pub yields_to: Option<JobId>,
}

/// The node keeps room for one member.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Reservation {
    pub gang: JobId,
    /// When the last of the gang's nodes is expected to have room.
    pub expected: Uptime,
}

impl Job {
    pub fn is_gang(&self) -> bool {
        self.header.spec.gang.is_some()
    }

    pub fn size(&self) -> usize {
        self.header.spec.indexes.count() as usize
    }

    pub fn gang_start(&self) -> Option<&GangStart> {
        self.progress.gang.as_ref()?.start.as_ref()
    }

    /// A gang that lacks nothing but nodes, or the end of a pause between starts.
    pub fn awaits_seats(&self) -> bool {
        self.is_gang() && self.gang_start().is_none() && self.may_go_on() && self.progress.counts.pending > 0
    }

    /// Its members are being stopped, and it may start again.
    pub fn is_collapsing(&self) -> bool {
        let has_left = |fate: &Fate| !matches!(fate, Fate::Out | Fate::Succeeded);
        self.gang_start()
            .is_some_and(|start| start.excuse.is_some() || start.members.iter().any(|it| has_left(&it.fate)))
    }

    fn gang_mut(&mut self) -> &mut GangProgress {
        self.progress.gang.get_or_insert_default()
    }
}

impl Core {
    pub(crate) fn note_headway_of_gang(&mut self, id: JobId) {
        let has_setbacks = |gang: &GangProgress| gang.faults > 0 || !gang.deaths.is_empty();
        if self.jobs.active.get(&id).and_then(|job| job.progress.gang.as_deref()).is_some_and(has_setbacks)
            && let Some(gang) = self.jobs.change(id).map(Job::gang_mut)
        {
            (gang.faults, gang.deaths) = (0, Vec::new());
        }
    }
}
