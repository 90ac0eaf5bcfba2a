//! The entries of `prepare` and `checks`.

use super::{Result, above_zero, within_limit};
use crate::{
    Check, Span, Step,
    job_file::{field::Field, keys},
    wording::{quoted, unknown_key},
};

pub const STEP_KEYS: &[&str] = &["run", "name", "timeout"];
pub const CHECK_KEYS: &[&str] = &["run", "name", "timeout", "every"];
const STEP_TIMEOUT: Span = Span::minutes(10);
const CHECK_TIMEOUT: Span = Span::seconds(10);
const CHECK_EVERY: Span = Span::seconds(30);

pub fn prepare(field: &Field) -> Result<Vec<Step>> {
    Ok(read(field, STEP_KEYS, STEP_TIMEOUT)?.into_iter().map(|entry| entry.step).collect())
}

pub fn checks(field: &Field) -> Result<Vec<Check>> {
    read(field, CHECK_KEYS, CHECK_TIMEOUT)
}

fn read(field: &Field, known: &[&'static str], timeout: Span) -> Result<Vec<Check>> {
    let mut entries = Vec::<Check>::new();
    for (position, item) in (1..).zip(within_limit(field, field.items())?) {
        let step = Step { name: u32::to_string(&position), run: String::new(), timeout };
        let mut entry = Check { step, every: CHECK_EVERY };
        for (key, value) in item.members().unwrap_or_else(|| vec![("run".to_owned(), item.clone())]) {
            let key = *known.iter().find(|known| **known == key).ok_or_else(|| value.error(unknown(&key, known)))?;
            match (key, Field { key, ..value }) {
                (_, value) if value.node.is_null() => {}
                ("name", value) => entry.step.name = keys::name(&value)?,
                ("run", value) => entry.step.run = keys::argument(&value)?,
                ("timeout", value) => entry.step.timeout = above_zero(&value)?,
                (_, value) => entry.every = above_zero(&value)?,
            }
        }
        if entry.step.run.trim().is_empty() {
            return Err(item.error(format_args!("entry {position} has no command; add `run: ...`")));
        }
        if entries.iter().any(|earlier| earlier.step.name == entry.step.name) {
            return Err(item.error(format_args!("two entries are named {}; rename one", quoted(&entry.step.name))));
        }
        entries.push(entry);
    }
    Ok(entries)
}

fn unknown(key: &str, known: &[&'static str]) -> String {
    match key {
        "every" => "only a check has `every`; move the entry to `checks`, or remove the key".to_owned(),
        "command" | "cmd" | "script" => format!("unknown key {}; the nearest valid key is `run`", quoted(key)),
        _ if key.contains(' ') => {
            format!("YAML reads {} as a key; if it is part of a command, quote the command", quoted(key))
        }
        _ => unknown_key(key, known),
    }
}
