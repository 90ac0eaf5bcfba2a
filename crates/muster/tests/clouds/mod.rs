//! What the tests of every cloud share. A target implements [`Fake`], and says:
//!
//! ```ignore
//! #[macro_use]
//! #[path = "../clouds/mod.rs"]
//! mod clouds;
//!
//! stories!(ItsFake);
//! ```
#![allow(dead_code, reason = "each target uses a part")]

mod apart;
#[path = "../providers/conformance.rs"]
pub mod conformance;
pub mod http;
pub mod metadata;
#[path = "../providers/rig.rs"]
pub mod rig;
pub mod stage;
pub mod stories;
pub mod vms;
pub mod world;

use std::sync::Arc;

use muster_testkit::Value;

use self::world::World;

pub const MUSTER: &str = env!("CARGO_BIN_EXE_muster");

/// A test for each story, or for each that is named.
macro_rules! stories {
    ($fake:ty) => {
        stories!($fake: conforms, whole_way, killed_mid_launch, lost_reply, lying_list, already_gone, no_capacity,
            never_joins, spot_notice, foreign_machine);
    };
    ($fake:ty: $($story:ident),+ $(,)?) => {$(
        #[test]
        fn $story() {
            if let Some(stage) = $crate::clouds::stage::Stage::<$fake>::start() {
                $crate::clouds::stories::$story(&stage);
            }
        }
    )+};
}

/// A platform on loopback. It asks [`World::decide`] what becomes of each launch, listing and delete, and has
/// [`World::vms`] start and end its machines' processes.
pub trait Fake: Sized {
    /// Words of the refusals, which must reach the user.
    const NO_CAPACITY: &str;
    const NO_QUOTA: &str;

    /// Why this machine cannot run it.
    fn lack() -> Option<&'static str> {
        None
    }

    fn start(world: &Arc<World>) -> Self;

    /// The variables of whoever calls the provider: its credentials.
    fn env(&self) -> Vec<(String, String)>;

    /// The pool file's `provider`, with two machine types and at most one zone. `metadata_url` is added to it.
    fn provider(&self) -> Value;

    /// The name of each machine that exists, whoever made it. Two of one name are two entries.
    fn machines(&self) -> Vec<String>;

    /// The disks, cards, addresses and the like that belong to no machine.
    fn litter(&self) -> Vec<String>;

    /// Makes a machine that has this name and none of Muster's tags.
    fn add_untagged(&self, name: &str);

    /// Deletes a machine behind Muster's back.
    fn take_away(&self, name: &str);

    /// To the only machine that runs.
    fn give_notice(&self, world: &World, _name: &str) {
        world.metadata.give_notice();
    }
}
