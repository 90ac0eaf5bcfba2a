//! What `--json` prints.

use serde::Serialize;

use super::print;
use crate::failure::{Failure, Result};

pub fn print_json(value: &impl Serialize) -> Result<()> {
    print(serde_json::to_string_pretty(value).map_err(Failure::usage)? + "\n")
}

pub fn print_json_line(value: &impl Serialize) -> Result<()> {
    print(serde_json::to_string(value).map_err(Failure::usage)? + "\n")
}

/// One array, printed a page at a time. One that a failure cut short is not valid JSON, as it should be.
#[derive(Default)]
pub struct JsonArray {
    is_open: bool,
}

impl JsonArray {
    pub fn extend(&mut self, entries: &[impl Serialize]) -> Result<()> {
        let mut page = Vec::new();
        for entry in entries {
            page.extend(if std::mem::replace(&mut self.is_open, true) { b",\n" } else { b"[\n" });
            serde_json::to_writer(&mut page, entry).map_err(Failure::usage)?;
        }
        print(page)
    }

    pub fn finish(self) -> Result<()> {
        print(if self.is_open { "\n]\n" } else { "[]\n" })
    }
}
