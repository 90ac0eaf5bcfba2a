//! What a pool's autoscaler wants, what it waits for and what it was refused.

use muster_model::{counted, scaling::Money};
use muster_protocol::api::{self, Why};

use super::{EXAMPLES, roughly};
use crate::{Core, jobs::Job};

impl Core {
    pub(crate) fn scaling_view(&self, pool: &str) -> Option<api::PoolScaling> {
        let spec = self.pools.spec(pool)?;
        let (scaling, census) = (spec.scaling.as_ref()?, self.census(pool));
        let wanted =
            self.fleet.pools.get(pool).map_or(0, |elastic| elastic.wanted).max(census.joined + census.starting);
        let mut summary = match spec.account.closing {
            true if self.machines_of(pool).next().is_none() => format!(
                "it was deleted and has no machine left, but is still watched for one that may have leaked; to end that: muster pool delete {pool}"
            ),
            true => "it was deleted, and stays until its machines are gone".to_owned(),
            false => format!("it wants {} and has {}", counted(wanted, "machine"), census.joined),
        };
        for (count, word) in [(census.starting, "starting"), (census.leaving, "leaving")] {
            summary.extend((count > 0).then(|| format!(", {count} {word}")));
        }
        if wanted > scaling.max && census.total() >= scaling.max {
            summary += &format!(", at its max of {}", scaling.max);
        }
        summary.extend(self.scaling_troubles(pool).first().map(|trouble| format!("; {trouble}")));
        let gravest = self.provider_troubles(pool).into_iter().min_by_key(|(_, needs_person)| !needs_person);
        Some(api::PoolScaling {
            provider: scaling.provider.kind.word().to_owned(),
            min: scaling.min,
            max: scaling.max,
            wanted,
            joined: census.joined,
            starting: census.starting,
            leaving: census.leaving,
            summary,
            needs_person: gravest.as_ref().is_some_and(|(_, needs_person)| *needs_person),
            trouble: gravest.map(|(trouble, _)| trouble),
        })
    }

    pub(super) fn explain_scaling(&self, pool: &str, why: &mut Why) {
        let Some(elastic) = self.fleet.pools.get(pool) else { return };
        why.evidence.extend(self.scaling_troubles(pool).into_iter().skip(1).take(EXAMPLES));
        let held_back = elastic.shapes.iter().filter(|(_, supply)| !supply.next_try.is_due(self.liveness.now()));
        for (shape, supply) in held_back.take(EXAMPLES) {
            let wait = roughly(supply.next_try.left(self.liveness.now()));
            why.next.push(format!("shape {shape:?} is tried again in {wait}, if it is still wanted"));
        }
        if elastic.budget.used > 0 {
            let replaced = counted(elastic.budget.used, "broken machine");
            why.evidence
                .push(format!("{replaced} replaced; more than a tenth must wait until a new one proves healthy"));
        }
        why.evidence.extend(self.pool_cost(pool).map(Money::as_f64).map(|cost| format!("cost so far: {cost:.2}")));
    }

    pub(super) fn is_being_scaled_for(&self, job: &Job) -> bool {
        self.elastic_pool_for(&job.header.spec.needs).is_some_and(|pool| self.census(pool).starting > 0)
    }

    /// For a job that has no node to run on.
    pub(super) fn why_no_machine(&self, job: &Job) -> Option<String> {
        let pool = self.elastic_pool_for(&job.header.spec.needs)?;
        let (census, max) = (self.census(pool), self.pools.spec(pool)?.scaling.as_ref()?.max);
        Some(match self.scaling_troubles(pool).first() {
            Some(trouble) => format!("pool {pool:?} is in trouble getting a machine: {trouble}"),
            None if census.starting == 0 && census.total() >= max => format!("pool {pool:?} is at its max of {max}"),
            None => format!("waiting for a machine of pool {pool:?} to start"),
        })
    }

    /// For a job whose nodes are busy, while a pool is trying to add one.
    pub(super) fn why_no_new_machine(&self, job: &Job) -> Option<String> {
        let pool = self.elastic_pool_for(&job.header.spec.needs)?;
        let (census, scaling) = (self.census(pool), self.scaling_view(pool)?);
        let is_short = scaling.wanted.min(scaling.max) > census.joined && !self.scaling_troubles(pool).is_empty();
        self.why_no_machine(job).filter(|_| census.starting > 0 || is_short)
    }

    /// The most telling first.
    pub(super) fn scaling_troubles(&self, pool: &str) -> Vec<String> {
        self.provider_troubles(pool).into_iter().map(|(trouble, _)| trouble).collect()
    }

    /// Each with whether it needs a person.
    fn provider_troubles(&self, pool: &str) -> Vec<(String, bool)> {
        let Some(elastic) = self.fleet.pools.get(pool) else { return Vec::new() };
        let is_in_use = elastic.wanted > 0 || self.machines_of(pool).next().is_some();
        let setbacks = elastic.shapes.iter().filter(|_| is_in_use).filter_map(|(shape, supply)| {
            let setback = supply.setback.as_ref()?;
            Some((format!("shape {shape:?}: {}", setback.cause.as_ref()?), setback.needs_person))
        });
        let calls = self.machines_of(pool).filter_map(|it| {
            Some((format!("machine {:?}: {}", it.record.name, it.trouble.as_ref()?), it.needs_person))
        });
        let listing = elastic
            .listing_trouble
            .iter()
            .map(|trouble| (format!("its machines cannot be listed: {trouble}"), trouble.needs_person()));
        setbacks.chain(calls.take(EXAMPLES)).chain(listing).collect()
    }
}
