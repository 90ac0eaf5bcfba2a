//! The names that a job may give its variables, in `env` or as secrets.

use crate::{checkpoints, gangs, metrics, template, wording::quoted};

const SET_FOR_EACH_TASK: &[&str] = &[
    "CUDA_VISIBLE_DEVICES",
    "MUSTER_JOB_ID",
    "MUSTER_ATTEMPT",
    "MUSTER_NODE",
    template::INDEX_VARIABLE,
    checkpoints::VARIABLE,
    metrics::VARIABLE,
];

pub fn is_well_formed(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c))
}

pub fn check(name: &str) -> Result<(), String> {
    if !is_well_formed(name) {
        return Err(format!(
            "{} is not a variable's name; use letters, digits and _, with no digit first",
            quoted(name)
        ));
    }
    if SET_FOR_EACH_TASK.contains(&name) || gangs::VARIABLES.contains(&name) || name.starts_with(template::PARAM_PREFIX)
    {
        return Err(format!("Muster sets {} itself; choose another name", quoted(name)));
    }
    Ok(())
}
