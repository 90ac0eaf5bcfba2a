//! What the members of a gang do to each other, and the invariants of gangs.

use muster_model::{
    EndsWith, JobId, Outcome, Span, TaskState,
    exit::{End, Status},
    records::TaskRecord,
};
use muster_protocol::link::Order;

use crate::{MachineId, Sim, truth::Fate};

/// How a member ends whose peer has gone.
pub const DESERTED: End = End::Finished(Status::Code(42));

impl Sim {
    /// The other members of its start notice, and fail, long before the server does. Some hang instead.
    pub(crate) fn desert(&mut self, order: &Order) {
        if order.seat.is_none() {
            return;
        }
        let is_peer = |other: &Order| other.task.job == order.task.job && other.attempt == order.attempt;
        let peers = self.machines.iter().enumerate().flat_map(|(machine, here)| {
            here.running().filter(|keeper| is_peer(&keeper.order)).map(move |keeper| (machine, keeper.order.id))
        });
        for (machine, id) in peers.collect::<Vec<_>>() {
            let delay = Span::millis(1) + self.up_to(Span::millis(200));
            if !self.users.plan_of(order.task.job).hangs {
                self.keeper_step(machine, id, delay, |sim, machine, id| sim.exit(machine, id, DESERTED));
            }
        }
    }

    /// The machines on which the gang's latest start has begun, by rank.
    pub fn members(&self, job: JobId) -> Vec<MachineId> {
        let last = self.users.tasks_of(job).filter_map(|task| self.truth.runs_of(task).last());
        last.map(|run| run.machine).collect()
    }

    pub(crate) fn check_member_start(&self, machine: MachineId, order: &Order) {
        let Some(seat) = &order.seat else { return };
        assert_eq!(seat.addresses.len(), self.users.tasks_of(order.task.job).count(), "#{} misses a peer", order.id);
        let runs = self.users.tasks_of(order.task.job).flat_map(|task| self.truth.runs_of(task));
        for run in runs {
            assert!(run.number != order.attempt || run.machine != machine, "m{machine} runs two members of one gang");
            let overlaps = run.number < order.attempt && run.fate == Fate::Running;
            assert!(!overlaps || !self.truth.harmless, "{} starts beside its gang's last start", order.task);
        }
    }

    /// Whether another member of its start has gone, or has never come.
    pub(crate) fn has_lost_a_peer(&self, order: &Order) -> bool {
        let is_led = self.users.plan_of(order.task.job).spec.gang == Some(EndsWith::Leader);
        self.users.tasks_of(order.task.job).filter(|task| *task != order.task).any(|task| {
            match self
                .truth
                .runs_of(task)
                .iter()
                .find(|run| run.number == order.attempt)
                .map(|it| (it.fate, it.machine))
            {
                Some((Fate::Running, machine)) => self.is_disowned(machine),
                Some((Fate::Succeeded, _)) => is_led && task.index.0 == 0,
                _ => true,
            }
        })
    }

    /// A gang ends as one, and is charged only for a start in which a member really failed by itself.
    pub(crate) fn check_member(&self, task: &TaskRecord) {
        let (id, plan) = (task.id, self.users.plan_of(task.id.job));
        let state = task.end.map(|end| end.state);
        let stored = self.disk.attempts.range((id, 0)..=(id, u32::MAX));
        for ((_, number), attempt) in stored.filter(|(_, attempt)| attempt.charged) {
            let runs = self
                .users
                .tasks_of(id.job)
                .flat_map(|task| self.truth.runs_of(task))
                .filter(|run| run.number == *number);
            let is_own = |fate| matches!(fate, Fate::Failed | Fate::Spoiled);
            let lacks_its_volume = !plan.spec.run.volumes.is_empty();
            assert!(
                runs.map(|run| run.fate).any(is_own) || lacks_its_volume,
                "{id} is charged, though no member failed by itself: {:?}",
                attempt.reason
            );
        }
        let successes = self.disk.attempts_of(id).filter(|attempt| attempt.outcome == Outcome::Succeeded).count();
        let may_be_stopped = plan.spec.gang == Some(EndsWith::Leader) && id.index.0 > 0;
        match state {
            Some(TaskState::Succeeded) => {
                assert!(successes == 1 || (successes == 0 && may_be_stopped), "{id} has {successes} successes")
            }
            Some(_) => assert_eq!(successes, 0, "{id} is {state:?}"),
            None => assert!(successes <= 1, "{id} has {successes} successes"),
        }
        let mut others = self.disk.tasks_of(id.job).map(|task| task.end.map(|end| end.state));
        assert!(others.all(|other| other == state), "{id} has ended apart from its gang");
    }
}
