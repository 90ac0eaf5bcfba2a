//! Which keeper holds which attempt. It touches nothing itself: each keeper has a [`Tether`] for that.

mod results;
mod survey;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, VecDeque},
    mem,
    sync::Arc,
    time::{Duration, Instant},
};

use muster_agent_core::{Input, Launch};
use muster_docker::Image;
use muster_keeper::{
    layout::{Layout, Slot},
    messages::{self, Start, ToKeeper},
};
use muster_model::{AssignmentId, RunSpec};
use muster_protocol::link::Order;
use muster_user::User;
use tokio::sync::mpsc;

use self::survey::Survey;
use crate::{
    disk::Disk,
    events::Events,
    slots::{self, Site},
    tenants::Tenant,
    tether::{Orders, Tether},
};

const RETIRE_AFTER: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct KeeperId(u64);

/// What the core must hear of.
pub type Inputs = VecDeque<Input>;

pub struct Keepers {
    site: Arc<Site>,
    disk: Disk,
    events: Events,
    last_id: KeeperId,
    keepers: BTreeMap<KeeperId, Keeper>,
    /// Those that can take a task. The last is used first, so that the others grow old and retire.
    idle: Vec<KeeperId>,
    holders: HashMap<AssignmentId, KeeperId>,
    survey: Survey,
}

struct Keeper {
    slot: Slot,
    /// `None` once it is retired or gone.
    orders: Option<mpsc::UnboundedSender<Vec<u8>>>,
    stage: Stage,
    /// An earlier agent's keeper has that agent's build, name and environment, so it only finishes what it has.
    takes_work: bool,
    /// Who runs all of its tasks, if not the agent's own user.
    user: Option<Arc<User>>,
    job: Option<Arc<RunSpec>>,
    running: Option<AssignmentId>,
    has_announced: bool,
    results: BTreeSet<AssignmentId>,
    /// They leave with the next order.
    to_forget: Vec<AssignmentId>,
    idle_since: Instant,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// An earlier agent's, which has not answered yet.
    Sought,
    Born,
    Greeted,
    /// Its slot stays until its results are forgotten.
    Gone,
    /// Its slot is evidence, and also stays until the server knows of the damage.
    GoneDamaged,
}

impl Keeper {
    fn order(&mut self, orders: &[ToKeeper]) {
        let forget = (!self.to_forget.is_empty()).then(|| ToKeeper::Forget(mem::take(&mut self.to_forget)));
        let mut bytes = Vec::with_capacity(256);
        forget.iter().chain(orders).for_each(|order| messages::encode(order, &mut bytes));
        if let Some(orders) = &self.orders {
            // If the tether has ended, the news of that is on its way.
            let _ = orders.send(bytes);
        }
    }
}

impl Keepers {
    pub fn new(site: Site, events: Events) -> Self {
        Self {
            site: Arc::new(site),
            disk: Disk::with_threads(16),
            events,
            last_id: KeeperId(0),
            keepers: BTreeMap::new(),
            idle: Vec::new(),
            holders: HashMap::new(),
            survey: Survey::default(),
        }
    }

    fn add(&mut self, slot: Slot, stage: Stage, user: Option<Arc<User>>) -> (Tether, Orders) {
        self.last_id.0 += 1;
        let (orders, received) = mpsc::unbounded_channel();
        let keeper = Keeper {
            slot: slot.clone(),
            orders: Some(orders),
            stage,
            takes_work: stage == Stage::Born,
            user,
            job: None,
            running: None,
            has_announced: false,
            results: BTreeSet::new(),
            to_forget: Vec::new(),
            idle_since: Instant::now(),
        };
        self.keepers.insert(self.last_id, keeper);
        let (site, disk, events) = (self.site.clone(), self.disk.clone(), self.events.clone());
        (Tether { id: self.last_id, slot, site, disk, events }, received)
    }

    pub fn start(
        &mut self,
        Launch { order, run, output_limit, .. }: Launch,
        tenant: Option<Tenant>,
        image: Option<Image>,
    ) {
        let user = tenant.as_ref().map(|tenant| tenant.user.clone());
        let fitting = self.idle.iter().rposition(|id| self.keepers[id].user == user);
        let id = fitting.map(|position| self.idle.remove(position)).unwrap_or_else(|| {
            let (tether, orders) = self.add(self.site.new_slot(), Stage::Born, user);
            tokio::spawn(tether.start(tenant, orders));
            self.last_id
        });
        let keeper = self.keepers.get_mut(&id).expect("a keeper leaves the idle list before it is removed");
        self.holders.insert(order.id, id);
        (keeper.running, keeper.has_announced) = (Some(order.id), false);
        let Order { id, task, attempt, resources, gpus, seat, resumes, secrets, params } = order;
        let start = ToKeeper::Start(Start {
            id,
            task,
            attempt,
            resources,
            gpus,
            seat,
            resumes,
            secrets,
            params,
            output_limit,
            image,
        });
        match keeper.job.replace(run.clone()) {
            Some(job) if Arc::ptr_eq(&job, &run) => keeper.order(&[start]),
            _ => keeper.order(&[ToKeeper::Job(run), start]),
        }
    }

    fn holder(&mut self, assignment: AssignmentId) -> Option<&mut Keeper> {
        self.keepers.get_mut(self.holders.get(&assignment)?)
    }

    pub fn stop(&mut self, assignment: AssignmentId) {
        if let Some(keeper) = self.holder(assignment) {
            keeper.order(&[ToKeeper::Stop(assignment)]);
        }
    }

    /// Asks where a running attempt is, for a session of `muster exec`. False if it does not run.
    pub fn describe(&mut self, assignment: AssignmentId) -> bool {
        let keeper = self.holder(assignment);
        let Some(keeper) = keeper.filter(|keeper| keeper.running == Some(assignment)) else { return false };
        // The session outlives the task by a moment, in which its folder must not be the next task's.
        keeper.takes_work = false;
        keeper.order(&[ToKeeper::Describe(assignment)]);
        true
    }

    pub fn remark(&mut self, assignment: AssignmentId, remark: String) {
        if let Some(keeper) = self.holder(assignment) {
            keeper.order(&[ToKeeper::Remark(assignment, remark)]);
        }
    }

    /// While its task runs there.
    pub fn slot_of(&self, assignment: AssignmentId) -> Option<&Slot> {
        let keeper = self.keepers.get(self.holders.get(&assignment)?)?;
        (keeper.running == Some(assignment)).then_some(&keeper.slot)
    }

    pub fn user_of(&self, assignment: AssignmentId) -> Option<Arc<User>> {
        self.keepers.get(self.holders.get(&assignment)?)?.user.clone()
    }

    pub fn forget(&mut self, assignment: AssignmentId) {
        let Some(id) = self.holders.remove(&assignment) else { return };
        if let Some(keeper) = self.keepers.get_mut(&id) {
            keeper.results.remove(&assignment);
            keeper.to_forget.push(assignment);
        }
        self.remove_if_done(id);
    }

    pub fn layout(&self) -> &Layout {
        &self.site.layout
    }

    pub fn is_empty(&self) -> bool {
        self.keepers.is_empty()
    }

    /// Sends the `Forget`s that found no order to travel with, and retires keepers that are not needed.
    pub fn tend(&mut self, now: Instant) {
        for keeper in self.keepers.values_mut().filter(|keeper| keeper.stage == Stage::Greeted) {
            if !keeper.to_forget.is_empty() {
                keeper.order(&[]);
            }
            let is_spare = !keeper.takes_work || now - keeper.idle_since >= RETIRE_AFTER;
            if is_spare && keeper.running.is_none() && keeper.results.is_empty() {
                keeper.orders = None;
            }
        }
        self.idle.retain(|id| self.keepers[id].orders.is_some());
    }

    fn remove_if_done(&mut self, id: KeeperId) {
        if self.keepers.get(&id).is_some_and(|keeper| keeper.stage == Stage::Gone && keeper.results.is_empty())
            && let Some(Keeper { slot, .. }) = self.keepers.remove(&id)
        {
            self.disk.run_behind(move || slots::remove(&slot));
        }
    }
}
