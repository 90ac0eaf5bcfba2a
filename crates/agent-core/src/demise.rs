//! What a keeper's death means for the assignment that it held.

use muster_model::exit::{End, Exit};

/// What the shell found when a keeper of its own, or one that it had adopted, was gone.
#[derive(Default)]
pub struct Demise {
    /// What its journal says of the assignment.
    pub recorded: Option<Exit>,
    pub has_flawed_records: bool,
    pub had_greeted: bool,
    /// By somebody's signal, as opposed to a failure of its own.
    pub was_killed: bool,
    /// It has said that the task runs.
    pub had_announced: bool,
    pub cause: String,
}

impl Demise {
    /// `None` only if it is certain that the task was never spawned.
    pub fn exit(self) -> Option<Exit> {
        match self.recorded {
            Some(exit) => Some(exit),
            // Another keeper would most likely fail in the same way.
            None if !self.had_greeted && !self.was_killed => {
                Some(End::NodeFault(format!("cannot start a keeper: {}", self.cause)).into())
            }
            None => (self.had_announced || self.has_flawed_records).then(|| End::KeeperDied.into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use muster_model::exit::Status;

    use super::*;

    #[test]
    fn an_order_is_given_back_only_if_whole_records_lack_it() {
        let end = |demise: Demise| demise.exit().map(|exit| exit.end);
        let (greeted, success) = (|| Demise { had_greeted: true, ..Demise::default() }, End::Finished(Status::Code(0)));

        assert_eq!(end(greeted()), None);
        assert_eq!(end(Demise { was_killed: true, ..Demise::default() }), None);
        assert_eq!(end(Demise { has_flawed_records: true, ..greeted() }), Some(End::KeeperDied));
        assert_eq!(end(Demise { had_announced: true, ..greeted() }), Some(End::KeeperDied));
        assert_eq!(end(Demise { recorded: Some(success.clone().into()), ..greeted() }), Some(success));
        assert!(matches!(end(Demise::default()), Some(End::NodeFault(_))));
    }
}
