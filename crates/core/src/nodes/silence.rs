//! Acting on what [`crate::liveness`] finds.

use muster_model::{
    LostAfter, NodeId, Span,
    records::{Contact, Standing},
};

use crate::{Core, Mark, attempts::Loss};

/// A shorter stall is not counted either, but is no news.
const STALL_WORTH_AN_EVENT: Span = Span::seconds(1);

impl Core {
    pub(crate) fn on_tick(&mut self) {
        while let Some(id) = self.liveness.pop_due() {
            self.judge_contact(id);
            let waiting = self.give_up_overdue(id);
            self.liveness.look_again(id, waiting);
        }
        self.credit_long_runs();
        self.roll_pools();
        self.excuse_gangs_with_a_node_away();
        (self.fleet.due, self.gangs.due, self.placement.may_preempt) = (true, true, true);
    }

    pub(crate) fn on_stall(&mut self, stall: Span) {
        self.marks.hit(Mark::OwnStall);
        if stall >= STALL_WORTH_AN_EVENT {
            let message = format!("the server stood still for {stall}; that time counts against no node");
            self.event("server_stalled", message);
        }
    }

    pub(crate) fn on_sign_of_life(&mut self, id: NodeId) {
        let Some(contact) = self.nodes.get(id).map(|node| node.record.contact) else { return };
        if contact == Contact::Lost {
            self.marks.hit(Mark::LostNodeReturned);
        }
        if contact != Contact::Connected {
            self.amend_node(id, |record| record.contact = Contact::Connected);
            self.announce(id, "its agent is in contact again");
        }
    }

    pub(crate) fn note_stranding(&mut self, id: NodeId) {
        if let Some(node) = self.nodes.get_mut(id) {
            node.stranded_since = self.liveness.now();
            self.liveness.look_again(id, true);
        }
    }

    /// Silence only ever makes a node's contact worse. It takes a sign of life to mend it.
    fn judge_contact(&mut self, id: NodeId) {
        let Some(before) = self.nodes.get(id).map(|node| node.record.contact) else { return };
        let (contact, consequence) = match (before, self.liveness.verdict(id)) {
            (Contact::Connected, Contact::Unreachable | Contact::Lost) => {
                (Contact::Unreachable, "it gets no new work, and its tasks count as running")
            }
            (Contact::Unreachable, Contact::Lost) => {
                (Contact::Lost, "its tasks are given up, as each job's lost_after allows")
            }
            _ => return,
        };
        let suspected = self.liveness.suspects_network(id);
        if contact == Contact::Lost {
            self.marks.hit(Mark::NodeLost);
            // Before the node leaves the count of the silent, so that its tasks are judged as it was.
            self.give_up_overdue(id);
            self.hang_up_on(id);
        }
        self.amend_node(id, |record| record.contact = contact);
        self.announce(id, &format!("silent for {}; {consequence}", self.liveness.silence(id)));
        if !suspected && self.liveness.suspects_network(id) {
            self.marks.hit(Mark::NetworkSuspected);
            let message = "most nodes fell silent together, so the network is suspected: waiting ten times as long";
            self.node_event(id, "network_suspected", message.to_owned());
        }
    }

    /// Returns whether any assignment is left whose time may yet run out.
    fn give_up_overdue(&mut self, id: NodeId) -> bool {
        let Some(node) = self.nodes.get(id) else { return false };
        let is_silent = node.record.contact != Contact::Connected;
        let stranded_for = self.liveness.now() - node.stranded_since;
        let silence =
            Loss::Silence { silence: self.liveness.silence(id), network_suspected: self.liveness.suspects_network(id) };
        let mut waiting = false;
        for assignment in self.nodes.assignments_of(id) {
            let Some(record) = self.assignments.get(assignment) else { continue };
            match (record.standing, self.patience_with(record)) {
                (Standing::Lost, _) => {}
                (Standing::Held, _) if !is_silent => {}
                (Standing::Held, LostAfter::Silence(limit)) if self.liveness.is_overdue(id, limit) => {
                    self.lose(assignment, silence);
                }
                (Standing::Stranded, LostAfter::Silence(limit))
                    if stranded_for >= limit + self.liveness.timers().allowance() =>
                {
                    self.marks.hit(Mark::StrandedGivenUp);
                    self.lose(assignment, Loss::NameTaken);
                }
                _ => waiting = true,
            }
        }
        waiting
    }
}
