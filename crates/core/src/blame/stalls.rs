//! A job that no node can be trusted with: it is paused, then held, or with little left to save it just runs.

use muster_model::{
    JobId, Resources, Span,
    records::{CancelCause, Fitness, HoldCause},
};

use super::{
    Backoff, Blame, LITTLE_TO_SAVE, LONG_STREAK, Pause, RELAPSES, Stage,
    probes::{LONGEST_DELAY, SHORTEST_DELAY},
};
use crate::{Core, Mark, jobs::Job, nodes::Node};

const PROBES_A_ROUND: u32 = 3;
const PROBES_TO_HOLD: u32 = 12;
const PROBES_AFTER_REPAIR: Span = Span::seconds(2);
pub const HOLD_AFTER_REPAIRS: Span = Span::minutes(30);
/// A pause is a relapse if some attempts, but fewer than this, have been good since the one before.
const GOOD_TO_RECOVER: u64 = 8;

impl Blame {
    /// Returns how many relapses in a row there have been, with this pause.
    fn count_pause(&mut self, is_by_chance: bool) -> u32 {
        let good_since = self.good_at_last_pause.replace(self.good).map(|before| self.good - before);
        let is_relapse = is_by_chance && good_since.is_some_and(|good| (1..GOOD_TO_RECOVER).contains(&good));
        self.relapses = if is_relapse || self.mostly_fails() { self.relapses + 1 } else { 0 };
        self.relapses
    }
}

impl Job {
    /// Whether the node gets none of its tasks, for what either has shown.
    pub fn shuns(&self, node: &Node) -> bool {
        self.blame.brakes.contains_key(&node.record.id) || node.is_out_of_order()
    }

    pub(super) fn awaits_image_verdict(&self) -> bool {
        self.blame.no_image.is_some() && !self.progress.was_good
    }
}

impl Core {
    /// It waits for the attempts that are out, since another node may have the image on its disk.
    pub(super) fn fail_for_missing_image(&mut self, id: JobId) {
        let job = self.jobs.active.get(&id).filter(|job| job.awaits_image_verdict() && job.out() == 0);
        if let Some(cause) = job.and_then(|job| job.blame.no_image.clone()) {
            self.marks.hit(Mark::FailedForImage);
            self.cancel_for(id, CancelCause::NoImage(cause));
        }
    }

    pub(super) fn review_stall(&mut self, id: JobId) {
        let Some(job) = self.jobs.active.get(&id).filter(|job| job.progress.canceled.is_none()) else { return };
        let lacks_a_witness = self.lacks_a_witness(job);
        if job.is_held_by_blame() {
            return self.keep_paused(id);
        }
        let lacks_a_node = self.lacks_a_node(job);
        let has_little_to_save = job.has_little_to_save();
        if (lacks_a_witness || lacks_a_node) && has_little_to_save && self.is_trying_a_repair(id) {
            return self.keep_paused(id);
        }
        let Some(job) = self.jobs.active.get(&id) else { return };
        if lacks_a_witness && has_little_to_save {
            let cases = self.blame_of(id).map(|blame| std::mem::take(&mut blame.cases)).unwrap_or_default();
            return cases.into_iter().for_each(|case| self.convict_case(id, case));
        }
        if !lacks_a_witness && !lacks_a_node {
            // A probe that is out makes the job look busy, but it is no less paused.
            if !self.is_probing(job) || job.fresh() > 0 {
                self.end_pause(id, "there is a node to try");
            }
        } else if !(has_little_to_save && self.enter_last_stretch(id)) {
            self.keep_paused(id);
        }
    }

    /// A job that has never worked, on more than one node, does not wait for those that other jobs keep busy.
    fn lacks_a_node(&self, job: &Job) -> bool {
        let is_doubtful = !job.progress.was_good && job.blame.brakes.len() > 1;
        let is_taken = |node: &Node| {
            let load = node.load.total() + job.header.spec.needs.resources;
            is_doubtful && node.load.of(job.rank()) == Resources::default() && !load.fits_in(node.record.offer.capacity)
        };
        job.fresh() > 0
            && (job.blame.is_paused() || self.candidates(job).next().is_some())
            && self.candidates(job).all(|node| job.shuns(node) || is_taken(node))
    }

    /// Nothing is left to run that could show a node to work.
    fn lacks_a_witness(&self, job: &Job) -> bool {
        let blame = &job.blame;
        job.is_at_its_end()
            && !blame.cases.is_empty()
            && blame.undecided.is_empty()
            && blame.cases.iter().all(|case| case.stage == Stage::NeedsWitness)
            && job.progress.counts.running as usize <= blame.credited.len()
            && self.candidates(job).next().is_some()
            && self.witnesses(job.header.id).is_empty()
    }

    /// Before a job's last tasks are let run into a fault, a pool that has a preparation gets one chance to mend it.
    fn is_trying_a_repair(&mut self, id: JobId) -> bool {
        let now = self.liveness.now();
        let Some(job) = self.jobs.active.get(&id).filter(|job| job.progress.was_good) else { return false };
        let can_repair =
            |node: &Node| self.pools.spec(&node.record.offer.pool).is_some_and(|it| it.setup.has_preparation());
        match job.blame.last_repair {
            Some(since) if now - since >= PROBES_AFTER_REPAIR => {
                return self.is_probing(job) && !job.blame.last_stretch;
            }
            Some(_) if self.candidates(job).all(Node::is_fit) => return true,
            Some(_) => {}
            None if self.candidates(job).any(can_repair) => self.repair_nodes_of(id),
            None => return false,
        }
        self.blame_of(id).into_iter().for_each(|blame| blame.last_repair = Some(now));
        true
    }

    /// Returns whether that has freed a node.
    fn enter_last_stretch(&mut self, id: JobId) -> bool {
        let Some(job) = self.jobs.active.get(&id) else { return false };
        let is_sound = |node: &&Node| !node.is_out_of_order();
        let is_unproved = |node: &&Node| job.blame.brakes.get(&node.record.id).is_some_and(|brake| !brake.accused);
        let freed: Vec<_> = self.candidates(job).filter(is_sound).filter(is_unproved).map(|it| it.record.id).collect();
        if freed.is_empty() {
            return false;
        }
        self.marks.hit(Mark::LastStretch);
        self.end_pause(id, "so few tasks are left that they just run");
        self.blame_of(id).into_iter().for_each(|blame| blame.last_stretch = true);
        freed.into_iter().for_each(|node| self.lift_brake(id, node));
        true
    }

    fn keep_paused(&mut self, id: JobId) {
        let (now, horizon) = (self.liveness.now(), self.horizon());
        let Some(job) = self.jobs.active.get(&id) else { return };
        let out = job.blame.brakes.values().filter(|brake| self.has_probe_out(brake)).count() as u32;
        let is_repairing = self.candidates(job).any(|node| node.record.health.fitness != Fitness::Fit);
        let Some(job) = self.jobs.active.get_mut(&id) else { return };
        job.progress.has_stalled = true;
        let is_held = job.is_held_by_blame();
        let pause = job.blame.pause.get_or_insert(Pause {
            horizon,
            began: now,
            repairs_ended: now,
            announced: is_held,
            next_round: Backoff::default(),
            rounds: 0,
            probes_left: 0,
            failed_probes: 0,
        });
        // The first preparations may take long. Later ones come at intervals for ever, and must not put off the hold.
        if is_repairing && now - pause.began < HOLD_AFTER_REPAIRS {
            pause.repairs_ended = now;
        }
        let is_news = !pause.announced
            && (pause.failed_probes >= PROBES_A_ROUND || (out == 0 && now - pause.began >= SHORTEST_DELAY));
        pause.announced |= is_news;
        let is_new_round = pause.next_round.is_due(now) && out < PROBES_A_ROUND;
        if is_new_round {
            pause.next_round.wait(now, SHORTEST_DELAY, LONGEST_DELAY);
            pause.rounds += u32::from(pause.probes_left == 0);
            pause.probes_left = if is_held { 1 } else { PROBES_A_ROUND - out };
        }
        let wants_repairs = pause.announced && (is_news || is_new_round) && job.progress.was_good;
        if is_news {
            // Direct evidence, and probes that were never answered, say nothing of the job.
            let is_by_chance =
                pause.failed_probes >= PROBES_A_ROUND && job.blame.brakes.values().all(|brake| !brake.accused);
            if job.blame.count_pause(is_by_chance) == RELAPSES {
                return self.stop_braking(id);
            }
            self.marks.hit(Mark::JobPaused);
            self.jobs.change(id);
            let message = format!("job {id} is paused: {}", self.job_reason(id).unwrap_or_default());
            self.job_event(id, "job_paused", message);
        }
        if wants_repairs {
            self.repair_nodes_of(id);
        }
        if !is_held {
            self.hold_if_hopeless(id);
        }
    }

    /// No outage lets a few tasks through again and again. The streaks so far were chance.
    fn stop_braking(&mut self, id: JobId) {
        self.marks.hit(Mark::MostlyFails);
        let Some(job) = self.jobs.change(id) else { return };
        (job.blame.pause, job.progress.has_stalled) = (None, false);
        let (cases, brakes) =
            (std::mem::take(&mut job.blame.cases), job.blame.brakes.keys().copied().collect::<Vec<_>>());
        cases.into_iter().for_each(|case| self.convict_case(id, case));
        brakes.into_iter().for_each(|node| self.lift_brake(id, node));
        let message =
            format!("most tasks of job {id} fail on any node, so only {LONG_STREAK} failures in a row now brake it");
        self.job_event(id, "job_mostly_fails", message);
    }

    fn repair_nodes_of(&mut self, id: JobId) {
        let Some(job) = self.jobs.active.get(&id) else { return };
        let reason = format!("job {id} fails on every node: {}", job.blame.last_error.as_deref().unwrap_or_default());
        let failing = |node: &&Node| job.blame.trials.get(&node.record.id).is_some_and(|it| it.last_failure.is_some());
        for node in self.candidates(job).filter(failing).map(|node| node.record.id).collect::<Vec<_>>() {
            self.repair(node, &reason);
        }
    }

    fn hold_if_hopeless(&mut self, id: JobId) {
        let Some(job) = self.jobs.active.get(&id) else { return };
        let Some(pause) = &job.blame.pause else { return };
        let error = job.blame.last_error.clone().unwrap_or_default();
        let cause = if !job.progress.was_good && pause.failed_probes.max(pause.rounds) >= PROBES_TO_HOLD {
            HoldCause::NeverGood(error)
        } else if self.liveness.now() - pause.repairs_ended < HOLD_AFTER_REPAIRS
            || (job.fresh() <= LITTLE_TO_SAVE && self.enter_last_stretch(id))
        {
            return;
        } else {
            HoldCause::Outage(error)
        };
        self.marks.hit(Mark::JobHeld);
        self.announce_hold(id, format!("job {id} is held for a person: {cause}"));
        self.jobs.change(id).into_iter().for_each(|job| job.progress.held = Some(cause.clone()));
    }

    pub(super) fn end_pause(&mut self, id: JobId, cause: &str) {
        let Some(job) = self.jobs.active.get_mut(&id) else { return };
        let was_known = job.blame.pause.take().is_some_and(|pause| pause.announced);
        let was_held = job.is_held_by_blame();
        if was_held {
            self.marks.hit(Mark::HoldLifted);
            job.progress.held = None;
        }
        if was_known || was_held {
            self.jobs.change(id);
            self.job_event(id, "job_resumed", format!("job {id} goes on: {cause}"));
        }
    }

    /// A person has looked at the job, so every node is tried again at once.
    pub(crate) fn try_afresh(&mut self, id: JobId) {
        let Some(blame) = self.blame_of(id) else { return };
        (blame.pause, blame.had_trial) = (None, false);
        blame.brakes.values_mut().for_each(|brake| (brake.next_probe, brake.owed_a_probe) = (Backoff::default(), true));
    }
}
