//! Giving each member its order, with the addresses and the port by which it finds the others.

use std::net::IpAddr;

use muster_model::{
    AssignmentId, JobId, NodeId,
    gangs::{Fate, GangStart, Member, Seat},
    records::Standing,
};

use crate::{Core, Mark, dice::scramble, jobs::Job};

/// Below the ports that Linux hands out by itself.
const PORTS: std::ops::Range<u16> = 24_000..32_000;

impl Core {
    pub(super) fn start_gang(&mut self, id: JobId, nodes: &[NodeId]) {
        let Some(job) = self.jobs.active.get(&id) else { return };
        let number = job.tasks.values().map(|task| task.attempts).max().unwrap_or(0) + 1;
        let dice = scramble(u64::from(self.config.tag.0) << 32 ^ self.counters.assignment.0);
        let port = PORTS.start + (dice % PORTS.len() as u64) as u16;
        let seat = Seat { addresses: self.addresses(nodes), port, secret: String::new() };
        let mut members = Vec::new();
        for ((task, &node), address) in job.member_tasks().zip(nodes).zip(seat.addresses.clone()) {
            let assignment = self.assign_member(task, node, number, seat.clone());
            members.extend(assignment.map(|assignment| Member { assignment, node, address, fate: Fate::Out }));
        }
        self.gangs.starts += 1;
        self.gangs.open.entry(id).and_modify(|gang| gang.started = self.liveness.now());
        let message = format!("job {id} starts as a gang, with rank 0 on node {:?}", self.name_of(nodes[0]));
        self.job_event(id, "gang_started", message);
        if let Some(job) = self.jobs.change(id) {
            job.gang_mut().start = Some(GangStart { number, members, port, first_to_fail: None, excuse: None });
        }
    }

    /// An order that never reached its node is given again, so that a broken link does not cost the others their start.
    pub(crate) fn reseat(&mut self, node: NodeId, id: AssignmentId) -> bool {
        let Some(record) = self.assignments.on(node, id).cloned() else { return false };
        let is_wanted = record.stop.is_none() && record.standing == Standing::Held && self.is_member(&record);
        let start = self.jobs.active.get(&record.task.job).and_then(Job::gang_start);
        let Some(seat) = start.filter(|_| is_wanted).map(seat) else { return false };
        self.marks.hit(Mark::MemberReseated);
        let Some(again) = self.assign_again(&record, seat) else { return false };
        if let Some(start) = self.start_of(&record) {
            start.members[record.task.index.0 as usize].assignment = again;
        }
        true
    }

    /// A node beside the server knows itself only by a loopback address, which is of no use on other machines.
    fn addresses(&self, nodes: &[NodeId]) -> Vec<String> {
        let offers: Vec<_> = nodes.iter().filter_map(|id| self.nodes.get(*id)).map(|node| &node.record.offer).collect();
        let is_loopback = |address: &String| address.parse::<IpAddr>().is_ok_and(|address| address.is_loopback());
        // Agents that reach the server through tunnels have loopback addresses too.
        let is_on_one_machine = offers.iter().all(|offer| offer.address.as_ref().is_some_and(is_loopback))
            && offers.windows(2).all(|pair| pair[0].host_name == pair[1].host_name);
        let usable = |address: &String| is_on_one_machine || !is_loopback(address);
        offers.iter().map(|it| it.address.clone().filter(usable).unwrap_or_else(|| it.host_name.clone())).collect()
    }
}

fn seat(start: &GangStart) -> Seat {
    let addresses = start.members.iter().map(|member| member.address.clone()).collect();
    Seat { addresses, port: start.port, secret: String::new() }
}
