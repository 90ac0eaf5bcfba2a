//! The map for what every message looks up, where a tree of 100,000 entries would miss the cache at each level.

use std::collections::HashMap;

use foldhash::fast::FixedState;

/// Its order is the same in every run, but means nothing, so no decision may follow it.
pub type ById<Id, T> = HashMap<Id, T, FixedState>;
