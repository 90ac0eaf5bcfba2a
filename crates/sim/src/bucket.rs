//! An object store with conditional writes, and the part of an agent's shell that fills it. A task has two outputs.

use std::collections::BTreeMap;

use muster_agent_core::{Input, Progress};
use muster_model::{
    AssignmentId, Outcome, Span, TaskId, Uptime,
    data::Parcel,
    exit::{End, Status},
};

use crate::{MachineId, Sim, note};

const FILES: usize = 2;

#[derive(Default)]
pub struct Bucket {
    pub down_until: Uptime,
    /// A write that begins before this time is on its way until then.
    pub writes_held_until: BTreeMap<MachineId, Uptime>,
    objects: BTreeMap<TaskId, [Option<Object>; FILES]>,
    writes: u64,
    carriers: BTreeMap<AssignmentId, Carrier>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Object {
    writer: AssignmentId,
    version: u64,
}

#[derive(Clone, Copy)]
struct Carrier {
    machine: MachineId,
    life: u64,
    task: TaskId,
    seen: [Option<Object>; FILES],
    written: usize,
}

impl Sim {
    /// How many outputs have been written, by any attempt.
    pub fn writes(&self) -> u64 {
        self.bucket.writes
    }

    pub(crate) fn parcel(&self, task: TaskId, end: &End) -> Option<Box<Parcel>> {
        let to = self.users.plan_of(task.job).spec.run.output_to.as_ref()?.parse().expect("a plan's location");
        (*end == End::Finished(Status::Code(0))).then(|| Box::new(Parcel { to, bytes: 1 }))
    }

    pub(crate) fn stage(&mut self, machine: MachineId, id: AssignmentId) {
        let here = &self.machines[machine];
        let (life, task) = (here.life, here.keepers[&id].task());
        self.bucket.carriers.insert(id, Carrier { machine, life, task, seen: [None; FILES], written: 0 });
        self.look(id, life);
    }

    pub(crate) fn unstage(&mut self, id: AssignmentId) {
        self.bucket.carriers.remove(&id);
    }

    fn carrier(&self, id: AssignmentId, life: u64) -> Option<Carrier> {
        self.bucket.carriers.get(&id).copied().filter(|it| it.life == life && self.machines[it.machine].life == life)
    }

    fn look(&mut self, id: AssignmentId, life: u64) {
        let delay = self.up_to(self.timers.heartbeat / 4) + Span::millis(1);
        self.after(delay, move |sim| {
            let Some(carrier) = sim.carrier(id, life) else { return };
            if sim.now < sim.bucket.down_until {
                sim.tell_agent(carrier.machine, Input::Parcel(id, Progress::Hindered("the store is down".to_owned())));
                return sim.after(sim.timers.heartbeat, move |sim| sim.look(id, life));
            }
            let seen = sim.bucket.objects.get(&carrier.task).copied().unwrap_or_default();
            sim.bucket.carriers.insert(id, Carrier { seen, ..carrier });
            sim.tell_agent(carrier.machine, Input::Parcel(id, Progress::Ready));
        });
    }

    /// A write that has begun lands whatever becomes of its agent.
    pub(crate) fn publish(&mut self, id: AssignmentId, life: u64, until: Uptime) {
        let Some(carrier) = self.carrier(id, life) else { return };
        if carrier.written == FILES {
            return self.tell_agent(carrier.machine, Input::Parcel(id, Progress::Ended(Ok(()))));
        }
        if until <= self.now || self.now < self.bucket.down_until {
            return self.look(id, life);
        }
        let held = self.bucket.writes_held_until.get(&carrier.machine).map_or(Span::ZERO, |until| *until - self.now);
        let delay = held + self.up_to(Span::millis(50));
        self.after(delay, move |sim| {
            let Carrier { task, seen, written: file, .. } = carrier;
            let object = &mut sim.bucket.objects.entry(task).or_default()[file];
            if *object != seen[file] {
                note!(sim, "the store refuses output {file} of #{id}, as another was written");
                return sim.look(id, life);
            }
            sim.bucket.writes += 1;
            *object = Some(Object { writer: id, version: sim.bucket.writes });
            note!(sim, "the store takes output {file} of #{id}");
            sim.check_outputs(task);
            if sim.carrier(id, life).is_some() {
                sim.bucket.carriers.insert(id, Carrier { written: file + 1, ..carrier });
                sim.publish(id, life, until);
            }
        });
    }

    /// From the moment that a success is stored, the task's outputs are that attempt's.
    pub(crate) fn check_outputs(&self, task: TaskId) {
        if self.users.plan_of(task.job).spec.run.output_to.is_none() {
            return;
        }
        if let Some(winner) = self.disk.attempts_of(task).find(|attempt| attempt.outcome == Outcome::Succeeded) {
            let writers = self.bucket.objects.get(&task).copied().unwrap_or_default().map(|it| Some(it?.writer));
            assert_eq!(writers, [Some(winner.assignment); FILES], "the outputs of {task} are not its winner's");
        }
    }
}
