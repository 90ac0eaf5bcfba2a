//! What the server may store, and what it may promise before it has.

use std::collections::BTreeSet;

use muster_core::LinkId;
use muster_model::{
    JobId, OnNodeFault, Outcome, TaskCounts, TaskId, TaskState, Uptime,
    records::{Batch, Contact, Standing, TaskRecord},
    scaling::MachinePhase,
};
use muster_protocol::link::ToAgent;

use crate::{Sim, truth::Fate};

/// Counting a larger job's tasks at every commit would take longer than running them.
const MOST_TASKS_RECOUNTED: u32 = 500;

/// What a batch changed, to be checked once it is on the disk.
pub struct Touched {
    jobs: Vec<JobId>,
    tasks: BTreeSet<TaskId>,
}

impl Sim {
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
}
