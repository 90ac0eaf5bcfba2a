//! A file of hosts, as `hosts: {file: PATH}` names it: one to a line, or a column of a table.

use super::hosts;
use crate::{
    each::Reader,
    wording::{has_extension, place},
};

/// In order of preference.
const COLUMNS: &[&str] = &["host", "hosts", "hostname", "hostnames", "address", "ip", "ipaddress", "node", "name"];

fn rank(column: &str) -> Option<usize> {
    let letters = column.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
    COLUMNS.iter().position(|known| *known == letters)
}

/// Each entry with its place in the file.
pub fn entries(file_name: &str, bytes: &[u8]) -> Result<Vec<(String, String)>, String> {
    let is_table = has_extension(file_name, "csv") || has_extension(file_name, "tsv");
    let mut reader = Reader::wanting(file_name, bytes, &|name| rank(name).is_some()).map_err(|e| e.to_string())?;
    let ranked = reader.columns().iter().enumerate().filter_map(|(at, name)| Some((rank(name)?, at)));
    let column = match ranked.min() {
        Some((_, at)) => at,
        None if !is_table && reader.columns().len() == 1 => 0,
        None => {
            let header = place(file_name, Some(reader.header_line()));
            return Err(format!("{header}: no column is named `host`; name it so in a header, or use a .txt file"));
        }
    };
    let mut entries = Vec::new();
    while let Some(row) = reader.next() {
        let row = row.map_err(|error| error.to_string())?;
        let entry = hosts::without_comment(&row[column]);
        let is_header = !is_table && entries.is_empty() && rank(entry).is_some_and(|rank| rank < 4);
        if !entry.is_empty() && !is_header {
            entries.push((place(file_name, Some(reader.line())), entry.to_owned()));
        }
    }
    Ok(entries)
}
