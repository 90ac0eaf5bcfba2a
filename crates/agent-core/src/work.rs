//! The assignments that the agent holds: a short queue, and the attempts until their results are acknowledged.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

use muster_model::{
    AssignmentId, Gpu, GpuUse, JobId, Resources, RunSpec, Setup, Size,
    exit::{End, Exit, Finding, Output, Status},
    records::Offer,
};
use muster_protocol::link::{Held, Order, Phase, ToServer};

use crate::{Chore, ChoreId, Effect, Launch, brake::Brake, chores::Chores};

/// With more output than this waiting for the server, nothing new starts.
const MOST_UNSHIPPED: Size = Size::gib(1);

/// Queued tasks for each slot. Only very short tasks are queued so deep.
const WELL_STOCKED: u64 = 32;

pub struct Work {
    capacity: Resources,
    gpus: Vec<Gpu>,
    in_use: Resources,
    gpu_use: GpuUse,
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

struct Attempt {
    resources: Resources,
    gpus: Vec<String>,
    ok_codes: Vec<u8>,
    paths: Vec<String>,
    /// Its job, if the brake applies. An adopted attempt's is not known.
    job: Option<JobId>,
    /// A member can hang on a broken node until its peers' errors stop it. Of an adopted attempt it is not known.
    may_be_a_member: bool,
    /// What went wrong with the node while it ran. The trouble may be mended by the time that it fails.
    finding: Option<Finding>,
    stage: Stage,
}

enum Stage {
    /// Nothing else would notice a plain process's missing volume before the task has run.
    Vetting(ChoreId, Box<Launch>),
    Starting,
    Running,
    /// It has not succeeded, and the checks run.
    Examined(Exit),
    /// Its checkpoint is being stored.
    Saving(Exit),
    Shipping(Exit),
    Reported(Exit),
}

impl Work {
    pub fn new(offer: &Offer) -> Self {
        Self {
            capacity: offer.capacity,
            gpus: offer.gpus.clone(),
            gpu_use: GpuUse::default(),
            in_use: Resources::default(),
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
        self.queue.front().is_some_and(|first| needed(first) >= self.capacity.cpus.0.saturating_mul(WELL_STOCKED))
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

    pub fn repeat_results(&mut self) {
        for (&id, attempt) in &self.attempts {
            if let Stage::Reported(exit) = &attempt.stage {
                self.reports.push(ToServer::Finished(id, exit.clone()));
            }
        }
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
            Some(run) if self.has_gpus_of(&order) => self.queue.push_back((order, Arc::clone(run))),
            _ => self.reports.push(ToServer::Released(order.id)),
        }
    }

    /// The node's GPUs have changed.
    pub fn follow(&mut self, offer: &Offer) {
        (self.capacity, self.gpus) = (offer.capacity, offer.gpus.clone());
        offer.gpus.iter().for_each(|gpu| gpu.fault.iter().for_each(|fault| self.note_on_gpu(&gpu.id, fault)));
        let unserved = self.queue.iter().filter(|(order, _)| !self.has_gpus_of(order)).map(|(order, _)| order.id);
        unserved.collect::<Vec<_>>().into_iter().for_each(|id| self.release(id));
    }

    fn has_gpus_of(&self, order: &Order) -> bool {
        order.gpus.iter().all(|id| self.gpus.iter().any(|gpu| gpu.id == *id && gpu.fault.is_none()))
    }

    /// Excuses every attempt on the GPU that may yet fail.
    pub fn note_on_gpu(&mut self, gpu: &str, cause: &str) {
        for attempt in self.attempts.values_mut().filter(|attempt| attempt.gpus.iter().any(|own| own == gpu)) {
            attempt.finding = Some(Finding::Gpu(format!("its GPU {gpu} reported {cause}")));
        }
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
            && let Some((order, run)) = self.queue.pop_front_if(|(order, _)| {
                // The server does not count an attempt that it has given up, so it may have given its GPU to another.
                let is_free = |gpu: &String| self.gpu_use.room_on(gpu, order.resources.gpus) > 0;
                (self.in_use + order.resources).fits_in(self.capacity)
                    && order.gpus.iter().all(is_free)
                    && !self.brake.holds(order.task.job)
            })
        {
            let attempt = Attempt::new(order.resources, run.ok_codes.clone(), run.host_paths(), Stage::Starting);
            let (id, job) = (order.id, order.task.job);
            let mut attempt = Attempt {
                job: (run.brake && order.seat.is_none()).then_some(job),
                gpus: order.gpus.clone(),
                may_be_a_member: order.seat.is_some(),
                ..attempt
            };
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
            self.occupy(id, Attempt { gpus, ..Attempt::new(resources, ok_codes, paths, Stage::Running) });
            for gpu in self.gpus.clone() {
                gpu.fault.iter().for_each(|fault| self.note_on_gpu(&gpu.id, fault));
            }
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
            self.in_use -= attempt.resources;
            self.gpu_use.remove(&attempt.gpus, attempt.resources.gpus);
            self.attempts.remove(&id);
            self.reports.push(ToServer::Released(id));
        }
    }

    /// Returns the job's paths if the node is to be checked; the result then waits for [`Self::examined`].
    pub fn exited(&mut self, id: AssignmentId, exit: Exit, effects: &mut VecDeque<Effect>) -> Option<Vec<String>> {
        let attempt = self.attempts.get_mut(&id).filter(|attempt| attempt.is_live())?;
        self.in_use -= attempt.resources;
        self.gpu_use.remove(&attempt.gpus, attempt.resources.gpus);
        if attempt.is_success(&exit) {
            attempt.job.inspect(|job| self.brake.succeeded(*job, id));
        } else if !matches!(exit.end, End::Stopped(_) | End::KeeperDied | End::OutOfMemory(_)) {
            attempt.job.inspect(|job| self.brake.failed(*job, id));
            if matches!(attempt.stage, Stage::Running) {
                self.reports.push(ToServer::Failing(id));
            }
            attempt.stage = Stage::Examined(exit);
            return Some(attempt.paths.clone());
        } else if attempt.may_be_a_member && matches!(exit.end, End::Stopped(_)) {
            attempt.stage = Stage::Examined(exit);
            return Some(attempt.paths.clone());
        }
        self.deliver(id, exit, effects);
        None
    }

    /// Excuses every attempt that may yet fail, or those that need these paths.
    pub fn note(&mut self, finding: &Finding, paths: Option<&[String]>) {
        for attempt in self.attempts.values_mut().filter(|attempt| paths.is_none_or(|paths| attempt.paths == paths)) {
            if !matches!(attempt.finding, Some(Finding::Check(_) | Finding::Gpu(_))) {
                attempt.finding = Some(finding.clone());
            }
        }
    }

    pub fn examined(&mut self, id: AssignmentId, effects: &mut VecDeque<Effect>) {
        if let Some(Attempt { stage: Stage::Examined(exit), finding, .. }) = self.attempts.get(&id) {
            self.deliver(id, Exit { finding: finding.clone().or(exit.finding.clone()), ..exit.clone() }, effects);
        }
    }

    fn deliver(&mut self, id: AssignmentId, mut exit: Exit, effects: &mut VecDeque<Effect>) {
        let Some(attempt) = self.attempts.get_mut(&id) else { return };
        if let Some(leftover) = exit.checkpoint.take() {
            attempt.stage = Stage::Saving(exit);
            effects.push_back(Effect::Save(id, leftover));
        } else if let Output::Spooled(sizes) = exit.output {
            self.unshipped_bytes += sizes.total();
            attempt.stage = Stage::Shipping(exit);
            effects.push_back(Effect::Ship(id, sizes));
        } else {
            attempt.stage = Stage::Reported(exit.clone());
            self.reports.push(ToServer::Finished(id, exit));
        }
    }

    pub fn saved(&mut self, id: AssignmentId, effects: &mut VecDeque<Effect>) {
        if let Some(Attempt { stage: Stage::Saving(exit), .. }) = self.attempts.get(&id) {
            self.deliver(id, exit.clone(), effects);
        }
    }

    pub fn shipped(&mut self, id: AssignmentId) {
        let Some(attempt) = self.attempts.get_mut(&id) else { return };
        if let Stage::Shipping(exit @ Exit { output: Output::Spooled(sizes), .. }) = &attempt.stage {
            self.unshipped_bytes -= sizes.total();
            self.reports.push(ToServer::Finished(id, exit.clone()));
            attempt.stage = Stage::Reported(exit.clone());
        }
    }

    pub fn acknowledged(&mut self, id: AssignmentId, effects: &mut VecDeque<Effect>) {
        if self.attempts.get(&id).is_some_and(|attempt| matches!(attempt.stage, Stage::Reported(_))) {
            self.attempts.remove(&id).and_then(|attempt| attempt.job).inspect(|job| self.brake.acknowledged(*job, id));
            effects.push_back(Effect::Forget(id));
        }
    }

    fn occupy(&mut self, id: AssignmentId, attempt: Attempt) {
        self.in_use += attempt.resources;
        self.gpu_use.add(&attempt.gpus, attempt.resources.gpus);
        self.attempts.insert(id, attempt);
    }
}

impl Attempt {
    fn new(resources: Resources, ok_codes: Vec<u8>, paths: Vec<String>, stage: Stage) -> Self {
        Self { resources, gpus: Vec::new(), ok_codes, paths, job: None, may_be_a_member: true, finding: None, stage }
    }

    fn is_success(&self, exit: &Exit) -> bool {
        matches!(exit.end, End::Finished(Status::Code(code)) if self.ok_codes.contains(&code))
    }

    fn is_live(&self) -> bool {
        matches!(self.stage, Stage::Vetting(..) | Stage::Starting | Stage::Running)
    }

    fn phase(&self) -> Phase {
        match &self.stage {
            Stage::Vetting(..) | Stage::Starting => Phase::Starting,
            Stage::Running => Phase::Running,
            Stage::Examined(exit) | Stage::Saving(exit) | Stage::Shipping(exit) | Stage::Reported(exit) => {
                Phase::Ended { success: self.is_success(exit) }
            }
        }
    }
}
