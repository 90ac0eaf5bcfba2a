//! A provider that is slow, lags, lies, loses replies, runs out of capacity and preempts.

use std::{collections::BTreeMap, sync::Arc};

use muster_agent_core::Input as AgentInput;
use muster_core::{Call, CallId, Input, Invitation, Verb};
use muster_model::{
    Cpus, Gpus, PoolSpec, RefusalKind, Resources, Size, Span, Uptime,
    scaling::{
        CallError, ClusterTag, Machine, MachineState, Money, ProviderKind, ProviderSpec, Scaling, Shape, Sighting,
    },
};

use crate::{Fault, MachineId, Sim, note};

pub const TAG: ClusterTag = ClusterTag(0x0123_abcd);
/// Another cluster's machine, which every listing shows.
const FOREIGN: ClusterTag = ClusterTag(0x0bad_0bad);
const CALL_TIMEOUT: Span = Span::seconds(20);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trouble {
    /// Calls time out, and may take effect long after.
    Slow,
    /// Calls take effect, and report a failure.
    LostReplies,
    Down,
    Throttling,
    EmptyListings,
    /// Spot launches are refused. Some leave a machine behind all the same.
    NoSpot,
    NoQuota,
    /// New machines never start their agent.
    Duds,
}

#[derive(Default)]
pub struct Cloud {
    pub instances: BTreeMap<String, Instance>,
    pub troubles: BTreeMap<Trouble, Uptime>,
    pub boot: Span,
    /// How long a listing may take to show a launch or a delete.
    pub lag: Span,
    /// The mean life of a spot machine, and the notice that it gets.
    pub preemption: Option<(Span, Span)>,
    pub launches: usize,
    pub paid: Span,
    pub booting: Span,
}

pub struct Instance {
    pub pool: String,
    pub shape: Arc<Shape>,
    pub machine: Option<MachineId>,
    born: Uptime,
    pub died: Option<Uptime>,
    lag: Span,
}

/// Spot first, then on demand.
pub fn elastic_pool(name: &str, cpus: u64, change: impl FnOnce(&mut Scaling)) -> PoolSpec {
    let shape = |name: &str, spot, price| {
        let (cpus, memory) = (Some(Cpus::whole(cpus)), Some(Size::gib(4)));
        Arc::new(Shape { name: name.to_owned(), cpus, memory, spot, price: Some(Money(price)), ..Shape::default() })
    };
    let mut scaling = Scaling {
        provider: ProviderSpec { kind: ProviderKind::Local, poll: Span::seconds(10), timeout: CALL_TIMEOUT }.into(),
        shapes: vec![shape("spot", true, 1_000_000), shape("on-demand", false, 3_000_000)],
        min: 0,
        max: 10,
        idle_timeout: Span::minutes(5),
        join_timeout: Span::minutes(10),
        agent: None,
    };
    change(&mut scaling);
    PoolSpec { name: name.to_owned(), scaling: Some(scaling), ..PoolSpec::default() }
}

impl Cloud {
    pub fn living(&self) -> impl Iterator<Item = (&String, &Instance)> {
        self.instances.iter().filter(|(_, instance)| instance.died.is_none())
    }
}

impl Sim {
    pub fn cloud(&mut self) -> &mut Cloud {
        &mut self.cloud
    }

    /// The machines that are being paid for, and have booted.
    pub fn cloud_machines(&self) -> Vec<MachineId> {
        self.cloud.living().filter_map(|(_, instance)| instance.machine).collect()
    }

    /// How many machines have ever existed.
    pub fn launched(&self) -> usize {
        self.cloud.instances.len()
    }

    pub fn paid_for(&self) -> usize {
        self.cloud.living().count()
    }

    pub(crate) fn call_cloud(&mut self, id: CallId, call: Call) {
        self.check_call(&call);
        let life = self.server.life;
        let (is_slow, latency) = (self.has_trouble(Trouble::Slow), self.up_to(Span::millis(300)));
        let answer = move |sim: &mut Self, result| {
            if sim.server.life == life {
                sim.tell_server(Input::Called(id, result));
            }
        };
        if is_slow {
            self.after(CALL_TIMEOUT, move |sim| answer(sim, Err(CallError::Unknown("timed out".to_owned()))));
        }
        let delay = if is_slow { self.up_to(CALL_TIMEOUT * 2) } else { latency };
        self.after(delay, move |sim| {
            let result = sim.serve(&call);
            let is_lost = sim.has_trouble(Trouble::LostReplies);
            let result = if is_lost { Err(CallError::Unknown("connection reset".to_owned())) } else { result };
            if !is_slow {
                sim.after(latency, move |sim| answer(sim, result));
            }
        });
    }

    fn serve(&mut self, call: &Call) -> Result<Vec<Sighting>, CallError> {
        if self.has_trouble(Trouble::Down) {
            return Err(CallError::Unknown("internal error".to_owned()));
        }
        if self.has_trouble(Trouble::Throttling) && !self.one_in(3) {
            return Err(CallError::Refused(RefusalKind::Throttled, "slow down".to_owned()));
        }
        match &call.verb {
            Verb::Launch(machine) => self.launch(machine).map(|()| Vec::new()),
            Verb::List(_) => Ok(self.list(&call.pool)),
            Verb::Terminate(machine) => {
                note!(self, "cloud deletes {}", machine.name);
                self.take_away(&machine.name);
                Ok(Vec::new())
            }
        }
    }

    fn launch(&mut self, machine: &Machine) -> Result<(), CallError> {
        if self.cloud.instances.contains_key(&machine.name) {
            return Ok(());
        }
        self.cloud.launches += 1;
        let refusal = match () {
            () if self.has_trouble(Trouble::NoQuota) => Some(RefusalKind::Quota),
            () => (machine.shape.spot && self.has_trouble(Trouble::NoSpot)).then_some(RefusalKind::Capacity),
        };
        note!(self, "cloud is asked for {}, {}; refusal: {refusal:?}", machine.name, machine.shape.name);
        if refusal.is_none() || self.one_in(5) {
            let (pool, shape, lag) = (machine.pool.clone(), Arc::clone(&machine.shape), self.up_to(self.cloud.lag));
            self.cloud
                .instances
                .insert(machine.name.clone(), Instance { pool, shape, machine: None, born: self.now, died: None, lag });
            if !self.has_trouble(Trouble::Duds) {
                let (name, boot) = (machine.name.clone(), self.cloud.boot / 2 + self.up_to(self.cloud.boot));
                self.after(boot, move |sim| sim.boot_instance(name));
            }
        }
        refusal.map_or(Ok(()), |kind| Err(CallError::Refused(kind, "none left".to_owned())))
    }

    fn boot_instance(&mut self, name: String) {
        let Some(instance) = self.cloud.instances.get(&name).filter(|instance| instance.died.is_none()) else { return };
        self.cloud.booting = self.cloud.booting + (self.now - instance.born);
        let (shape, pool) = (Arc::clone(&instance.shape), instance.pool.clone());
        let capacity = Resources {
            cpus: shape.cpus.unwrap_or(Cpus::whole(4)),
            memory: shape.memory.unwrap_or(Size::gib(4)),
            gpus: Gpus::whole(shape.gpus.unwrap_or(0).into()),
        };
        let machine = self.add_named_machine(name.clone(), &pool, capacity, Invitation::Machine);
        self.cloud.instances.entry(name).and_modify(|instance| instance.machine = Some(machine));
        if let Some((mean_life, notice)) = self.cloud.preemption.filter(|_| shape.spot) {
            let life = Span((-(1.0 - self.rng.f64()).ln() * mean_life.0 as f64) as u64);
            self.after(life, move |sim| sim.inject(Fault::Preempt(machine, notice)));
        }
    }

    fn list(&self, pool: &str) -> Vec<Sighting> {
        if self.has_trouble(Trouble::EmptyListings) {
            return Vec::new();
        }
        let sighting = |name: &String, state| Sighting { name: name.clone(), state, detail: None };
        let seen = |(name, instance): (&String, &Instance)| match instance
            .died
            .filter(|died| self.now - *died >= instance.lag)
        {
            _ if instance.pool != pool || self.now - instance.born < instance.lag => None,
            // Some providers show what is gone for a while, and others just leave it out.
            Some(died) => (instance.born.0 % 2 == 0 && self.now - died < Span::minutes(2))
                .then(|| sighting(name, MachineState::Gone)),
            None => Some(sighting(name, MachineState::Running)),
        };
        let foreign = sighting(&FOREIGN.machine_name(pool, 1), MachineState::Running);
        self.cloud.instances.iter().filter_map(seen).chain([foreign]).collect()
    }

    pub(crate) fn preempt(&mut self, machine: MachineId, notice: Span) {
        if notice > Span::ZERO {
            self.machines[machine].was_noticed = true;
            self.tell_agent(machine, AgentInput::Notice("the cloud".to_owned()));
        }
        self.after(notice, move |sim| {
            sim.take_away(&sim.machines[machine].name.clone());
            sim.switch_off(machine);
        });
    }

    fn take_away(&mut self, name: &str) {
        let Some(instance) = self.cloud.instances.get_mut(name).filter(|instance| instance.died.is_none()) else {
            return;
        };
        instance.died = Some(self.now);
        self.cloud.paid = self.cloud.paid + (self.now - instance.born);
        instance.machine.into_iter().for_each(|machine| self.switch_off(machine));
    }

    fn has_trouble(&self, trouble: Trouble) -> bool {
        self.cloud.troubles.get(&trouble).is_some_and(|until| self.now < *until)
    }

    /// No machine is deleted while a task that the server can see runs on it, unless a user asked.
    fn check_call(&self, call: &Call) {
        let (Verb::Launch(machine) | Verb::Terminate(machine)) = &call.verb else { return };
        let name = &machine.name;
        assert!(TAG.number_in(&call.pool, name).is_some(), "{name} is not ours to touch");
        assert!(self.disk.machines.contains_key(name), "{name} reaches the provider before it is stored");
        if let (Verb::Terminate(_), Some(id)) = (&call.verb, self.cloud.instances.get(name).and_then(|it| it.machine)) {
            let here = &self.machines[id];
            let mut running = here.running().map(|keeper| &keeper.order.id);
            let is_seen = |id| self.disk.assignments.contains_key(id) || (self.truth.harmless && !here.was_noticed);
            assert!(
                self.users.removed.contains(name) || !running.any(is_seen),
                "{name} is deleted under a running task"
            );
        }
    }

    /// The cloud must hold exactly the machines that the server knows, and those no more than it needs.
    pub(crate) fn cloud_unrest(&self) -> Option<String> {
        let (living, known): (Vec<_>, Vec<_>) =
            (self.cloud.living().map(|(name, _)| name).collect(), self.disk.machines.keys().collect());
        let wanted: u32 = self.disk.pools.values().filter_map(|pool| Some(pool.scaling.as_ref()?.min)).sum();
        (living != known || living.len() != wanted as usize).then(|| {
            format!("the cloud holds {living:?}, and the server needs {wanted} of {known:?}: {:?}", self.core().pools())
        })
    }
}
