//! The search for what earlier agents left: all keepers are asked at once, and the journals of dead ones are read.

use std::{collections::BTreeSet, mem, time::Duration};

use muster_agent_core::Input;
use muster_keeper::{
    journal::{Attempt, Flaw},
    remains::{Records, Remains},
};
use muster_model::AssignmentId;
use muster_protocol::link::Inventory;
use tokio::time::sleep;

use super::{Inputs, KeeperId, Keepers, Stage};
use crate::{events::Event, remote::Retry, slots::Listing, tether};

/// After this the agent dials with what it has.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Survey {
    /// `None` until the slots have been listed.
    unanswered: Option<usize>,
    damaged: bool,
    /// Those with files in the spool that no record has claimed.
    unclaimed: BTreeSet<AssignmentId>,
}

impl Survey {
    fn is_over(&self) -> bool {
        self.unanswered == Some(0)
    }
}

impl Keepers {
    pub fn begin_survey(&self) {
        let (site, disk, events) = (self.site.clone(), self.disk.clone(), self.events.clone());
        tokio::spawn(async move {
            let mut retry = Retry::default();
            loop {
                let site = site.clone();
                match disk.run(move || site.list()).await {
                    Ok(listing) => return events.send(Event::Listed(listing)).await,
                    Err(error) => retry.complain_and_pause(&format!("cannot list the keepers' slots: {error}")).await,
                }
            }
        });
        let events = self.events.clone();
        tokio::spawn(async move {
            sleep(PATIENCE).await;
            events.send(Event::SurveyOverdue).await;
        });
    }

    pub fn seek(&mut self, Listing { mut slots, mut spooled }: Listing, inputs: &mut Inputs) {
        // After a slow listing, some are this agent's own.
        slots.retain(|slot| self.keepers.values().all(|keeper| keeper.slot.name != slot.name));
        spooled.retain(|assignment| !self.holders.contains_key(assignment));
        (self.survey.unanswered, self.survey.unclaimed) = (Some(slots.len()), spooled);
        for slot in slots {
            let (tether, orders) = self.add(slot, Stage::Sought, None);
            tokio::spawn(tether.find(orders));
        }
        self.give_verdict(inputs);
    }

    pub fn survey_overdue(&self, inputs: &mut Inputs) {
        if self.survey.is_over() {
            return;
        }
        match self.survey.unanswered {
            Some(count) => tracing::warn!("{count} of the earlier keepers have not answered; joining without them"),
            None => tracing::warn!("the data folder has not answered; joining without its records"),
        }
        inputs.push_back(Input::Surveyed(Inventory::Partial));
    }

    /// Once the survey is over, the attempts whose files in the spool belong to nobody.
    pub fn take_orphans(&mut self) -> BTreeSet<AssignmentId> {
        if self.survey.is_over() { mem::take(&mut self.survey.unclaimed) } else { BTreeSet::new() }
    }

    pub fn welcomed(&mut self) {
        for id in self.keepers.keys().copied().collect::<Vec<_>>() {
            if let Some(keeper) = self.keepers.get_mut(&id).filter(|keeper| keeper.stage == Stage::GoneDamaged) {
                keeper.stage = Stage::Gone;
                self.remove_if_done(id);
            }
        }
    }

    pub(super) fn adopt(&mut self, id: KeeperId, attempts: Vec<Attempt>, inputs: &mut Inputs) {
        for Attempt { id: assignment, resources, gpus, ok_codes, paths, user, exit, .. } in attempts {
            self.survey.unclaimed.remove(&assignment);
            let Some(keeper) = self.keepers.get_mut(&id).filter(|_| !self.holders.contains_key(&assignment)) else {
                continue;
            };
            self.holders.insert(assignment, id);
            keeper.user = user;
            inputs.push_back(Input::Adopted { id: assignment, resources, gpus, ok_codes, paths });
            match exit {
                Some(exit) => {
                    keeper.results.insert(assignment);
                    inputs.push_back(Input::Exited(assignment, exit));
                }
                None => {
                    tracing::info!("adopted assignment {assignment}, which runs under keeper {}", keeper.slot.name);
                    (keeper.running, keeper.has_announced) = (Some(assignment), true);
                }
            }
        }
        self.survey.unanswered = self.survey.unanswered.map(|count| count.saturating_sub(1));
        self.give_verdict(inputs);
    }

    pub(super) fn adopt_remains(&mut self, id: KeeperId, remains: Remains, inputs: &mut Inputs) {
        let Some(keeper) = self.keepers.get_mut(&id) else { return };
        let name = &keeper.slot.name;
        match &remains.records {
            Records::Whole => {
                let (cause, results) = (tether::cause_of_exit(&remains, None), remains.attempts.len());
                tracing::info!("keeper {name} ended while no agent ran, leaving {results} results: {cause}");
            }
            Records::OfAnotherBoot => {
                tracing::info!("keeper {name} is from an earlier boot; its records are discarded")
            }
            Records::OfAnotherFolder => tracing::warn!("keeper {name} belongs to a folder of which this one is a copy"),
            Records::Flawed(flaw) => tracing::warn!("keeper {name} is gone, and {flaw}"),
        }
        if matches!(remains.records, Records::OfAnotherFolder | Records::Flawed(_)) {
            (keeper.stage, self.survey.damaged) = (Stage::GoneDamaged, true);
        }
        if matches!(remains.records, Records::Flawed(Flaw::Newer(_))) {
            // Its slot is left untouched for the release that can read it.
            self.keepers.remove(&id);
        }
        self.adopt(id, remains.attempts, inputs);
        self.remove_if_done(id);
    }

    fn give_verdict(&self, inputs: &mut Inputs) {
        if self.survey.is_over() {
            inputs.push_back(Input::Surveyed(if self.survey.damaged {
                Inventory::Damaged
            } else {
                Inventory::Complete
            }));
        }
    }
}
