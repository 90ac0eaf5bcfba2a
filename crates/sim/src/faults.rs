//! What can go wrong. Each fault mends itself after the time that it names.

use muster_model::Span;

use crate::{MachineId, Sim, Trouble, note};

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    KillServer(Span),
    /// The server's machine dies, so no connection is closed.
    UnplugServer(Span),
    FreezeServer(Span),
    HangServerDisk(Span),
    StepServerClock {
        millis: i64,
    },
    KillAgent(MachineId, Span),
    FreezeAgent(MachineId, Span),
    HangDisk(MachineId, Span),
    FillDisk(MachineId, Span),
    /// Every task that starts there fails at once, and no check can tell.
    BlackHole(MachineId, Span),
    /// Running tasks fail, and new ones too, until the machine is prepared again after this time.
    KillMount(MachineId, Span),
    Cut(MachineId, Direction, Span),
    /// The machine's present connections drop every packet from now on.
    HalfOpen(MachineId),
    /// The next connection's hello is this late, and so may arrive after a newer one's.
    LateHello(MachineId, Span),
    KillKeeper(MachineId),
    /// A hardware error on the GPU of this number, until an operator resumes the node.
    BreakGpu(MachineId, usize),
    /// While the agent is down, a keeper dies and its record is spoiled.
    DamageRecord(MachineId),
    LoseIdentity(MachineId),
    /// The data folder is emptied under running tasks.
    WipeFolder(MachineId),
    Reboot(MachineId, Span),
    /// Another machine starts from a copy of the data folder.
    Clone(MachineId),
    /// The machine never comes back.
    Die(MachineId),
    /// The machine is taken away after this much notice, which may be none.
    Preempt(MachineId, Span),
    Cloud(Trouble, Span),
    StoreDown(Span),
    /// The writes that the machine begins meanwhile reach the store only at the end of this time.
    HoldWrites(MachineId, Span),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    ToServer,
    ToAgent,
    Both,
}

impl Sim {
    pub fn inject(&mut self, fault: Fault) {
        note!(self, "FAULT {fault:?}");
        let server_life = self.server.life;
        match fault {
            Fault::BreakGpu(machine, number) => self.break_gpu(machine, number),
            Fault::KillServer(span) | Fault::UnplugServer(span) if self.server.core.is_some() => {
                self.kill_server(matches!(fault, Fault::UnplugServer(_)));
                self.after(span, Self::start_server);
            }
            Fault::FreezeServer(span) if self.server.core.is_some() && !self.server.frozen => {
                self.server.frozen = true;
                self.after(span, move |sim| {
                    if sim.server.life == server_life {
                        sim.thaw_server()
                    }
                });
            }
            Fault::KillServer(_) | Fault::UnplugServer(_) | Fault::FreezeServer(_) => {}
            Fault::HangServerDisk(span) => self.server.disk_hung_until = self.now + span,
            Fault::StepServerClock { millis } => self.server.wall_skew_ms += millis,
            Fault::KillAgent(machine, span) => self.restart_agent(machine, span, |_| {}),
            Fault::FreezeAgent(machine, span) => self.freeze_agent(machine, span),
            Fault::HangDisk(machine, span) => self.machines[machine].disk_hung_until = self.now + span,
            Fault::FillDisk(machine, span) => self.machines[machine].disk_full_until = self.now + span,
            Fault::BlackHole(machine, span) => self.machines[machine].condition.black_hole_until = self.now + span,
            Fault::KillMount(machine, span) => {
                let condition = &mut self.machines[machine].condition;
                (condition.mount_dead, condition.file_server_down_until) = (true, self.now + span);
                self.spoil_running(machine);
            }
            Fault::Cut(machine, direction, span) => {
                let machine = &mut self.machines[machine];
                if direction != Direction::ToAgent {
                    machine.cut_up_until = self.now + span;
                }
                if direction != Direction::ToServer {
                    machine.cut_down_until = self.now + span;
                }
            }
            Fault::HalfOpen(machine) => {
                self.machines[machine].dials.values().for_each(|dial| self.connections[dial.connection].dead = true);
            }
            Fault::LateHello(machine, span) => {
                self.restart_agent(machine, Span::ZERO, |sim| sim.machines[machine].lag_of_next_dial = span);
            }
            Fault::KillKeeper(machine) => {
                self.kill_a_keeper(machine);
            }
            Fault::DamageRecord(machine) => self.restart_agent(machine, Span::millis(5), |sim| {
                if let Some(id) = sim.kill_a_keeper(machine) {
                    sim.machines[machine].keepers.remove(&id);
                    sim.machines[machine].records_damaged = true;
                }
            }),
            Fault::LoseIdentity(machine) | Fault::WipeFolder(machine) => {
                self.restart_agent(machine, Span::millis(5), |sim| {
                    sim.machines[machine].credential = sim.new_credential();
                    sim.machines[machine].place.folder += 1;
                    let keepers = sim.machines[machine].keepers.values_mut();
                    keepers.for_each(|keeper| keeper.reachable &= matches!(fault, Fault::LoseIdentity(_)));
                })
            }
            Fault::Reboot(machine, span) => {
                self.lose_power(machine);
                self.after(span, move |sim| sim.start_agent(machine));
            }
            Fault::Clone(original) => {
                let original = &self.machines[original];
                self.boot_machine(original.name.clone(), original.offer.clone(), original.credential);
            }
            Fault::StoreDown(span) => self.bucket.down_until = self.now + span,
            Fault::HoldWrites(machine, span) => drop(self.bucket.writes_held_until.insert(machine, self.now + span)),
            Fault::Die(machine) => self.switch_off(machine),
            Fault::Preempt(machine, notice) => self.preempt(machine, notice),
            Fault::Cloud(trouble, span) => drop(self.cloud.troubles.insert(trouble, self.now + span)),
        }
    }

    pub(crate) fn switch_off(&mut self, machine: MachineId) {
        self.lose_power(machine);
        self.machines[machine].gone = true;
    }

    fn restart_agent(&mut self, machine: MachineId, pause: Span, meanwhile: impl FnOnce(&mut Self)) {
        self.kill_agent(machine, false);
        self.drop_unsent_orders(machine);
        meanwhile(self);
        self.after(pause, move |sim| sim.start_agent(machine));
    }

    fn freeze_agent(&mut self, machine: MachineId, span: Span) {
        let life = self.machines[machine].life;
        self.machines[machine].frozen = self.machines[machine].core.is_some();
        self.after(span, move |sim| {
            if sim.machines[machine].life == life {
                sim.machines[machine].frozen = false;
                sim.pump_agent(machine);
            }
        });
    }
}
