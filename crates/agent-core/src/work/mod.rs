//! The assignments that the agent holds: a short queue, and the attempts until their results are acknowledged.

mod attempt;
mod results;
mod room;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

use muster_model::{AssignmentId, JobId, Resources, RunSpec, Setup, Size, records::Offer};
use muster_protocol::link::{Held, Order, ToServer};

use self::{
    attempt::{Attempt, Stage},
    room::Room,
};
use crate::{Chore, ChoreId, Effect, Launch, brake::Brake, chores::Chores};

/// With more output than this waiting for the server, nothing new starts.
const MOST_UNSHIPPED: Size = Size::gib(1);

/// Queued tasks for each slot. Only very short tasks are queued so deep.
const WELL_STOCKED: u64 = 32;

pub struct Work {
    room: Room,
    unshipped_bytes: u64,
    jobs: BTreeMap<JobId, Arc<RunSpec>>,
    queue: VecDeque<(Order, Arc<RunSpec>)>,
    last_order: AssignmentId,
    attempts: BTreeMap<AssignmentId, Attempt>,
    brake: Brake,
    /// The jobs whose volumes have answered here.
    vetted: BTreeSet<JobId>,
    reports: Vec<ToServer>,
}

impl Work {
    pub fn new(offer: &Offer) -> Self {
        Self {
            room: Room::new(offer),
            unshipped_bytes: 0,
            jobs: BTreeMap::new(),
            queue: VecDeque::new(),
            last_order: AssignmentId(0),
            attempts: BTreeMap::new(),
            brake: Brake::default(),
            vetted: BTreeSet::new(),
            reports: Vec::new(),
        }
    }

    pub fn len(&self) -> usize {
        self.queue.len() + self.attempts.len()
    }

    pub fn is_well_stocked(&self) -> bool {
        let needed = |(next, _): &(Order, _)| next.resources.cpus.0.saturating_mul(self.queue.len() as u64);
        self.queue.front().is_some_and(|first| needed(first) >= self.room.capacity.cpus.0.saturating_mul(WELL_STOCKED))
    }

    pub fn is_live(&self, id: AssignmentId) -> bool {
        self.attempts.get(&id).is_some_and(Attempt::is_live)
    }

    pub fn held(&self) -> Vec<Held> {
        self.attempts.iter().map(|(&id, attempt)| Held { id, phase: attempt.phase() }).collect()
    }

    pub fn take_reports(&mut self) -> Vec<ToServer> {
        std::mem::take(&mut self.reports)
    }

    pub fn learn_job(&mut self, job: JobId, run: Arc<RunSpec>) {
        self.jobs.insert(job, run);
    }

    pub fn forget_job(&mut self, job: JobId) {
        self.jobs.remove(&job);
        self.vetted.retain(|known| self.jobs.contains_key(known));
        self.brake.keep_only(|known| self.jobs.contains_key(&known));
    }

    pub fn enqueue(&mut self, order: Order) {
        if order.id <= self.last_order || self.attempts.contains_key(&order.id) {
            return;
        }
        self.last_order = order.id;
        match self.jobs.get(&order.task.job) {
            Some(run) if self.room.has_gpus_of(&order) => self.queue.push_back((order, Arc::clone(run))),
            _ => self.reports.push(ToServer::Released(order.id)),
        }
    }

    /// The node's GPUs have changed.
    pub fn follow(&mut self, offer: &Offer) {
        self.room.follow(offer);
        self.note_withdrawn_gpus();
        let unserved = self.queue.iter().filter(|(order, _)| !self.room.has_gpus_of(order)).map(|(order, _)| order.id);
        unserved.collect::<Vec<_>>().into_iter().for_each(|id| self.release(id));
    }

    /// Orders last only as long as their link. The next hello leaves them out, and so gives them back.
    pub fn drop_orders(&mut self) {
        self.queue.clear();
        self.jobs.clear();
        self.last_order = AssignmentId(0);
    }

    /// For a node that is not fit to start them.
    pub fn release_queue(&mut self) {
        self.reports.extend(self.queue.drain(..).map(|(order, _)| ToServer::Released(order.id)));
    }

    pub fn start_what_fits(
        &mut self,
        setup: &Arc<Setup>,
        output_limit: Size,
        chores: &mut Chores,
        effects: &mut VecDeque<Effect>,
    ) {
        while self.unshipped_bytes <= MOST_UNSHIPPED.0
            && let Some((order, run)) =
                self.queue.pop_front_if(|(order, _)| self.room.fits(order) && !self.brake.holds(order.task.job))
        {
            let (id, job, mut attempt) = (order.id, order.task.job, Attempt::ordered(&order, &run));
            let needs_vetting = run.image.is_none() && !run.volumes.is_empty() && !self.vetted.contains(&job);
            let launch = Launch { order, run, setup: Arc::clone(setup), output_limit };
            if needs_vetting {
                attempt.stage =
                    Stage::Vetting(chores.order(Chore::Paths(attempt.paths.clone()), effects), Box::new(launch));
            } else {
                effects.push_back(Effect::Start(launch));
            }
            self.occupy(id, attempt);
        }
    }

    pub fn awaiting(&self, chore: ChoreId) -> Option<AssignmentId> {
        let awaits = |attempt: &Attempt| matches!(attempt.stage, Stage::Vetting(awaited, _) if awaited == chore);
        self.attempts.iter().find(|(_, attempt)| awaits(attempt)).map(|(id, _)| *id)
    }

    pub fn start_vetted(&mut self, id: AssignmentId, effects: &mut VecDeque<Effect>) {
        let stage = self.attempts.get_mut(&id).map(|attempt| std::mem::replace(&mut attempt.stage, Stage::Starting));
        if let Some(Stage::Vetting(_, launch)) = stage {
            self.vetted.insert(launch.order.task.job);
            effects.push_back(Effect::Start(*launch));
        }
    }

    pub fn adopt(
        &mut self,
        id: AssignmentId,
        resources: Resources,
        gpus: Vec<String>,
        ok_codes: Vec<u8>,
        paths: Vec<String>,
    ) {
        if !self.attempts.contains_key(&id) {
            self.occupy(id, Attempt::adopted(resources, gpus, ok_codes, paths));
            self.note_withdrawn_gpus();
        }
    }

    pub fn release(&mut self, id: AssignmentId) {
        if let Ok(position) = self.queue.binary_search_by_key(&id, |(order, _)| order.id) {
            self.queue.remove(position);
            self.reports.push(ToServer::Released(id));
        }
    }

    pub fn stop(&mut self, id: AssignmentId, effects: &mut VecDeque<Effect>) {
        self.release(id);
        match self.attempts.get(&id).map(|attempt| &attempt.stage) {
            Some(Stage::Vetting(..)) => self.never_started(id),
            Some(Stage::Starting | Stage::Running) => effects.push_back(Effect::Stop(id)),
            _ => {}
        }
    }

    pub fn stop_all(&mut self, effects: &mut VecDeque<Effect>) {
        self.attempts.keys().copied().collect::<Vec<_>>().into_iter().for_each(|id| self.stop(id, effects));
    }

    pub fn started(&mut self, id: AssignmentId) {
        if let Some(Attempt { stage: stage @ Stage::Starting, .. }) = self.attempts.get_mut(&id) {
            *stage = Stage::Running;
            self.reports.push(ToServer::Started(id));
        }
    }

    pub fn delayed(&mut self, id: AssignmentId, cause: String) {
        if self.attempts.get(&id).is_some_and(|attempt| matches!(attempt.stage, Stage::Starting)) {
            self.reports.push(ToServer::Delayed(id, cause));
        }
    }

    pub fn never_started(&mut self, id: AssignmentId) {
        if let Some(attempt) = self.attempts.get(&id).filter(|attempt| attempt.is_live()) {
            self.room.vacate(attempt);
            self.attempts.remove(&id);
            self.reports.push(ToServer::Released(id));
        }
    }

    fn occupy(&mut self, id: AssignmentId, attempt: Attempt) {
        self.room.occupy(&attempt);
        self.attempts.insert(id, attempt);
    }
}
