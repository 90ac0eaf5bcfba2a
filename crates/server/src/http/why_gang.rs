//! `why` for a gang. Its members' errors mostly follow from the first, so that one stands alone and ahead.

use std::{cmp::Reverse, collections::BTreeMap};

use muster_model::{JobSpec, JobState, Outcome, gangs::GangProgress, limits};
use muster_protocol::api::Why;
use muster_store::{Attempt, Failures, JobSummary, View};

use super::Result;

/// After the first failure come those of the newest start, and of one start the most frequent.
pub fn failures(view: &View<'_>, job: &JobSummary, spec: &JobSpec, most: usize) -> Result<Vec<Failures>> {
    let first = job.progress.gang.as_deref().and_then(GangProgress::first_failure);
    let mut groups = BTreeMap::<_, Failures>::new();
    for member in view.tasks(job, &spec.indexes, None, None, limits::NODES_IN_A_GANG as usize)? {
        for example in member.attempts.into_iter().filter(has_gone_wrong) {
            let is_first = first == Some((member.index, example.number));
            let cause = (is_first, example.record.outcome.code(), example.record.reason.clone());
            let alone = Failures { count: 0, task: member.index, example };
            let group = groups.entry(cause).or_insert_with(|| alone.clone());
            if alone.example.number > group.example.number {
                *group = Failures { count: group.count, ..alone };
            }
            group.count += 1;
        }
    }
    let mut groups: Vec<_> = groups.into_iter().map(|((is_first, ..), group)| (is_first, group)).collect();
    groups.sort_by_key(|(is_first, group)| Reverse((*is_first, group.example.number, group.count)));
    Ok(groups.into_iter().map(|(_, group)| group).take(most).collect())
}

fn has_gone_wrong(attempt: &Attempt) -> bool {
    !matches!(attempt.record.outcome, Outcome::Running | Outcome::Succeeded | Outcome::Canceled | Outcome::Superseded)
}

/// Its members all end alike, so a count of them says nothing.
pub fn of_ended(job: &JobSummary, summary: String) -> Why {
    let (id, state) = (job.id, job.progress.state);
    let first = job.progress.gang.as_deref().and_then(GangProgress::first_failure);
    let next = [
        first.filter(|_| state == JobState::Failed).map(|(rank, _)| {
            format!("to read its output: muster logs {id} --task {rank}; that of all ranks: muster logs {id}")
        }),
        (state.has_ended() && state != JobState::Succeeded)
            .then(|| format!("to start the gang again: muster job retry {id}")),
    ];
    Why { summary, next: next.into_iter().flatten().collect(), ..Why::default() }
}
