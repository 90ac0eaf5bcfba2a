//! The check of a pool's settings, on a machine that is never launched.

use std::sync::Arc;

use muster_model::{
    RefusalKind, WallTime,
    scaling::{CallError, Machine, MachinePhase, Shape},
};

use super::{CloudBackend, Request};
use crate::{Boot, Site};

/// Real machines count from 1.
const NUMBER: u64 = 0;
pub const UNCHECKED: &str = "the settings could not be checked";

pub fn name(site: &Site) -> String {
    site.tag.machine_name(&site.pool, NUMBER)
}

/// What would launch it in each shape. That finds every mistake for which the platform need not be asked.
pub fn requests(backend: &impl CloudBackend, site: &Site, shapes: &[Arc<Shape>]) -> Result<Vec<Request>, String> {
    let boot = Boot { env: Default::default(), user_data: String::new(), binary: Default::default() };
    let machine = |shape: &Arc<Shape>| Machine {
        name: name(site),
        number: NUMBER,
        pool: site.pool.clone(),
        shape: shape.clone(),
        agent: None,
        launched: WallTime(0),
        phase: MachinePhase::Launching,
    };
    shapes.iter().map(|shape| backend.preview(&machine(shape), &boot)).collect()
}

/// Wrong access or a wrong setting is an error. What may pass is a warning, which begins with `lead`.
pub fn warning_or_error(lead: &str, error: CallError) -> Result<Vec<String>, String> {
    match error {
        CallError::Refused(RefusalKind::Auth | RefusalKind::Invalid, cause) => Err(cause),
        passing => Ok(vec![format!("{lead}: {passing}")]),
    }
}
