//! The invariants, held against what really happened on the machines.

use std::collections::{BTreeMap, BTreeSet};

use muster_core::{Invitation, LinkId};
use muster_model::{
    AssignmentId, JobId, JobState, LostAfter, NodeState, OnNodeFault, Outcome, Resources, Span, TaskCounts, TaskId,
    TaskState, Uptime,
    exit::{End, Finding, Status},
    records::{Batch, Contact, Intent, Standing, TaskRecord},
    scaling::MachinePhase,
};
use muster_protocol::link::{Order, Phase, ToAgent, ToServer};

use crate::{MachineId, Sim, chores::SPOILED, gangs::DESERTED};

/// Counting a larger job's tasks at every commit would take longer than running them.
const MOST_TASKS_RECOUNTED: u32 = 500;

#[derive(Default)]
pub struct Truth {
    runs: BTreeMap<TaskId, Vec<Run>>,
    ordered: BTreeSet<AssignmentId>,
    /// The newest assignment that had been decided when the server last heard that each one runs.
    seen_running: BTreeMap<AssignmentId, AssignmentId>,
    /// Whether each report of the result has said that a check failed.
    excused: BTreeMap<AssignmentId, bool>,
    pub stopped_early: BTreeSet<AssignmentId>,
    pub spoiled: BTreeMap<MachineId, usize>,
    /// The time that all attempts have run.
    pub worked: Span,
    /// Set while every fault is one that must cost nothing.
    pub harmless: bool,
}

pub struct Run {
    id: AssignmentId,
    pub number: u32,
    pub machine: MachineId,
    pub fate: Fate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Running,
    Succeeded,
    Failed,
    /// It failed because its machine was broken.
    Spoiled,
    /// It failed because another member of its gang had gone.
    Deserted,
    Stopped,
    Died,
}

/// What a batch changed, to be checked once it is on the disk.
pub struct Touched {
    jobs: Vec<JobId>,
    tasks: BTreeSet<TaskId>,
}

impl Truth {
    pub fn runs_of(&self, task: TaskId) -> &[Run] {
        self.runs.get(&task).map_or(&[], Vec::as_slice)
    }

    /// `None` is a death with the machine.
    pub fn ended(&mut self, task: TaskId, id: AssignmentId, end: Option<&End>) {
        let run = self.runs.get_mut(&task).and_then(|runs| runs.iter_mut().find(|run| run.id == id));
        let run = run.expect("what ends has started");
        run.fate = match end {
            Some(End::Finished(Status::Code(0))) => Fate::Succeeded,
            Some(&SPOILED) => {
                *self.spoiled.entry(run.machine).or_default() += 1;
                Fate::Spoiled
            }
            Some(&DESERTED) => Fate::Deserted,
            Some(End::Finished(_) | End::CannotStart(_) | End::NoImage(_)) => Fate::Failed,
            Some(End::Stopped(_)) => Fate::Stopped,
            _ => Fate::Died,
        };
    }

    pub fn overhear(&mut self, message: &ToServer, newest: AssignmentId) {
        if let ToServer::Finished(id, exit) = message {
            *self.excused.entry(*id).or_insert(true) &=
                matches!(exit.finding, Some(Finding::Check(_) | Finding::Gpu(_)));
        }
        let running = match message {
            ToServer::Hello(hello) => {
                hello.held.iter().filter(|held| held.phase == Phase::Running).map(|held| held.id).collect()
            }
            ToServer::Started(id) => vec![*id],
            _ => Vec::new(),
        };
        self.seen_running.extend(running.into_iter().map(|id| (id, newest)));
    }

    fn fate(&self, task: TaskId, id: AssignmentId) -> Option<Fate> {
        self.runs_of(task).iter().find(|run| run.id == id).map(|run| run.fate)
    }
}

impl Sim {
    pub(crate) fn check_start(&mut self, machine: MachineId, order: &Order, in_use: Resources) {
        let (task, here) = (order.task, &self.machines[machine]);
        // An agent that has not heard from its keepers goes by what the server knows.
        assert!(in_use.fits_in(here.offer.capacity) || !here.surveyed, "m{machine} runs more than it has: {in_use}");
        let earlier = self.truth.runs_of(task);
        assert!(earlier.iter().all(|run| run.number != order.attempt), "{task} has two attempts {}", order.attempt);

        let spec = &self.users.plan_of(task.job).spec;
        let was_retried = self.disk.jobs.get(&task.job).is_none_or(|(_, progress)| progress.round > 0);
        let is_excused = |run: &Run| {
            self.users.canceled.contains(&task.job) || self.is_disowned(run.machine) || self.is_given_up(run.machine)
        };
        let is_within_retries = earlier.len() as u32 <= spec.retries || was_retried || earlier.iter().any(is_excused);
        assert!(
            spec.on_node_fault == OnNodeFault::Rerun || is_within_retries,
            "blame runs {task} again, which it must not"
        );
        // `check_stop` has seen to it that these were stopped for a reason.
        let goes_with_others = |run: &Run| run.fate != Fate::Running && (spec.gang.is_some() || spec.preemptible);
        for run in earlier.iter().filter(|run| !matches!(run.fate, Fate::Failed | Fate::Spoiled) && !is_excused(run)) {
            let is_free = !self.truth.harmless || goes_with_others(run);
            assert!(is_free, "{task} starts again, though its attempt {} is {:?}", run.number, run.fate);
            assert!(
                spec.on_node_fault == OnNodeFault::Rerun || was_retried || goes_with_others(run),
                "{task} must never start twice, and does"
            );
            let waits_for_proof = spec.lost_after == Some(LostAfter::Never);
            assert!(!waits_for_proof || run.fate != Fate::Running, "{task} waits for proof, and runs twice at once");
        }
        let run = Run { id: order.id, number: order.attempt, machine, fate: Fate::Running };
        self.truth.runs.entry(task).or_default().push(run);
    }

    /// No attempt is stopped except by a user, for a higher priority, with its gang, early, or for another copy that is older or
    /// has succeeded.
    pub(crate) fn check_stop(&self, machine: MachineId, order: &Order) {
        let job = order.task.job;
        let by_user =
            self.users.canceled.contains(&job) || self.users.deleted.contains(&job) || self.is_disowned(machine);
        let for_a_copy = self.truth.runs_of(order.task).iter().any(|other| {
            let has_the_result = other.fate == Fate::Succeeded || self.is_stopped_early(other.id);
            (other.id != order.id && has_the_result)
                || (other.id < order.id
                    && self.truth.seen_running.get(&other.id).is_some_and(|newest| *newest >= order.id))
        });
        let is_taken_away = self.machines[machine].was_noticed || self.is_given_up(machine);
        let spec = &self.users.plan_of(job).spec;
        let is_higher = |other: &JobId| self.users.plan_of(*other).spec.priority > spec.priority;
        let is_preempted = spec.preemptible && self.users.plan_numbers.keys().any(is_higher);
        // A member's node may be lost while the member still runs.
        let with_its_gang = spec.gang.is_some() && (!self.truth.harmless || self.has_lost_a_peer(order));
        assert!(
            by_user || for_a_copy || self.is_stopped_early(order.id) || is_taken_away || is_preempted || with_its_gang,
            "healthy work is killed: #{} of {} on m{machine}",
            order.id,
            order.task
        );
    }

    /// The autoscaler is deleting it, having lost it or been told that it is gone.
    fn is_given_up(&self, machine: MachineId) -> bool {
        let here = &self.machines[machine];
        let mut nodes = self.disk.nodes.values().filter(|node| node.name == here.name);
        here.invitation == Invitation::Machine
            && !self.truth.harmless
            && nodes.any(|node| matches!(node.intent, Intent::Removing(_) | Intent::Removed(_)))
    }

    /// An operator has said that the machine's node is gone, or it shares its credential with a copy that may have
    /// passed for its reboot.
    pub(crate) fn is_disowned(&self, machine: MachineId) -> bool {
        let name = &self.machines[machine].name;
        let has_twin = self.machines.iter().filter(|other| other.name == *name).count() > 1;
        self.users.removed.contains(name) || (has_twin && !self.truth.harmless)
    }

    /// Nothing is promised to a node before it is stored.
    pub(crate) fn check_promise(&mut self, link: LinkId, message: &ToAgent) {
        match message {
            ToAgent::Assign(order) => {
                assert!(self.truth.ordered.insert(order.id), "assignment {} was given out twice", order.id);
                assert!(
                    order.id <= self.disk.last_assignment(),
                    "assignment {} was sent before it was stored",
                    order.id
                );
            }
            ToAgent::Acknowledged(id) => {
                let name = &self.machines[self.machine_on(link)].name;
                let still_open = self.disk.assignments.get(id).filter(|open| {
                    self.disk.nodes[&open.node].name == *name
                        && open.place == self.machines[self.machine_on(link)].place
                });
                assert!(still_open.is_none(), "the result of #{id} was acknowledged before it was stored");
            }
            _ => {}
        }
    }

    pub(crate) fn check_batch(&mut self, batch: &Batch) -> Touched {
        for header in &batch.submitted {
            let number = header.spec.name.parse().expect("a plan's number");
            assert!(self.users.plan_numbers.values().all(|other| *other != number), "one submit made two jobs");
            self.users.plan_numbers.insert(header.id, number);
        }
        for (id, task) in &batch.tasks {
            if let Some(before) = self.disk.tasks.get(id).and_then(|before| before.end) {
                let is_retry =
                    batch.progress.get(&id.job).is_some_and(|now| now.round > self.disk.jobs[&id.job].1.round);
                assert!(
                    is_retry && before.state != TaskState::Succeeded,
                    "{id} had its result, and is now {:?}",
                    task.end
                );
            }
        }
        for new in batch.assignments.values().flatten().filter(|it| !self.disk.assignments.contains_key(&it.id)) {
            let job = new.task.job;
            let was_canceled = self.disk.jobs.get(&job).filter(|(_, before)| before.canceled.is_some());
            let is_retry = |round| batch.progress.get(&job).is_some_and(|now| now.round > round);
            assert!(
                was_canceled.is_none_or(|(_, before)| is_retry(before.round)),
                "{} is assigned, but canceled",
                new.task
            );
        }
        if self.truth.harmless {
            let doubted = batch.nodes.values().find_map(|node| Some((&node.name, node.doubt.as_ref()?)));
            let has_hung =
                |name: &String| self.machines.iter().any(|it| it.name == *name && it.disk_hung_until > Uptime(0));
            // Tasks that fail by their own fault can make a streak by chance. The study measures how seldom.
            let fails_at_times = |job: &JobId| self.users.plan_of(*job).fails_at_times();
            let is_excused = |name| has_hung(name) || self.users.plan_numbers.keys().any(fails_at_times);
            assert!(doubted.is_none_or(|(name, _)| is_excused(name)), "a healthy node is quarantined: {doubted:?}");
            let lost = batch.nodes.values().find(|node| node.contact == Contact::Lost);
            assert!(lost.is_none(), "a healthy node is taken for lost: {:?}", lost.map(|node| &node.name));
        }
        for machine in batch.machines.values().flatten().filter(|it| !self.disk.machines.contains_key(&it.name)) {
            let is_new = !self.cloud.instances.contains_key(&machine.name);
            assert!(is_new || machine.phase != MachinePhase::Launching, "the name {} is used twice", machine.name);
        }
        let attempted = batch.attempts.keys().chain(batch.verdicts.keys()).map(|(task, _)| *task);
        Touched {
            jobs: batch.progress.keys().copied().collect(),
            tasks: batch.tasks.keys().copied().chain(attempted).collect(),
        }
    }

    pub(crate) fn check_stored(&self, touched: &Touched) {
        touched.tasks.iter().filter_map(|task| self.disk.tasks.get(task)).for_each(|task| self.check_task(task));
        for job in &touched.jobs {
            let counts = self.disk.jobs.get(job).map(|(_, progress)| progress.counts);
            if counts.is_some_and(|counts| counts.total() <= MOST_TASKS_RECOUNTED || counts.ended() == counts.total()) {
                self.check_counts(*job);
            }
        }
        for job in self.users.acknowledged() {
            assert!(self.disk.jobs.contains_key(&job) || self.users.deleted.contains(&job), "job {job} is lost");
        }
    }

    fn check_task(&self, task: &TaskRecord) {
        let id = task.id;
        self.check_outputs(id);
        let plan = self.users.plan_of(id.job);
        if plan.spec.gang.is_some() {
            return self.check_member(task);
        }
        let (mut successes, mut charges, mut convicted, mut spoiled) = (0, 0, false, false);
        for attempt in self.disk.attempts_of(id) {
            let fate = self.truth.fate(id, attempt.assignment);
            match attempt.outcome {
                Outcome::Succeeded => {
                    assert_eq!(fate, Some(Fate::Succeeded), "{id} is given a success that it did not have");
                    successes += 1;
                }
                Outcome::StoppedEarly => {
                    assert!(!attempt.charged, "{id} is charged for being stopped early");
                    successes += 1;
                }
                Outcome::Failed => {
                    let lacks_its_volume = fate.is_none() && !plan.spec.run.volumes.is_empty();
                    assert!(
                        matches!(fate, Some(Fate::Failed | Fate::Spoiled)) || lacks_its_volume,
                        "{id} is given a failure that it did not have"
                    );
                    let is_excused = self.truth.excused.get(&attempt.assignment) == Some(&true);
                    assert!(!is_excused, "{id} has a failure of its own, although a check of its node failed");
                    charges += u32::from(attempt.charged);
                }
                Outcome::Lost | Outcome::NodeFault if attempt.charged => convicted = true,
                outcome => {
                    assert!(!attempt.charged, "{id} is charged for an attempt that is {outcome}");
                    spoiled = true;
                }
            }
        }
        let state = task.end.map(|end| end.state);
        assert_eq!(successes, u32::from(state == Some(TaskState::Succeeded)), "{id} is {state:?}");
        assert!(!convicted || self.disk.attempts_of(id).count() >= 4, "{id} is taken for a node killer too soon");
        let was_retried = self.disk.jobs[&id.job].1.round > 0;
        assert!(
            charges <= plan.spec.retries + 1 || was_retried || !self.truth.harmless,
            "{id} is charged {charges} times"
        );
        let never_twice = plan.spec.on_node_fault == OnNodeFault::Fail;
        if state == Some(TaskState::Failed) {
            // A lost attempt that its node came back with has no record for the time being.
            let spoiled = spoiled || self.disk.assignments.values().any(|open| open.task == id);
            assert!(
                charges > plan.spec.retries || convicted || (never_twice && spoiled),
                "{id} pays for a node's fault"
            );
        }
    }

    fn check_counts(&self, job: JobId) {
        let (header, progress) = &self.disk.jobs[&job];
        let live =
            self.disk.assignments.values().filter(|open| open.task.job == job && open.standing != Standing::Lost);
        let (mut out, mut running) = (BTreeSet::new(), BTreeSet::new());
        for open in live.filter(|open| self.disk.tasks[&open.task].end.is_none()) {
            out.insert(open.task);
            running.extend(open.is_running().then_some(open.task));
        }
        let mut counts = TaskCounts { pending: header.spec.indexes.count(), ..TaskCounts::default() };
        counts.shift(running.len() as u32, TaskState::Pending, TaskState::Running);
        self.disk
            .tasks_of(job)
            .filter_map(|task| task.end)
            .for_each(|end| counts.shift(1, TaskState::Pending, end.state));
        if progress.canceled.is_some() {
            counts.shift(progress.untouched(), TaskState::Pending, TaskState::Canceled);
        }
        assert_eq!(
            self.disk.tasks_of(job).count() as u32 + progress.untouched(),
            counts.total(),
            "job {job} has mislaid a task"
        );
        assert_eq!(progress.counts, counts, "the counts of job {job} do not match its tasks");
        assert_eq!(progress.state.has_ended(), counts.ended() == counts.total(), "job {job} is {}", progress.state);
        let most = header.spec.max_parallel.filter(|_| self.truth.harmless).unwrap_or(u32::MAX);
        assert!(out.len() as u32 <= most, "job {job} is past its max_parallel");
        assert!(
            progress.waiting_for.is_empty() || progress.untouched() == counts.total(),
            "job {job} did not wait for its `after`"
        );
    }

    /// What still keeps the cluster from rest.
    pub(crate) fn unrest(&self) -> Option<String> {
        let Some(core) = &self.server.core else { return Some("the server is down".to_owned()) };
        if self.users.is_waiting_for_an_id() {
            return Some("a submit has no answer".to_owned());
        }
        let is_at_rest = |job: JobId, state: JobState| {
            state.has_ended() || (state == JobState::Held && self.users.plan_of(job).is_hopeless())
        };
        if let Some((job, (_, progress))) =
            self.disk.jobs.iter().find(|(job, (_, progress))| !is_at_rest(**job, progress.state))
        {
            return Some(format!(
                "job {job} is {}, {:?}: {:?}",
                progress.state,
                progress.counts,
                core.job_reason(*job)
            ));
        }
        if let Some(open) = self.disk.assignments.values().find(|open| open.standing != Standing::Lost) {
            return Some(format!("an assignment is left: {open:?}"));
        }
        if let Some(unrest) = self.cloud_unrest() {
            return Some(unrest);
        }
        self.machines.iter().enumerate().filter(|(_, machine)| !machine.gone).find_map(|(id, machine)| {
            let node = core.node(&machine.name);
            let is_settled =
                node.as_ref().is_some_and(|node| matches!(node.state, NodeState::Ready | NodeState::Drained));
            let holds = machine.core.as_ref().map(|agent| agent.holds());
            let is_refused = self.machines.iter().filter(|other| other.name == machine.name).count() > 1;
            match node {
                Some(node) if node.removed || (is_refused && self.users.removed.contains(&node.name)) => None,
                _ if is_settled && (holds == Some(0) || is_refused) => None,
                node => Some(format!("m{id} holds {holds:?} as {node:?}")),
            }
        })
    }
}
