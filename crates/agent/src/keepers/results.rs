//! Turns what keepers say, and their deaths, into the core's inputs.

use std::{mem, process::ExitStatus, time::Instant};

use muster_agent_core::{Demise, Input};
use muster_keeper::{
    messages::FromKeeper,
    remains::{Records, Remains},
};
use muster_model::exit::{End, Exit};

use super::{Inputs, KeeperId, Keepers, Stage};
use crate::tether::{self, News};

impl Keepers {
    pub fn hear(&mut self, id: KeeperId, news: News, inputs: &mut Inputs) {
        let Some(keeper) = self.keepers.get_mut(&id) else { return };
        let fault = |cause| Exit::from(End::NodeFault(cause));
        match news {
            News::Said(FromKeeper::Greeting { attempts, .. }) => {
                if mem::replace(&mut keeper.stage, Stage::Greeted) == Stage::Sought {
                    self.adopt(id, attempts, inputs);
                }
            }
            News::Said(FromKeeper::Started(assignment)) => {
                keeper.has_announced = true;
                inputs.push_back(Input::Started(assignment));
            }
            News::Said(FromKeeper::Spooled(..) | FromKeeper::Described(..)) => {}
            News::Said(FromKeeper::Exited(_, exit)) => self.conclude(id, exit, inputs),
            News::Said(FromKeeper::Refused(_, cause)) => self.conclude(id, fault(cause), inputs),
            News::Unborn(error) => {
                keeper.stage = Stage::Gone;
                self.conclude(id, fault(format!("cannot start a keeper: {error}")), inputs);
            }
            News::Gone(remains, status) => self.bury(id, *remains, status, inputs),
        }
    }

    /// The keeper's running attempt has ended.
    fn conclude(&mut self, id: KeeperId, exit: Exit, inputs: &mut Inputs) {
        let Some(keeper) = self.keepers.get_mut(&id) else { return };
        let Some(assignment) = keeper.running.take() else { return };
        if let End::NodeFault(cause) = &exit.end {
            tracing::warn!("assignment {assignment} met a fault of this node: {cause}");
            // A new keeper in a new slot mends whatever is wrong with this one.
            keeper.takes_work = false;
        }
        keeper.results.insert(assignment);
        keeper.idle_since = Instant::now();
        if keeper.takes_work {
            self.idle.push(id);
        }
        inputs.push_back(Input::Exited(assignment, exit));
    }

    fn bury(&mut self, id: KeeperId, remains: Remains, status: Option<ExitStatus>, inputs: &mut Inputs) {
        self.idle.retain(|idle| *idle != id);
        let Some(keeper) = self.keepers.get_mut(&id) else { return };
        let stage = mem::replace(&mut keeper.stage, Stage::Gone);
        (keeper.orders, keeper.takes_work) = (None, false);
        if stage == Stage::Sought {
            return self.adopt_remains(id, remains, inputs);
        }
        let (name, cause) = (&keeper.slot.name, tether::cause_of_exit(&remains, status));
        let Some(assignment) = keeper.running else {
            tracing::info!("keeper {name} has left: {cause}");
            return self.remove_if_done(id);
        };
        tracing::warn!("keeper {name} has ended while it held assignment {assignment}: {cause}");
        let recorded = remains.attempts.into_iter().find(|attempt| attempt.id == assignment);
        let demise = Demise {
            recorded: recorded.and_then(|attempt| attempt.exit),
            has_flawed_records: remains.records != Records::Whole,
            had_greeted: stage != Stage::Born,
            was_killed: status.is_some_and(tether::was_killed),
            had_announced: keeper.has_announced,
            cause,
        };
        if let Some(exit) = demise.exit() {
            return self.conclude(id, exit, inputs);
        }
        keeper.running = None;
        self.holders.remove(&assignment);
        inputs.push_back(Input::NeverStarted(assignment));
        self.remove_if_done(id);
    }
}
