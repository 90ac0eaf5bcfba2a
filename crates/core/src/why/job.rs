//! Why a job is paused, held or waiting.

use muster_model::{
    JobId, TaskId, counted,
    records::{Contact, Fitness, HoldCause, Standing},
};
use muster_protocol::api::Why;
use muster_scheduler::{Mismatch, admits};

use super::{EXAMPLES, roughly};
use crate::{Core, blame::HOLD_AFTER_REPAIRS, jobs::Job, nodes::Node};

impl Core {
    /// Why a job that has not ended is not making headway, if it is not.
    pub fn job_reason(&self, id: JobId) -> Option<String> {
        let job = self.jobs.active.get(&id)?;
        let progress = &job.progress;
        if let Some(cause) = &progress.canceled {
            Some(format!("{cause}; waiting for {} to stop", counted(job.out(), "task")))
        } else if let Some(cause) = &progress.held {
            Some(format!("{cause}; to go on: muster job resume {id}"))
        } else if let Some(first) = progress.waiting_for.first() {
            Some(format!("waiting for job {first} to succeed"))
        } else if job.is_gang() {
            self.gang_reason(job)
        } else if job.blame.is_paused() {
            let nodes = match self.candidates(job).filter(|node| job.shuns(node)).count() {
                0 => "every node".to_owned(),
                1 => "the one node".to_owned(),
                count => format!("all {count} nodes"),
            };
            let error = job.blame.last_error.as_deref().unwrap_or_default();
            Some(format!("its tasks fail on {nodes} that could take them; last error: {error}"))
        } else if let Some(delay) = self.why_delayed(job).filter(|_| progress.counts.running == 0) {
            Some(delay)
        } else if let Some((_, hindrance)) = self.why_unstored(job) {
            Some(hindrance)
        } else if job.out() > 0 {
            self.why_unheard(job).or_else(|| self.why_queued(job))
        } else if job.fresh() > 0 {
            Some(self.why_unplaced(job))
        } else {
            Some(format!("waiting for a second opinion on {}", counted(job.suspects, "failed task")))
        }
    }

    /// `None` for a job that has ended.
    pub fn why_job(&self, id: JobId) -> Option<Why> {
        let job = self.jobs.active.get(&id)?;
        let (state, counts) = (job.progress.state, job.progress.counts);
        let summary = match self.job_reason(id) {
            Some(reason) => format!("job {id} is {state}: {reason}"),
            None => format!("job {id} is {state}: {} of {} tasks have ended", counts.ended(), counts.total()),
        };
        let mut why = Why { summary, ..Why::default() };
        if job.is_gang() {
            self.explain_gang(job, &mut why);
        } else if job.blame.is_paused() || job.is_held_by_blame() {
            self.explain_pause(job, &mut why);
        } else if job.ready() > 0 && counts.running > 0 {
            why.evidence.push(format!("{} running; the others: {}", counts.running, self.why_unplaced(job)));
        } else if job.fresh() > 0 && job.header.spec.max_parallel.is_some_and(|most| job.out() >= most) {
            why.evidence.push(format!("max_parallel lets only {} run at once", counted(job.out(), "task")));
        }
        why.evidence.extend(self.why_delayed(job).filter(|_| counts.running > 0));
        if job.suspects > 0 {
            let suspects = counted(job.suspects, "failed task");
            why.evidence.push(format!("pending until it is known whether the node was at fault: {suspects}"));
        }
        self.explain_brakes(job, &mut why);
        Some(why)
    }

    fn why_queued(&self, job: &Job) -> Option<String> {
        let task = TaskId { job: job.header.id, index: *job.tasks.keys().next().filter(|_| job.is_single())? };
        let queued = self.assignments.copies(task).last().filter(|copy| copy.ahead && copy.started.is_none())?;
        Some(format!(
            "waiting for a free slot on node {:?}, where it is queued",
            self.nodes.get(queued.node)?.record.name
        ))
    }

    fn explain_pause(&self, job: &Job, why: &mut Why) {
        let id = job.header.id;
        why.evidence.push(format!("safe in the queue: {}", counted(job.progress.counts.pending, "task")));
        if let Some(pause) = &job.blame.pause {
            let failed: u32 = job.blame.brakes.values().map(|brake| brake.failed_probes).sum();
            why.evidence
                .extend((failed > 0).then(|| format!("{} picked at random failed too", counted(failed, "task"))));
            let wait = roughly(pause.next_round.left(self.liveness.now()));
            why.next.push(format!("the next probe starts in {wait}; as soon as one works, the job goes on by itself"));
        }
        let repairing = self.candidates(job).filter(|node| node.record.health.fitness != Fitness::Fit).count();
        match &job.progress.held {
            Some(HoldCause::NeverGood(_)) => why.next.push(format!(
                "if the job is at fault, mend it and submit it again, or set `brake: false` to run every task \
                 regardless; first: muster job cancel {id}"
            )),
            _ if repairing > 0 => why.evidence.push(format!("being repaired: {}", counted(repairing as u32, "node"))),
            None if job.progress.was_good => why.next.push(format!(
                "the nodes are prepared again at intervals; {HOLD_AFTER_REPAIRS} after that has not helped, the job is held"
            )),
            _ => {}
        }
        // A node that fails its checks takes no task, with or without the brake.
        if job.progress.held.is_none() && repairing == 0 {
            why.next.push("if its tasks are meant to fail this often, submit it with `brake: false`".to_owned());
        }
    }

    fn explain_brakes(&self, job: &Job, why: &mut Why) {
        let shunned: Vec<_> = self.candidates(job).filter(|node| job.shuns(node)).collect();
        for node in shunned.iter().take(EXAMPLES) {
            why.evidence.push(match job.blame.brakes.get(&node.record.id) {
                Some(brake) if brake.failures == 0 && !node.is_out_of_order() => {
                    format!("node {:?} gets only probes of this job", node.record.name)
                }
                Some(brake) if !node.is_out_of_order() => format!(
                    "node {:?} gets only probes of this job, after {} in a row",
                    node.record.name,
                    counted(brake.failures, "failure")
                ),
                _ => self.node_sentence(node),
            });
        }
        if let Some(more) = shunned.len().checked_sub(EXAMPLES).filter(|more| *more > 0) {
            why.evidence.push(format!("the same goes for {}", counted(more as u32, "more node")));
        }
        why.next.extend(shunned.first().map(|node| format!("muster node logs {}", node.record.name)));
    }

    pub(super) fn why_delayed(&self, job: &Job) -> Option<String> {
        let (id, cause) = job.delay.as_ref()?;
        let node = self.nodes.get(self.assignments.get(*id).filter(|record| record.started.is_none())?.node)?;
        Some(format!("node {:?} cannot start it yet: {cause}", node.record.name))
    }

    pub(super) fn why_unplaced(&self, job: &Job) -> String {
        let needs = &job.header.spec.needs;
        let (mut nearest, mut unavailable) = (None, None);
        for node in self.nodes.listed() {
            match admits(&node.record.offer, needs) {
                Ok(()) if node.takes_work() && !job.shuns(node) => {
                    let reason = self.why_kept_out(job).or_else(|| self.why_no_new_machine(job));
                    return reason.unwrap_or_else(|| "waiting for a free slot".to_owned());
                }
                Ok(()) => unavailable = Some(node),
                Err(mismatch) => nearest = nearest.max(Some(mismatch)),
            }
        }
        let is_on_its_way = |node: &Node| !node.is_out_of_order() && self.is_rented(node.record.id);
        if let Some(reason) = self
            .why_no_machine(job)
            .filter(|_| unavailable.is_none_or(|node| !node.takes_work() && is_on_its_way(node)))
        {
            return reason;
        }
        match unavailable {
            Some(node) if node.takes_work() => return "waiting for a probe to show that a node works".to_owned(),
            Some(node) => return format!("no node that fits takes work now; {}", self.node_sentence(node)),
            None => {}
        }
        let in_pool = needs.pool.as_ref().map_or_else(String::new, |pool| format!(" of pool {pool:?}"));
        let labels: Vec<_> = needs.labels.iter().map(|(name, value)| format!("{name}={value}")).collect();
        let with_labels = if labels.is_empty() { String::new() } else { format!(" with {}", labels.join(", ")) };
        match nearest {
            None if self.pools.elastic().next().is_some() => {
                format!("no node{in_pool}{with_labels} has {}, and no pool can launch one", needs.resources)
            }
            None => "no node has joined; start one with `muster agent`".to_owned(),
            Some(Mismatch::Pool) => format!("there is no node{in_pool}"),
            Some(Mismatch::Labels) => format!("there is no node{in_pool}{with_labels}"),
            Some(Mismatch::TooSmall) => {
                format!("no node{in_pool}{with_labels} is large enough for {}", needs.resources)
            }
            Some(Mismatch::GpuModel) => format!(
                "no node{in_pool}{with_labels} has enough GPUs of the model {:?}; `muster node show` names theirs",
                needs.gpu_model.as_deref().unwrap_or_default()
            ),
            Some(Mismatch::AgentTooOld) => {
                "the agents that could run it are too old for `secrets`; upgrade them".to_owned()
            }
            Some(Mismatch::GpusWithdrawn) => {
                format!("no node{in_pool}{with_labels} has enough GPUs left, as some are withdrawn for hardware errors")
            }
        }
    }

    /// For a job whose last tasks are all on nodes that we do not hear from.
    pub(super) fn why_unheard(&self, job: &Job) -> Option<String> {
        let mut example = None;
        for index in job.tasks.keys().filter(|_| job.ready() == 0) {
            let task = TaskId { job: job.header.id, index: *index };
            for copy in self.assignments.copies(task).filter(|copy| copy.standing != Standing::Lost) {
                let node = self.nodes.get(copy.node)?;
                if copy.standing == Standing::Held && node.record.contact == Contact::Connected {
                    return None;
                }
                example = Some(&node.record.name);
            }
        }
        let name = example?;
        Some(format!(
            "waiting for word of its tasks from node {name:?}; if that is gone for good: muster node remove {name}"
        ))
    }
}
