//! Which GPUs the node offers, and when one is withdrawn. The shell passes in what the driver reports.

mod findings;
mod roster;
mod selection;
mod xid;

use muster_model::Size;
use serde::{Deserialize, Serialize};

pub use self::{
    findings::{Findings, News},
    roster::Roster,
    selection::{Selection, VISIBLE_VARIABLE},
};

#[derive(Serialize, Deserialize)]
pub enum Report {
    NoLibrary,
    Loaded,
    Unusable(String),
    Xid(String, u64),
    /// In the driver's order. Every Xid from before the question has been reported.
    Survey(Vec<Sighting>),
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Sighting {
    /// `None` for one that is too broken to say.
    pub uuid: Option<String>,
    pub model: Option<String>,
    pub memory: Option<Size>,
    pub memory_used: Option<Size>,
    pub busy_percent: Option<u8>,
    pub uncorrected_errors: Option<u64>,
    pub has_failed_to_remap: Option<bool>,
    pub fault: Option<String>,
    /// No Xid of it has been missed since the last survey.
    pub was_watched: bool,
}
