//! What holds for the listing of every platform.

use std::collections::BTreeSet;

use muster_model::scaling::{CallError, Machine, MachinePhase};

use crate::backend::unknown;

/// A listing ends, even if its pages lead in a circle.
pub const MOST_PAGES: usize = 1000;

pub fn too_many_pages() -> CallError {
    unknown(format!("the listing has more than {MOST_PAGES} pages"))
}

/// Such a machine is listed as unknown for as long as the platform may still refuse it. Any other word would end the
/// repeats of its launch, and a late refusal would never be heard.
pub fn launching(known: &[Machine]) -> BTreeSet<&str> {
    known.iter().filter(|it| it.phase == MachinePhase::Launching).map(|it| it.name.as_str()).collect()
}
