//! Which provider calls are due, how many may be under way, and where their answers go.

use std::sync::Arc;

use muster_model::{
    RefusalKind, Span, Uptime,
    scaling::{CallError, Machine, MachinePhase, Sighting},
};

use super::Tracked;
use crate::{Call, CallId, Core, Effect, Mark, Verb};

/// For each pool.
pub const MOST_LAUNCHES: usize = 64;
const MOST_TERMINATES: usize = 32;
const SOONEST_REPEAT: Span = Span::seconds(1);
const LATEST_REPEAT: Span = Span::minutes(1);
/// A delete is confirmed by a listing of its own, so that a pool at its `max` need not wait for the next poll.
const CONFIRM_AFTER: Span = Span::millis(300);

pub struct Pending {
    pool: String,
    what: What,
}

enum What {
    Launch(String),
    List { asked: Uptime },
    Terminate(String),
}

impl Core {
    pub(super) fn make_calls(&mut self) {
        let now = self.liveness.now();
        for pool in self.elastic_pools() {
            let elastic = self.elastic(&pool);
            if !elastic.throttle.is_due(now) {
                continue;
            }
            if !elastic.is_listing && elastic.next_listing <= now {
                (elastic.is_listing, elastic.next_listing) = (true, Uptime(u64::MAX));
                let known =
                    self.machines_of(&pool).filter(|it| it.sent.is_some()).map(|it| it.record.clone()).collect();
                self.call(&pool, What::List { asked: now }, Verb::List(known));
            }
            for name in self.due_for(&pool, MOST_LAUNCHES, |it| it.record.phase == MachinePhase::Launching) {
                self.call_about(&name, What::Launch(name.clone()), Verb::Launch);
            }
            for name in self.due_for(&pool, MOST_TERMINATES, Tracked::is_condemned) {
                self.call_about(&name, What::Terminate(name.clone()), Verb::Terminate);
            }
        }
    }

    /// No machine has two calls at once, so a delete cannot overtake its launch.
    fn due_for(&self, pool: &str, most: usize, is_meant: impl Fn(&Tracked) -> bool) -> Vec<String> {
        let (calling, mut idle): (Vec<_>, Vec<_>) =
            self.machines_of(pool).filter(|it| is_meant(it)).partition(|it| it.is_calling);
        idle.retain(|machine| machine.retry.is_due(self.liveness.now()));
        // Those that keep failing go last.
        idle.sort_by_key(|machine| (machine.answered, machine.record.number));
        idle.into_iter().take(most.saturating_sub(calling.len())).map(|machine| machine.record.name.clone()).collect()
    }

    fn call_about(&mut self, name: &str, what: What, verb: fn(Machine) -> Verb) {
        let Some(machine) = self.fleet.machines.get_mut(name) else { return };
        machine.is_calling = true;
        machine.sent.get_or_insert(self.liveness.now());
        let record = machine.record.clone();
        self.call(&record.pool.clone(), what, verb(record));
    }

    fn call(&mut self, pool: &str, what: What, verb: Verb) {
        let Some(provider) = self.scaling_of(pool).map(|scaling| Arc::clone(&scaling.provider)) else { return };
        self.fleet.last_call += 1;
        let id = CallId(self.fleet.last_call);
        self.fleet.calls.insert(id, Pending { pool: pool.to_owned(), what });
        self.gate.after_commit(Effect::Call(id, Call { pool: pool.to_owned(), provider, verb }));
    }

    pub(crate) fn on_called(&mut self, id: CallId, result: Result<Vec<Sighting>, CallError>) {
        let Some(Pending { pool, what }) = self.fleet.calls.remove(&id) else { return };
        let now = self.liveness.now();
        self.fleet.due = true;
        let throttle = &mut self.elastic(&pool).throttle;
        if matches!(result, Err(CallError::Refused(RefusalKind::Throttled, _))) && throttle.is_due(now) {
            throttle.wait(now, SOONEST_REPEAT, Span::seconds(30));
            self.marks.hit(Mark::Throttled);
        }
        if let What::Launch(name) | What::Terminate(name) = &what
            && let Some(machine) = self.fleet.machines.get_mut(name)
        {
            machine.is_calling = false;
            // A listing must not confirm a delete that has not yet been tried.
            if matches!(what, What::Terminate(_)) || !machine.is_condemned() {
                machine.answered = Some(CallId(self.fleet.last_call));
            }
        }
        if let (What::Launch(_), Err(CallError::Unknown(_))) = (&what, &result) {
            self.expect_leaks(&pool);
        }
        match what {
            What::Launch(name) => self.on_launched(&name, result.map(drop)),
            What::List { asked } => self.on_listed(&pool, id, asked, result),
            What::Terminate(name) => self.on_terminated(&pool, &name, result.err()),
        }
    }

    /// Even a delete that was accepted is repeated, until a listing shows the machine gone.
    fn on_terminated(&mut self, pool: &str, name: &str, error: Option<CallError>) {
        let now = self.liveness.now();
        let poll = self.scaling_of(pool).map_or(SOONEST_REPEAT, |scaling| scaling.provider.poll);
        let Some(machine) = self.fleet.machines.get_mut(name) else { return };
        let soonest = if error.is_some() { SOONEST_REPEAT } else { (poll * 2).clamp(SOONEST_REPEAT, LATEST_REPEAT) };
        machine.retry.wait(now, soonest, LATEST_REPEAT);
        machine.needs_person = error.as_ref().is_some_and(CallError::needs_person);
        machine.trouble = error.map(|error| format!("its delete is being repeated: {error}"));
        if machine.trouble.is_some() {
            self.marks.hit(Mark::DeleteRepeated);
        } else {
            let next = &mut self.elastic(pool).next_listing;
            *next = (now + CONFIRM_AFTER).min(*next);
        }
    }
}
