//! Prepares the node, checks it, and repairs it by preparing it again. It never gives up, and never stops a task.

use std::{collections::VecDeque, sync::Arc};

use muster_model::{
    Revision, Setup, Span, Uptime,
    records::{Fitness, Health},
};

use crate::{
    Chore, ChoreId, Effect, Severity,
    chores::{self, Chores},
};

const SHORTEST_REST: Span = Span::seconds(1);
const LONGEST_REST: Span = Span::seconds(30);
/// A node that has been fit for this long is repaired without delay.
const FORGIVEN_AFTER: Span = Span::minutes(1);

pub struct Upkeep {
    setup: Option<(Arc<Setup>, Revision)>,
    prepared: Option<Revision>,
    phase: Phase,
    /// The failed check that the present preparation is to mend.
    ailment: Option<String>,
    /// Why the last preparation failed.
    failure: Option<String>,
    rest: Span,
    watches: Vec<Watch>,
    jitter: fastrand::Rng,
}

enum Phase {
    Resting {
        until: Uptime,
    },
    Preparing {
        running: ChoreId,
        doing: String,
        left: VecDeque<Chore>,
    },
    /// Every check runs once.
    Proving,
    Fit {
        since: Uptime,
    },
}

struct Watch {
    chore: Chore,
    every: Span,
    due: Uptime,
    running: Option<ChoreId>,
}

pub struct Context<'a> {
    pub now: Uptime,
    pub chores: &'a mut Chores,
    pub effects: &'a mut VecDeque<Effect>,
}

impl Context<'_> {
    pub fn order(&mut self, chore: Chore) -> ChoreId {
        self.chores.order(chore, self.effects)
    }

    fn log(&mut self, severity: Severity, line: String) {
        self.effects.push_back(Effect::Log(severity, line));
    }
}

impl Upkeep {
    pub fn new(prepared: Option<Revision>, seed: u64) -> Self {
        Self {
            setup: None,
            prepared,
            phase: Phase::Proving,
            ailment: None,
            failure: None,
            rest: Span::ZERO,
            watches: Vec::new(),
            jitter: fastrand::Rng::with_seed(!seed),
        }
    }

    pub fn setup(&self) -> Option<&Arc<Setup>> {
        self.setup.as_ref().map(|(setup, _)| setup)
    }

    pub fn is_fit(&self) -> bool {
        matches!(self.phase, Phase::Fit { .. })
    }

    /// Orders wait while checks that have given no cause for doubt run for the first time.
    pub fn is_unfit(&self) -> bool {
        !self.is_fit() && !self.is_confirming()
    }

    fn is_confirming(&self) -> bool {
        matches!(self.phase, Phase::Proving) && self.ailment.is_none()
    }

    /// `None` while the checks confirm what the server last heard, so that an agent's restart is no change of state.
    pub fn health(&self) -> Option<Health> {
        let (setup, revision) = self.setup.as_ref()?;
        let preparing = |doing: &str| Fitness::Preparing { doing: doing.to_owned(), failure: self.failure.clone() };
        let fitness = match (&self.phase, &self.ailment, &self.failure) {
            (Phase::Fit { .. }, ..) => Fitness::Fit,
            (_, Some(ailment), Some(failure)) => Fitness::Failing(format!("{ailment}; in its repair, {failure}")),
            (_, Some(ailment), None) => Fitness::Failing(ailment.clone()),
            (Phase::Preparing { doing, .. }, ..) => preparing(doing),
            (Phase::Resting { .. }, ..) => preparing("a pause before the next try"),
            (Phase::Proving, ..) => return None,
        };
        Some(Health { revision: Some(*revision), fitness, user: setup.user.clone() })
    }

    pub fn wake_at(&self) -> Option<Uptime> {
        match self.phase {
            Phase::Resting { until } => Some(until),
            Phase::Fit { .. } => self.watches.iter().filter(|it| it.running.is_none()).map(|it| it.due).min(),
            Phase::Preparing { .. } | Phase::Proving => None,
        }
    }

    pub fn follow(&mut self, setup: Arc<Setup>, context: &mut Context) {
        let revision = setup.revision();
        if self.setup.as_ref().is_some_and(|(_, known)| *known == revision) {
            return;
        }
        self.abandon_chores(context);
        let watch = |(chore, every)| Watch { chore, every, due: context.now, running: None };
        self.watches = chores::checks(&setup).into_iter().map(watch).collect();
        let is_prepared = self.prepared == Some(setup.preparation());
        self.setup = Some((setup, revision));
        (self.ailment, self.failure, self.rest) = (None, None, Span::ZERO);
        if is_prepared { self.prove(context) } else { self.prepare(context) }
    }

    /// The server's request. A node that is not fit is at it already.
    pub fn repair(&mut self, reason: &str, context: &mut Context) {
        if !self.is_fit() {
            return;
        }
        if self.setup().is_some_and(|setup| setup.has_preparation()) {
            context.log(Severity::Warning, format!("preparing this node again: {reason}"));
            self.abandon_chores(context);
            self.prepare(context);
        } else {
            self.watches.iter_mut().for_each(|watch| watch.due = context.now);
        }
    }

    pub fn check_failed(&mut self, cause: &str, context: &mut Context) {
        match self.phase {
            Phase::Fit { since } if context.now - since >= FORGIVEN_AFTER => self.rest = Span::ZERO,
            Phase::Fit { .. } | Phase::Proving => {}
            Phase::Preparing { .. } | Phase::Resting { .. } => return,
        }
        if self.ailment.replace(cause.to_owned()).as_deref() != Some(cause) {
            context.log(Severity::Warning, format!("this node takes no work until its checks pass: {cause}"));
        }
        self.abandon_chores(context);
        self.rest_from(context.now);
    }

    /// Returns the cause if the chore was one of the checks, and failed.
    pub fn chore_done(&mut self, id: ChoreId, result: &Result<(), String>, context: &mut Context) -> Option<String> {
        if let Phase::Preparing { running, left, .. } = &mut self.phase
            && *running == id
        {
            let left = std::mem::take(left);
            match result {
                Ok(()) => self.go_on(left, context),
                Err(cause) => self.preparation_failed(cause, context),
            }
            return None;
        }
        let watch = self.watches.iter_mut().find(|watch| watch.running == Some(id))?;
        (watch.running, watch.due) = (None, context.now + watch.every);
        if result.is_ok() && !self.is_fit() && self.watches.iter().all(|watch| watch.running.is_none()) {
            if self.ailment.take().is_some() {
                context.log(Severity::Info, "every check passes again".to_owned());
            }
            self.phase = Phase::Fit { since: context.now };
        }
        result.clone().err()
    }

    pub fn tend(&mut self, context: &mut Context) {
        match self.phase {
            Phase::Resting { until } if until <= context.now => self.prepare(context),
            Phase::Fit { .. } => {
                let now = context.now;
                for watch in self.watches.iter_mut().filter(|watch| watch.running.is_none() && watch.due <= now) {
                    watch.running = Some(context.order(watch.chore.clone()));
                }
            }
            _ => {}
        }
    }

    /// Always from the first step: what an earlier one left may be why a later one failed.
    fn prepare(&mut self, context: &mut Context) {
        let Some(setup) = self.setup() else { return };
        let plan = chores::preparation(setup);
        if !plan.is_empty() && self.prepared.take().is_some() {
            context.effects.push_back(Effect::Remember(None));
        }
        self.go_on(plan.into(), context);
    }

    fn go_on(&mut self, mut left: VecDeque<Chore>, context: &mut Context) {
        if let Some(chore) = left.pop_front() {
            self.phase = Phase::Preparing { doing: chore.title(), running: context.order(chore), left };
            return;
        }
        let prepared = self.setup().map(|setup| setup.preparation());
        if std::mem::replace(&mut self.prepared, prepared) != prepared {
            context.effects.push_back(Effect::Remember(prepared));
        }
        self.failure = None;
        self.prove(context);
    }

    fn prove(&mut self, context: &mut Context) {
        self.phase = Phase::Proving;
        self.watches.iter_mut().for_each(|watch| watch.running = Some(context.order(watch.chore.clone())));
    }

    fn preparation_failed(&mut self, cause: &str, context: &mut Context) {
        self.rest = self.rest.max(SHORTEST_REST);
        let pause = self.rest_from(context.now);
        context.log(Severity::Warning, format!("the preparation failed, and runs again in {pause}: {cause}"));
        self.failure = Some(cause.to_owned());
    }

    /// The jitter keeps a whole pool from returning to a registry or a file server at the same moment.
    fn rest_from(&mut self, now: Uptime) -> Span {
        let pause = Span(self.jitter.u64(self.rest.0 * 3 / 4..=self.rest.0));
        self.phase = Phase::Resting { until: now + pause };
        self.rest = (self.rest * 2).clamp(SHORTEST_REST, LONGEST_REST);
        pause
    }

    fn abandon_chores(&mut self, context: &mut Context) {
        let step = if let Phase::Preparing { running, .. } = self.phase { Some(running) } else { None };
        let checks = self.watches.iter_mut().filter_map(|watch| watch.running.take());
        context.effects.extend(checks.chain(step).map(Effect::Abandon));
    }
}
