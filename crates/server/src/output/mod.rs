//! Output that is too large to travel with its result, or that is shipped while the task still runs.

mod packs;
mod shipments;
pub mod tail;

pub use packs::Packs;
pub use shipments::{Room, Shipments, Shipped};
