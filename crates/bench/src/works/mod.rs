//! What is measured. Each work starts afresh, and fails unless its tasks succeed.

mod agents;
mod crowd;
mod flood;
mod latency;
mod marathon;
mod postgres;
mod scaling;
mod singles;
mod submits;
mod throughput;

pub use throughput::RATE;

use crate::{report::Figures, rig::Rig};

pub struct Work {
    pub name: &'static str,
    pub title: &'static str,
    pub measure: fn(&Rig) -> Figures,
}

pub const WORKS: &[Work] = &[
    Work { name: "short", title: "20,000 `/bin/true` on one node", measure: throughput::short },
    Work { name: "busy", title: "20,000 tasks of 100 ms on 64 slots", measure: throughput::busy },
    Work { name: "latency", title: "One task, from `run` to its exit", measure: latency::measure },
    Work { name: "array", title: "Submit an array of 1,000,000", measure: submits::array },
    Work { name: "each", title: "Submit `each` with 1,000,000 lines", measure: submits::each },
    Work { name: "singles", title: "10,000 queued jobs of one task", measure: singles::measure },
    Work { name: "flood", title: "One task prints 1 GB", measure: flood::measure },
    Work { name: "agents", title: "500 real agents", measure: agents::measure },
    Work { name: "scaling", title: "A pool of 50 local agents", measure: scaling::measure },
    Work { name: "crowd", title: "10,000 light agents", measure: crowd::measure },
    Work { name: "postgres", title: "PostgreSQL", measure: postgres::measure },
    Work { name: "marathon", title: "1,000,000 real tasks, run to the end", measure: marathon::measure },
];
