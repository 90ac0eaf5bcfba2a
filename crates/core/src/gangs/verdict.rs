//! How a start ends, once every member's fate is known: with the gang's success, its failure, or another start.

use std::collections::BTreeSet;

use muster_model::{
    JobId, OnNodeFault, Span, TaskId, TaskIndex, TaskState,
    gangs::{Excuse, ExcuseKind, Fate, GangStart},
    records::{HoldCause, Verdict},
};

use super::{HEADWAY, Job};
use crate::{
    Core, Mark,
    attempts::{DEATHS_TO_CONVICT, DEATHS_TO_CONVICT_ANYHOW},
};

const SHORTEST_PAUSE: Span = Span::seconds(1);
const LONGEST_PAUSE: Span = Span::minutes(2);
/// With the pauses between them, these take half an hour.
const FAULTS_TO_HOLD: u32 = 22;
const NODES_AVOIDED: usize = 16;

impl Core {
    pub(super) fn judge_gang(&mut self, id: JobId) {
        let Some(job) = self.jobs.active.get_mut(&id) else { return };
        let (has_leader, is_canceled) = (job.has_its_leaders_success(), job.progress.canceled.is_some());
        let Some(start) = job.progress.gang.as_mut().and_then(|gang| gang.start.take()) else {
            if is_canceled && job.out() == 0 {
                self.end_members(id, TaskState::Canceled);
            }
            return;
        };
        self.jobs.change(id);
        if has_leader || start.members.iter().all(|member| member.fate == Fate::Succeeded) {
            self.amend_members(id, &start, |fate| {
                matches!(fate, Fate::Failed(_)).then(|| Verdict::Voided("rank 0 succeeded, and ended the gang".into()))
            });
            return self.end_members(id, TaskState::Succeeded);
        }
        self.amend_members(id, &start, |fate| {
            (*fate == Fate::Succeeded).then(|| Verdict::Voided("it succeeded, but its gang did not".into()))
        });
        if is_canceled {
            return self.end_members(id, TaskState::Canceled);
        }
        if self.gangs.open.get(&id).is_some_and(|gang| self.liveness.now() - gang.started >= HEADWAY) {
            self.note_headway_of_gang(id);
            self.jobs.change(id).into_iter().for_each(|job| job.progress.was_good = true);
        }
        let failure = |rank: u32| match &start.members.get(rank as usize)?.fate {
            Fate::Failed(reason) => Some((rank, reason.clone())),
            _ => None,
        };
        let first = start.first_to_fail.into_iter().chain(0..start.members.len() as u32).find_map(failure);
        match (start.excuse.clone(), first) {
            (None, Some((rank, reason))) => self.charge_gang(id, &start, rank, &reason),
            (excuse, _) => {
                let unknown = || Excuse { rank: 0, kind: ExcuseKind::Innocent, reason: "it was stopped".to_owned() };
                self.spare_gang(id, &start, &excuse.unwrap_or_else(unknown));
            }
        }
    }

    fn charge_gang(&mut self, id: JobId, start: &GangStart, rank: u32, reason: &str) {
        let setback = format!("{} failed first: {reason}", self.title_of(start, rank));
        self.pass_verdict(TaskId { job: id, index: TaskIndex(rank) }, start.number, Verdict::Charged);
        let Some(job) = self.jobs.change(id) else { return };
        job.avoid(start, rank);
        job.gang_mut().charged += 1;
        job.gang_mut().failed_first = Some((TaskIndex(rank), start.number));
        let may_retry = job.gang_mut().charged <= job.header.spec.retries;
        self.marks.hit(Mark::GangCharged);
        self.restart_or_fail(id, setback, may_retry);
    }

    fn spare_gang(&mut self, id: JobId, start: &GangStart, excuse: &Excuse) {
        let mut setback = format!("{} failed first: {}", self.title_of(start, excuse.rank), excuse.reason);
        self.amend_members(id, start, |fate| match fate {
            Fate::Failed(reason) => Some(Verdict::Refunded(format!("{reason}, in a gang whose {setback}"))),
            _ => None,
        });
        let has_refund = start.members.iter().any(|member| matches!(member.fate, Fate::Failed(_)));
        self.marks.hit(if has_refund { Mark::GangRefunded } else { Mark::GangSpared });
        let (Some(job), Some(gang)) = (self.jobs.change(id), self.gangs.open.get_mut(&id)) else { return };
        let has_started = start.members.iter().any(|member| member.fate != Fate::NeverStarted);
        let must_not_rerun = job.header.spec.on_node_fault == OnNodeFault::Fail && has_started;
        if excuse.kind != ExcuseKind::Innocent {
            job.avoid(start, excuse.rank);
        }
        let progress = job.gang_mut();
        progress.failed_first = Some((TaskIndex(excuse.rank), start.number));
        match excuse.kind {
            ExcuseKind::Death => progress.deaths.push(start.members[excuse.rank as usize].node),
            ExcuseKind::Fault => progress.faults += 1,
            ExcuseKind::Innocent => {}
        }
        if excuse.kind != ExcuseKind::Death {
            gang.next_start.wait(self.liveness.now(), SHORTEST_PAUSE, LONGEST_PAUSE);
        }
        let (deaths, nodes) = (progress.deaths.len(), BTreeSet::from_iter(&progress.deaths).len());
        let is_killer = nodes >= DEATHS_TO_CONVICT || deaths >= DEATHS_TO_CONVICT_ANYHOW;
        if must_not_rerun {
            setback += "; on_node_fault is \"fail\"";
        } else if is_killer {
            setback +=
                &format!("; a node has died under each of {deaths} short starts, so the gang is the likely cause");
        } else if progress.faults >= FAULTS_TO_HOLD {
            progress.faults = 0;
            let cause = job.progress.held.get_or_insert(HoldCause::GangSpoiled(setback.clone())).to_string();
            self.announce_hold(id, format!("job {id} is held: {cause}"));
        }
        self.restart_or_fail(id, setback, !must_not_rerun && !is_killer);
    }

    fn restart_or_fail(&mut self, id: JobId, setback: String, starts_again: bool) {
        let Some(job) = self.jobs.change(id) else { return };
        job.gang_mut().last_setback = Some(setback.clone());
        if starts_again {
            self.job_event(id, "gang_restarting", format!("job {id} starts again, as {setback}"));
        } else {
            job.progress.first_failure = Some(setback);
            self.end_members(id, TaskState::Failed);
        }
    }

    fn amend_members(&mut self, id: JobId, start: &GangStart, verdict: impl Fn(&Fate) -> Option<Verdict>) {
        for (rank, member) in (0..).zip(&start.members) {
            if let Some(verdict) = verdict(&member.fate) {
                self.pass_verdict(TaskId { job: id, index: TaskIndex(rank) }, start.number, verdict);
            }
        }
    }

    fn end_members(&mut self, id: JobId, state: TaskState) {
        for task in self.jobs.active.get(&id).map(Job::member_tasks).into_iter().flatten() {
            let attempt = self.jobs.task(task).map(|task| task.attempts).filter(|attempts| *attempts > 0);
            self.end_task(task, state, attempt);
        }
    }

    pub(crate) fn title_of(&self, start: &GangStart, rank: u32) -> String {
        let node = start.members.get(rank as usize).map_or("", |member| self.name_of(member.node));
        format!("rank {rank} on node {node:?}")
    }
}

impl Job {
    fn avoid(&mut self, start: &GangStart, rank: u32) {
        let avoid = &mut self.gang_mut().avoid;
        avoid.push(start.members[rank as usize].node);
        avoid.drain(..avoid.len().saturating_sub(NODES_AVOIDED));
    }
}
