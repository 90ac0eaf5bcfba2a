//! Every decision of the server, with no clock and no I/O.
//!
//! The shell passes in inputs with the time, stores each batch that [`Core::poll_commit`] gives, and performs what
//! [`Core::poll_effect`] gives. Each change marks what it touched as unsettled, and the `settle_*` functions derive
//! the consequences. A restart runs the same functions over the stored records.

mod attempts;
mod backoff;
mod blame;
mod by_id;
mod dice;
mod early_stopping;
mod events;
mod gangs;
mod gate;
mod io;
mod jobs;
mod liveness;
mod marks;
mod nodes;
mod notifications;
mod placement;
mod pools;
mod restoration;
mod retention;
mod scaling;
mod views;
mod why;

use muster_model::{
    Span, WallTime,
    records::{Batch, Counters, Snapshot},
};
use muster_protocol::link::{ToAgent, ToServer};

use crate::{
    attempts::Assignments, blame::Docket, gangs::Gangs, gate::Gate, jobs::Jobs, liveness::Liveness, nodes::Nodes,
    placement::Placement, pools::Pools, scaling::Fleet,
};
pub use crate::{
    io::{
        Call, CallId, Config, Effect, Input, Invitation, LinkId, Now, Rejection, Reply, Request, RequestId, Shipment,
        Verb,
    },
    liveness::Timers,
    marks::{Mark, Marks},
    restoration::Restoration,
    retention::{RetentionLimits, RetentionTally},
    views::ended_reason,
};

pub struct Core {
    config: Config,
    wall: WallTime,
    gate: Gate,
    counters: Counters,
    jobs: Jobs,
    nodes: Nodes,
    assignments: Assignments,
    liveness: Liveness,
    placement: Placement,
    pools: Pools,
    docket: Docket,
    fleet: Fleet,
    gangs: Gangs,
    marks: Marks,
}

impl Core {
    pub fn restore(config: Config, snapshot: Snapshot, now: Now) -> Self {
        let mut core = Self {
            config,
            wall: now.wall,
            gate: Gate::default(),
            counters: snapshot.counters,
            jobs: Jobs::default(),
            nodes: Nodes::default(),
            assignments: Assignments::default(),
            liveness: Liveness::new(config.lost_after, now.uptime),
            placement: Placement::default(),
            pools: Pools::default(),
            docket: Docket::default(),
            fleet: Fleet::default(),
            gangs: Gangs::default(),
            marks: Marks::default(),
        };
        snapshot.pools.into_iter().for_each(|pool| core.pools.insert(pool));
        core.restore_nodes(snapshot.nodes);
        core.restore_machines(snapshot.machines);
        let tasks = core.restore_jobs(snapshot.jobs, snapshot.ended_jobs);
        for assignment in snapshot.assignments {
            core.track(assignment);
        }
        core.assume_announced();
        for task in tasks {
            core.settle_task(task);
        }
        core.restore_blame();
        core.settle();
        core
    }

    pub fn handle(&mut self, now: Now, input: Input) {
        self.advance(now);
        match input {
            Input::Tick => self.on_tick(),
            Input::Committed => self.gate.committed(),
            Input::LinkOpened { link, credential, invitation } => self.on_link_opened(link, credential, invitation),
            Input::Called(call, result) => self.on_called(call, result),
            Input::BootFailed { machine, cause } => self.on_no_show(&machine, cause),
            Input::LinkClosed(link, cause) => self.on_link_closed(link, &cause),
            Input::Message(link, message) => self.on_message(link, message),
            Input::Request { id, by, request } => {
                let (author, before) = (request.is_a_persons().then(|| by.clone()), self.gate.batch().events.len());
                let reply = self.on_request(by, request);
                self.gate.batch().events[before..].iter_mut().for_each(|event| event.author.clone_from(&author));
                self.fleet.due = true;
                self.gate.after_commit(Effect::Reply(id, reply));
            }
        }
        self.settle();
    }

    /// Places what can be placed, and gives everything that was decided since the last batch. At most one batch is
    /// out at a time, so one commit carries all that arrived during the one before.
    pub fn poll_commit(&mut self, now: Now) -> Option<Batch> {
        if self.gate.is_committing() {
            return None;
        }
        self.advance(now);
        self.review();
        self.settle();
        self.place();
        self.settle();
        self.scale();
        self.settle();
        self.gate.seal()
    }

    pub fn poll_effect(&mut self) -> Option<Effect> {
        self.gate.poll_effect()
    }

    pub fn tick_interval(&self) -> Span {
        self.liveness.timers().tick
    }

    /// How often each rare branch has run.
    pub fn marks(&self) -> &Marks {
        &self.marks
    }

    fn advance(&mut self, now: Now) {
        self.wall = now.wall;
        if let Some(stall) = self.liveness.advance(now.uptime) {
            self.on_stall(stall);
        }
    }

    fn settle(&mut self) {
        // Nodes first: one that leaves gives its tasks back, while a job that ends only asks nodes to stop.
        self.settle_nodes();
        self.settle_jobs();
    }

    fn on_message(&mut self, link: LinkId, message: ToServer) {
        let is_heartbeat = message == ToServer::Heartbeat;
        if is_heartbeat {
            self.gate.at_once(Effect::Send(link, ToAgent::Heartbeat));
        }
        if let ToServer::Hello(hello) = message {
            return self.on_hello(link, *hello);
        }
        // A link that a newer one has replaced speaks for no node.
        let Some(node) = self.nodes.speaking_on(link) else {
            if !is_heartbeat {
                self.marks.hit(Mark::FencedMessage);
            }
            return;
        };
        self.liveness.heard(node);
        match message {
            ToServer::Hello(_) => {}
            ToServer::Heartbeat => self.on_sign_of_life(node),
            ToServer::Pong(rival) => self.on_pong(node, rival),
            ToServer::Started(id) => self.on_started(node, id),
            ToServer::Finished(id, exit) => {
                self.on_finished(node, id, exit);
                self.on_sign_of_life(node);
            }
            ToServer::Released(id) => self.on_released(node, id),
            ToServer::Failing(id) => self.on_failing(node, id),
            ToServer::Delayed(id, cause) => self.on_delayed(node, id, cause),
            ToServer::Claim(claim) => self.on_claim(node, claim),
            ToServer::Notice => self.on_notice(node),
            ToServer::Gpus(gpus) => self.on_gpus(node, gpus),
            ToServer::GpuReadings(readings) => self.on_gpu_readings(node, readings),
            ToServer::LogShipped => self.on_log_shipped(node),
            ToServer::Health(health) => self.on_health(node, health),
        }
    }

    fn on_request(&mut self, by: String, request: Request) -> Result<Reply, Rejection> {
        match request {
            Request::Submit { spec, request_key } => return self.submit(by, spec, request_key),
            Request::Judge(id, readings) => {
                self.judge_trial(id, &readings);
                Ok(())
            }
            Request::Checkpoint(id, proposal) => self.accept_checkpoint(id, proposal),
            Request::CheckpointTrouble(id, cause) => {
                self.note_checkpoint_trouble(id, &cause);
                Ok(())
            }
            Request::Cancel(job) => self.cancel(job, by),
            Request::Hold(job) => self.hold(job, by),
            Request::Resume(job) => self.resume(job, &by),
            Request::Retry(stored) => self.retry(*stored, &by),
            Request::Delete(job) => self.delete(job, &by),
            Request::Exec { job, task, key } => self.exec(job, task, key, &by),
            Request::DrainNode(name) => self.drain_node(&name, by),
            Request::ResumeNode(name) => self.resume_node(&name, &by),
            Request::RemoveNode(name) => self.remove_node(&name, by),
            Request::ExpelNode(name) => self.expel_node(&name, by),
            Request::HoldForSecret(name) => {
                self.hold_for_secret(&name, &by);
                Ok(())
            }
            Request::ApplyPool(spec) => self.apply_pool(spec, &by),
            Request::DeletePool(name) => self.delete_pool(&name, &by),
        }
        .map(|()| Reply::Done)
    }

    /// The counters, for taking the next id.
    fn count(&mut self, step: impl FnOnce(&mut Counters)) -> Counters {
        step(&mut self.counters);
        self.gate.batch().counters = Some(self.counters);
        self.counters
    }
}
