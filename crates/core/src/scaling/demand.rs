//! What the queue can use: its tasks go onto the nodes there are, then onto the machines on their way, then onto new ones.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use muster_model::{
    Cpus, Gpus, JobId, Needs, PoolSpec, Resources, Size, Span,
    records::{Contact, Intent, Offer},
    scaling::{MachinePhase, Scaling, Shape},
};
use muster_scheduler::{Bin, slots_worth_having};

use super::Tracked;
use crate::{Core, jobs::Job, nodes::Node};

/// Stands in for a size that is not yet known, so that one machine goes ahead to find out.
const BOUNDLESS: Resources = Resources { cpus: Cpus(1 << 50), memory: Size(1 << 62), gpus: Gpus(1 << 50) };

#[derive(Default)]
pub struct Plan {
    pub launches: Vec<(String, Arc<Shape>)>,
    /// The idle or starting machines that the queue has a use for.
    pub needed: BTreeSet<String>,
    /// For each pool, the machines that it would launch if it could.
    pub unmet: BTreeMap<String, u32>,
    /// The paused jobs that get their one fresh machine, or would if a pool had room.
    pub trials: Vec<JobId>,
    pub crowded_out: Vec<JobId>,
}

pub struct Place<'a> {
    pub bin: Bin<'a>,
    pub name: Option<&'a str>,
    node: Option<&'a Node>,
}

/// A pool with what it may still launch.
pub struct Source<'a> {
    spec: &'a PoolSpec,
    room: u32,
    shapes: Vec<Tap<'a>>,
}

struct Tap<'a> {
    shape: &'a Arc<Shape>,
    /// How many it can take on.
    room: u32,
    /// How many of those it may launch now. The others wait for it, rather than go to a dearer shape.
    at_once: u32,
}

impl Core {
    pub(super) fn plan(&self) -> Plan {
        let mut plan = Plan::default();
        let mut places = self.places();
        let mut sources: Vec<_> = self.pools.elastic().map(|(spec, scaling)| self.source(spec, scaling)).collect();
        sources.sort_by_key(|source| source.shapes.first().map(|tap| (!tap.shape.spot, tap.shape.price)));
        for source in &mut sources {
            self.keep_minimum(source, &mut places, &mut plan);
        }
        let wants_seats = |job: &Job| job.awaits_seats() || (job.is_collapsing() && job.may_go_on());
        let mut jobs: Vec<_> = self
            .jobs
            .active
            .values()
            .filter(|job| job.ready() > 0 || job.progress.has_stalled || wants_seats(job))
            .collect();
        jobs.sort_by_key(|job| job.rank());
        let noticed = self.tasks_under_notice();
        let leaving = noticed.keys().filter_map(|id| self.jobs.active.get(id)).filter(|job| !job.is_gang());
        jobs.extend(leaving.filter(|job| job.ready() == 0 && !job.progress.has_stalled && job.progress.held.is_none()));
        for job in jobs {
            if job.is_gang() {
                self.plan_gang(job, &mut places, &mut sources, &mut plan);
            } else if job.progress.has_stalled {
                self.plan_trial(job, &mut places, &mut sources, &mut plan);
            } else {
                let waiting = u64::from(job.ready()) + noticed.get(&job.header.id).copied().unwrap_or(0);
                self.plan_for(job, waiting, &mut places, &mut sources, &mut plan);
            }
        }
        plan
    }

    fn plan_for<'a>(
        &'a self,
        job: &Job,
        waiting: u64,
        places: &mut Vec<Place<'a>>,
        sources: &mut [Source<'a>],
        plan: &mut Plan,
    ) {
        let needs = &job.header.spec.needs;
        let mut left = waiting;
        // A machine that is out of order is being repaired or replaced, so it counts as on its way.
        let is_open = |place: &&mut Place| place.node.is_none_or(|node| node.is_out_of_order() || !job.shuns(node));
        for place in places.iter_mut().filter(is_open) {
            if left == 0 {
                break;
            }
            let taken = place.bin.take(needs, left);
            left -= taken;
            plan.needed.extend(place.name.filter(|_| taken > 0).map(str::to_owned));
        }
        places.retain(|place| !place.bin.is_full());
        let Some(first) = sources.iter().find(|source| left > 0 && self.tasks_a_machine(source, needs) > 0) else {
            return;
        };
        let (pool, tasks_a_machine) = (first.spec.name.clone(), self.tasks_a_machine(first, needs));
        if let Some(pace) = self.expected_pace(job) {
            let boot = self.fleet.pools.get(&pool).map_or(Span::ZERO, |elastic| elastic.boot);
            // Short tasks end before they are reported as running, and some of those that are out only queue.
            let slots = job.progress.counts.running.max(job.out().min(job.told.len() as u32));
            left = slots_worth_having(left, u64::from(slots) + waiting - left, pace, boot);
        }
        for source in sources.iter_mut() {
            left = self.draw(source, needs, left, u64::MAX, places, plan);
        }
        let unmet = plan.unmet.entry(pool).or_default();
        *unmet = unmet.saturating_add(left.div_ceil(tasks_a_machine).try_into().unwrap_or(u32::MAX));
    }

    /// Tasks that take longer than those before them must not wait for ever. Until the first has ended, each moment
    /// that it runs counts tenfold, so that long tasks get their machines after a tenth of a boot.
    fn expected_pace(&self, job: &Job) -> Option<Span> {
        let now = self.liveness.now();
        match job.pace_us {
            Some(pace_us) => Some(Span::millis(pace_us / 1000).max(now - job.last_success)),
            None => job.queued_since.filter(|_| job.out() > 0).map(|since| (now - since) * 10),
        }
    }

    /// A job that no node can be trusted with gets one fresh machine, and keeps one node for its probes.
    fn plan_trial<'a>(&'a self, job: &Job, places: &mut Vec<Place<'a>>, sources: &mut [Source<'a>], plan: &mut Plan) {
        let needs = &job.header.spec.needs;
        let is_fresh = |place: &&mut Place| place.node.is_none_or(|node| !job.shuns(node));
        if let Some(place) = places.iter_mut().filter(is_fresh).find(|place| place.bin.room_for(needs) > 0) {
            place.bin.take(needs, 1);
            return plan.needed.extend(place.name.filter(|_| job.progress.held.is_none()).map(str::to_owned));
        }
        let newest = self.candidates(job).max_by_key(|node| node.record.id).filter(|_| job.progress.held.is_none());
        plan.needed.extend(newest.map(|node| node.record.name.clone()));
        let is_stranded = newest.is_none() && job.progress.held.is_none();
        let is_owed = !job.blame.had_trial && (job.blame.is_paused() || job.is_held_by_blame());
        if is_stranded || (is_owed && job.progress.held.is_some() == job.is_held_by_blame()) {
            let before = plan.launches.len();
            sources.iter_mut().fold(1, |left, source| self.draw(source, needs, left, 1, places, plan));
            let outcome = if plan.launches.len() > before { &mut plan.trials } else { &mut plan.crowded_out };
            outcome.push(job.header.id);
        }
    }

    /// Returns how many tasks are left without a place.
    pub(super) fn draw<'a>(
        &self,
        source: &mut Source<'a>,
        needs: &Needs,
        mut left: u64,
        most_a_machine: u64,
        places: &mut Vec<Place<'a>>,
        plan: &mut Plan,
    ) -> u64 {
        for number in 0..source.shapes.len() {
            while left > 0 && source.room > 0 && source.shapes[number].room > 0 {
                let mut bin = self.imagine(source.spec, source.shapes[number].shape);
                match bin.take(needs, left.min(most_a_machine)) {
                    0 => break,
                    taken => left -= taken,
                }
                source.launch(number, bin, places, plan);
            }
        }
        left
    }

    fn keep_minimum<'a>(&self, source: &mut Source<'a>, places: &mut Vec<Place<'a>>, plan: &mut Plan) {
        let min = source.spec.scaling.as_ref().map_or(0, |scaling| scaling.min);
        let mut missing = min.saturating_sub(self.census(&source.spec.name).staying());
        for number in 0..source.shapes.len() {
            while missing > 0 && source.room > 0 && source.shapes[number].room > 0 {
                missing -= 1;
                source.launch(number, self.imagine(source.spec, source.shapes[number].shape), places, plan);
            }
        }
        *plan.unmet.entry(source.spec.name.clone()).or_default() += missing;
    }

    fn tasks_a_machine(&self, source: &Source, needs: &Needs) -> u64 {
        let mut rooms = source.shapes.iter().map(|tap| self.imagine(source.spec, tap.shape).room_for(needs));
        rooms.find(|room| *room > 0).unwrap_or(0)
    }

    /// The pool that would launch a machine for these needs, if it could.
    pub(crate) fn elastic_pool_for(&self, needs: &Needs) -> Option<&str> {
        let fits = |spec: &PoolSpec, shape: &Arc<Shape>| self.imagine(spec, shape).room_for(needs) > 0;
        let pools = self.pools.elastic().filter(|(spec, scaling)| scaling.shapes.iter().any(|shape| fits(spec, shape)));
        let is_starting = |spec: &PoolSpec| self.machines_of(&spec.name).any(Tracked::is_starting);
        pools.min_by_key(|(spec, _)| !is_starting(spec)).map(|(spec, _)| spec.name.as_str())
    }

    fn places(&self) -> Vec<Place<'_>> {
        let is_counted = |node: &&Node| {
            node.load.total().cpus < node.record.offer.capacity.cpus
                && (node.record.contact, &node.record.intent) == (Contact::Connected, &Intent::Active)
                && (!node.is_out_of_order() || self.is_rented(node.record.id))
        };
        let nodes = self.nodes.listed().filter(is_counted).map(|node| Place {
            bin: Bin::new(Cow::Borrowed(&node.record.offer), &node.load),
            name: Some(&node.record.name),
            node: Some(node),
        });
        let mut starting: Vec<_> = self.fleet.machines.values().filter(|machine| machine.is_starting()).collect();
        starting.sort_by_key(|machine| machine.record.number);
        let starting = starting.into_iter().filter_map(|Tracked { record, .. }| {
            let bin = self.imagine(self.pools.spec(&record.pool)?, &record.shape);
            Some(Place { bin, name: Some(&record.name), node: None })
        });
        nodes.chain(starting).collect()
    }

    /// One of a list of hosts says nothing of the others, so none can go ahead for them: each is taken to fit one task.
    pub(super) fn imagine<'a>(&self, spec: &PoolSpec, shape: &Shape) -> Bin<'a> {
        let learnt =
            self.fleet.pools.get(&spec.name).and_then(|elastic| elastic.shapes.get(&shape.name)?.offer.as_ref());
        // Whoever gives a shape's CPUs would have given its GPUs too.
        let unknown = Resources { gpus: if shape.cpus.is_some() { Gpus::NONE } else { BOUNDLESS.gpus }, ..BOUNDLESS };
        let guess = learnt.map_or(unknown, |offer| offer.capacity);
        let capacity = Resources {
            cpus: shape.cpus.unwrap_or(guess.cpus),
            memory: shape.memory.unwrap_or(guess.memory),
            gpus: shape.gpus.map_or(guess.gpus, |count| Gpus::whole(count.into())),
        };
        let gpus = learnt.filter(|_| guess.gpus == capacity.gpus).map_or_else(Vec::new, |offer| offer.gpus.clone());
        let labels = spec.labels.iter().chain(&shape.labels).map(|(name, value)| (name.clone(), value.clone()));
        let knows = vec![Offer::SECRETS.to_owned()];
        let offer =
            Offer { pool: spec.name.clone(), capacity, gpus, labels: labels.collect(), knows, ..Offer::default() };
        let is_unknown_host = capacity.cpus == BOUNDLESS.cpus && shape.max == Some(1);
        let mut bin = Bin::imagined(offer);
        bin.most_tasks = if is_unknown_host { 1 } else { u64::MAX };
        bin
    }

    fn source<'a>(&self, spec: &'a PoolSpec, scaling: &'a Scaling) -> Source<'a> {
        // Of each shape: the launching, and the booting.
        let mut counts: BTreeMap<&str, [u32; 2]> = BTreeMap::new();
        let mut families: BTreeMap<&str, u32> = BTreeMap::new();
        for Tracked { record, .. } in self.machines_of(&spec.name) {
            let [launching, booting] = counts.entry(&record.shape.name).or_default();
            *families.entry(record.shape.family()).or_default() += 1;
            *launching += u32::from(record.phase == MachinePhase::Launching);
            *booting += u32::from(record.phase == MachinePhase::Booting);
        }
        let tap = |shape: &'a Arc<Shape>| {
            let [launching, booting] = counts.get(shape.name.as_str()).copied().unwrap_or_default();
            let all = families.get(shape.family()).copied().unwrap_or_default();
            let room = shape.max.map_or(u32::MAX, |most| most.saturating_sub(all));
            let supply = self.fleet.pools.get(&spec.name).and_then(|elastic| elastic.shapes.get(&shape.name));
            match supply.and_then(|supply| Some((supply.setback.as_ref()?, supply.next_try))) {
                None => Tap { shape, room, at_once: room },
                Some((_, next_try)) if !next_try.is_due(self.liveness.now()) => Tap { shape, room: 0, at_once: 0 },
                Some((setback, _)) if setback.needs_join => {
                    let room = room.min(setback.window.saturating_sub(launching + booting));
                    Tap { shape, room, at_once: room }
                }
                Some((setback, _)) => Tap { shape, room, at_once: setback.window.saturating_sub(launching) },
            }
        };
        let room = scaling.max.saturating_sub(self.census(&spec.name).total());
        Source { spec, room, shapes: scaling.shapes.iter().map(tap).collect() }
    }

    /// They are about to need a node, so their replacements need not wait for them to stop.
    fn tasks_under_notice(&self) -> BTreeMap<JobId, u64> {
        let mut tasks = BTreeMap::new();
        for node in self.nodes.listed().filter(|node| node.record.intent == Intent::Noticed && !node.is_lost()) {
            self.assignments.of_node(node).for_each(|record| *tasks.entry(record.task.job).or_default() += 1);
        }
        tasks
    }
}

impl<'a> Source<'a> {
    fn launch(&mut self, shape: usize, bin: Bin<'a>, places: &mut Vec<Place<'a>>, plan: &mut Plan) {
        let drawn = self.shapes[shape].shape;
        let shares_its_max = |other: &Shape| drawn.max.is_some() && other.family() == drawn.family();
        for tap in self.shapes.iter_mut().filter(|tap| tap.shape.name == drawn.name || shares_its_max(tap.shape)) {
            tap.room = tap.room.saturating_sub(1);
        }
        let tap = &mut self.shapes[shape];
        self.room -= 1;
        if tap.at_once > 0 {
            tap.at_once -= 1;
            plan.launches.push((self.spec.name.clone(), Arc::clone(tap.shape)));
        } else {
            *plan.unmet.entry(self.spec.name.clone()).or_default() += 1;
        }
        places.push(Place { bin, name: None, node: None });
    }
}
