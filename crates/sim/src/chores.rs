//! What an agent's preparation and checks find on a machine, and what a broken machine does to a task.

use muster_agent_core::{Chore, ChoreId, Input, MISSING};
use muster_model::{
    Check, PoolSpec, Revision, Setup, Span, Step, Uptime,
    exit::{End, Status},
};

use crate::{MachineId, Sim, note};

/// The folder that a pool's step mounts. A job that names it as its `workdir` has it checked.
pub const MOUNT: &str = "/mnt/data";
const HANG_TIMEOUT: Span = Span::seconds(60);

#[derive(Default)]
pub struct Condition {
    /// It fails every task, and no check can tell.
    pub black_hole_until: Uptime,
    /// Only the preparation mends it, and only once the file server is back.
    pub mount_dead: bool,
    pub file_server_down_until: Uptime,
    /// What the agent has stored in this boot.
    pub prepared: Option<Revision>,
    pub preparations: u32,
}

/// A pool whose step mounts [`MOUNT`]. `version` tells one file from another, and a step named `typo` always fails.
pub fn mounting_pool(name: &str, version: &str, check_every: Option<Span>) -> PoolSpec {
    let step = |name: &str| Step { name: name.to_owned(), run: String::new(), timeout: HANG_TIMEOUT };
    let checks = check_every.map(|every| Check { step: step("data"), every }).into_iter().collect();
    let setup = Setup { prepare: vec![step(version)], checks, ..Setup::default() };
    PoolSpec { name: name.to_owned(), setup: setup.into(), ..PoolSpec::default() }
}

impl Sim {
    pub fn preparations(&self, machine: MachineId) -> u32 {
        self.machines[machine].condition.preparations
    }

    pub(crate) fn begin_chore(&mut self, machine: MachineId, id: ChoreId, chore: Chore) {
        let life = self.machines[machine].life;
        let longest = if matches!(chore, Chore::Step(_)) { self.timers.heartbeat * 2 } else { Span::millis(4) };
        let hang = HANG_TIMEOUT.min(self.machines[machine].disk_hung_until - self.now);
        let delay = self.up_to(longest) + hang;
        self.after(delay, move |sim| {
            if sim.machines[machine].life == life {
                if chore == Chore::Gpus {
                    sim.report_gpus(machine);
                }
                let result = if hang == HANG_TIMEOUT { Err("timed out") } else { sim.finish_chore(machine, &chore) };
                let result = result.map_err(|cause| {
                    format!("{} failed: {cause}{}", chore.title(), if cause == "no such folder" { MISSING } else { "" })
                });
                if let Err(cause) = &result {
                    note!(sim, "m{machine}: {cause}");
                }
                sim.tell_agent(machine, Input::ChoreDone(id, result));
            }
        });
    }

    fn finish_chore(&mut self, machine: MachineId, chore: &Chore) -> Result<(), &'static str> {
        let here = &mut self.machines[machine];
        let condition = &mut here.condition;
        match chore {
            Chore::Step(step) if step.name == "typo" => Err("not found"),
            Chore::Step(_) if self.now < condition.file_server_down_until => Err("the file server is down"),
            Chore::Step(_) => {
                condition.mount_dead = false;
                condition.preparations += 1;
                Ok(())
            }
            Chore::Paths(paths) if paths != &[MOUNT] => Err("no such folder"),
            Chore::Check(_) | Chore::Paths(_) if condition.mount_dead => Err("transport endpoint is not connected"),
            Chore::Disk if self.now < here.disk_full_until => Err("no space left on device"),
            _ => Ok(()),
        }
    }

    /// How every task ends on this machine, if it is broken.
    pub(crate) fn breakage(&self, machine: MachineId) -> Option<End> {
        let condition = &self.machines[machine].condition;
        (condition.mount_dead || self.now < condition.black_hole_until).then_some(SPOILED)
    }
}

pub const SPOILED: End = End::Finished(Status::Code(125));
