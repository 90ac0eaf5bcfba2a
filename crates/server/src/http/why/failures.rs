//! The attempts that went wrong, grouped by cause, each group with the last lines of an example.

use std::{cmp::Reverse, collections::BTreeMap};

use muster_model::{JobId, JobSpec, Outcome, Stream, gangs::GangProgress, limits};
use muster_protocol::api;
use muster_store::{Attempt, Failures, JobSummary, View};

use super::stored::cause;
use crate::{
    http::{Problem, Result, jobs, source::Source},
    output::{Packs, tail},
};

pub const CAUSES: usize = 10;

/// A gang's errors mostly follow from the first, so that one stands alone and ahead. After it come those
/// of the newest start, and of one start the most frequent.
pub fn of_gang(view: &View<'_>, job: &JobSummary, spec: &JobSpec) -> Result<Vec<Failures>> {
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
    Ok(groups.into_iter().map(|(_, group)| group).take(CAUSES).collect())
}

fn has_gone_wrong(attempt: &Attempt) -> bool {
    !matches!(attempt.record.outcome, Outcome::Running | Outcome::Succeeded | Outcome::Canceled | Outcome::Superseded)
}

pub fn present(view: &View<'_>, packs: &Packs, job: JobId, groups: Vec<Failures>, of_gang: bool) -> Vec<api::Failures> {
    // A task may have printed its secrets.
    let may_quote = !groups.is_empty() && jobs::spec(view, job).is_ok_and(|spec| spec.run.secrets.is_empty());
    let quoted = |Failures { count, task, example }| {
        // Output that cannot be read hides no cause.
        let lines = |stream| last_lines(view, packs, job, &example, stream).inspect_err(Problem::log).ok();
        let mut lines = [Stream::Stderr, Stream::Stdout].into_iter().filter(|_| may_quote).filter_map(lines);
        let last_lines = lines.find(|lines| !lines.is_empty()).unwrap_or_default();
        api::Failures {
            cause: cause(&example),
            outcome: example.record.outcome,
            count,
            example: api::Example { task, attempt: example.number, node: example.node, last_lines },
            of_gang,
        }
    };
    groups.into_iter().map(quoted).collect()
}

fn last_lines(view: &View<'_>, packs: &Packs, job: JobId, attempt: &Attempt, stream: Stream) -> Result<Vec<String>> {
    let source = Source::of(view, job, Some(attempt), stream)?;
    Ok(tail::last_lines(&source.page(view, packs, source.length().saturating_sub(tail::BYTES))?))
}
