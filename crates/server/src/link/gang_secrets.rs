//! The secret that the members of one start of a gang share. It is derived, so it is stored nowhere, and an order that
//! is given again carries the same one.

use muster_protocol::link::Order;

#[derive(Clone, Copy)]
pub struct GangSecrets(pub [u8; 32]);

impl GangSecrets {
    pub fn fill_in(&self, order: &mut Order) {
        if let Some(seat) = &mut order.seat {
            seat.secret = muster_trust::derived_secret(&self.0, &format!("{} {}", order.task.job, order.attempt));
        }
    }
}
