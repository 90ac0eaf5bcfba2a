//! What users and operators ask for, and what they were told.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use muster_core::{Input, Rejection, Reply, Request, RequestId};
use muster_model::{JobId, PoolSpec, Span, TaskId, TaskState, records::Digest};

use crate::{MachineId, Plan, Sim, note};

#[derive(Default)]
pub struct Users {
    /// A plan's number is its job's name and its request key.
    plans: Vec<Plan>,
    /// Filled as jobs reach the disk.
    pub plan_numbers: BTreeMap<JobId, usize>,
    /// The job that the server named for each plan.
    answers: BTreeMap<usize, JobId>,
    submits: BTreeMap<RequestId, usize>,
    requests: u64,
    pub canceled: BTreeSet<JobId>,
    pub deleted: BTreeSet<JobId>,
    pub removed: BTreeSet<String>,
}

impl Users {
    pub fn plan_of(&self, job: JobId) -> &Plan {
        &self.plans[self.plan_numbers[&job]]
    }

    /// By index, which in a gang is the rank.
    pub fn tasks_of(&self, job: JobId) -> impl Iterator<Item = TaskId> {
        let indexes = &self.plan_of(job).spec.indexes;
        (0..indexes.count()).filter_map(|position| indexes.at(position)).map(move |index| TaskId { job, index })
    }

    pub fn is_waiting_for_an_id(&self) -> bool {
        self.answers.len() < self.plans.len()
    }

    pub fn acknowledged(&self) -> impl Iterator<Item = JobId> {
        self.answers.values().copied()
    }

    /// Enough for every attempt of every task, one after the other.
    pub fn patience(&self) -> Span {
        let serial = |plan: &Plan| {
            (plan.longest + Span::seconds(3)) * u64::from(plan.spec.indexes.count() * (plan.spec.retries + 2))
        };
        self.plans.iter().map(serial).fold(Span::ZERO, |sum, span| sum + span)
    }
}

impl Sim {
    /// Submits, and runs until the server has answered.
    pub fn submit(&mut self, plan: Plan) -> JobId {
        let number = self.submit_and_go_on(plan);
        self.run_until(Span::minutes(60), |sim| sim.users.answers.contains_key(&number));
        self.users.answers[&number]
    }

    /// Like a real client, it repeats the request to each new server until one answers.
    pub fn submit_and_go_on(&mut self, mut plan: Plan) -> usize {
        let number = self.users.plans.len();
        plan.spec.name = number.to_string();
        note!(self, "USER submits plan {number}: {}", plan.summary());
        self.users.plans.push(plan);
        self.send_submit(number);
        number
    }

    /// Changes what the job's later attempts do.
    pub fn replan(&mut self, job: JobId, change: impl FnOnce(&mut Plan)) {
        change(&mut self.users.plans[self.users.plan_numbers[&job]]);
    }

    pub fn cancel(&mut self, job: JobId) {
        self.users.canceled.insert(job);
        self.request(Request::Cancel(job));
    }

    pub fn delete(&mut self, job: JobId) {
        self.users.deleted.insert(job);
        self.request(Request::Delete(job));
    }

    pub fn retry(&mut self, job: JobId) {
        let stored = self.disk.job(job, |task| task.end.is_some_and(|end| end.state != TaskState::Succeeded));
        if let Some(stored) = stored {
            note!(self, "USER retries job {job}");
            let delay = self.up_to(Span::millis(30));
            self.after(delay, |sim| {
                sim.ask(Request::Retry(Box::new(stored)));
            });
        }
    }

    pub fn apply(&mut self, pool: PoolSpec) {
        self.request(Request::ApplyPool(pool));
    }

    pub fn drain(&mut self, machine: MachineId) {
        self.request(Request::DrainNode(self.machines[machine].name.clone()));
    }

    pub fn undrain(&mut self, machine: MachineId) {
        self.request(Request::ResumeNode(self.machines[machine].name.clone()));
    }

    pub fn remove(&mut self, machine: MachineId) {
        let name = self.machines[machine].name.clone();
        self.users.removed.insert(name.clone());
        self.request(Request::RemoveNode(name));
    }

    pub fn request(&mut self, request: Request) {
        note!(self, "USER {request:?}");
        self.ask(request);
    }

    pub(crate) fn repeat_unanswered_submits(&mut self) {
        let unanswered: Vec<_> =
            (0..self.users.plans.len()).filter(|plan| !self.users.answers.contains_key(plan)).collect();
        unanswered.into_iter().for_each(|number| self.send_submit(number));
    }

    pub(crate) fn on_reply(&mut self, request: RequestId, reply: Result<Reply, Rejection>) {
        note!(self, "server replies: {reply:?}");
        let Some(number) = self.users.submits.remove(&request) else { return };
        match reply {
            Ok(Reply::Submitted(job) | Reply::AlreadySubmitted(job)) => {
                assert_eq!(
                    self.users.plan_numbers.get(&job),
                    Some(&number),
                    "job {job} was acknowledged before it was stored"
                );
                self.users.answers.insert(number, job);
            }
            // The job that it was to follow has been deleted.
            _ => {
                self.users.plans[number].spec.after.clear();
                self.after(Span::ZERO, move |sim| sim.send_submit(number));
            }
        }
    }

    fn send_submit(&mut self, number: usize) {
        let mut key = [0; 32];
        key[..8].copy_from_slice(&(number as u64).to_le_bytes());
        self.users.submits.insert(RequestId(self.users.requests + 1), number);
        self.ask(Request::Submit {
            spec: Arc::new(self.users.plans[number].spec.clone()),
            request_key: Some(Digest(key)),
        });
    }

    fn ask(&mut self, request: Request) {
        self.users.requests += 1;
        let id = RequestId(self.users.requests);
        let by = self.users.submits.get(&id).map_or("user", |number| self.users.plans[*number].owner).to_owned();
        self.tell_server(Input::Request { id, by, request });
    }
}
