//! A file of hosts, as `hosts: {file: PATH}` names it: one to a line, or a column of a table.

use super::hosts;
use crate::{
    each::{LINE, Reader, title},
    wording::{has_extension, place, quoted},
};

/// In order of preference.
const COLUMNS: &[&str] = &["host", "hosts", "hostname", "hostnames", "address", "ip", "ipaddress", "node", "name"];
/// Further words that head a list.
const HEADINGS: &[&str] =
    &["addresses", "ips", "ipaddresses", "privateip", "publicip", "nodes", "nodename", "names", "servers", "machines"];
/// These may head a list, or be a machine's name.
const UNCLEAR: &[&str] = &["node", "server", "machine"];
const SEPARATORS: [char; 3] = [',', ';', '\t'];

fn position(words: &[&str], text: &str) -> Option<usize> {
    let letters = text.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
    words.iter().position(|known| *known == letters)
}

fn rank(column: &str) -> Option<usize> {
    position(COLUMNS, column)
}

/// A spreadsheet saves a table of tabs as `.txt`. No host has a separator in its name, so its header gives it away.
fn has_header_of_table(file_name: &str, bytes: &[u8]) -> bool {
    let is_header = |line: &str| {
        let cells: Vec<_> = line.split(SEPARATORS).collect();
        cells.len() > 1 && cells.into_iter().any(|cell| rank(cell).is_some() && position(UNCLEAR, cell).is_none())
    };
    let lines = Reader::new(file_name, bytes).ok().filter(|reader| reader.columns() == [LINE]);
    let lines = lines.into_iter().flatten().take(title::LINES).flatten();
    for row in lines {
        // A spreadsheet fills a title's row with empty cells.
        let (line, is_padded) = (hosts::without_comment(&row[0]), row[0].ends_with(SEPARATORS));
        if is_header(line) || !(line.is_empty() || is_padded || is_title(line)) {
            return is_header(line);
        }
    }
    false
}

/// Unlike a host that has words after it, such as `gpu1 slots=4`.
fn is_title(line: &str) -> bool {
    line.contains(' ') && !line.contains('=')
}

/// Each entry with its place in the file.
pub fn entries(file_name: &str, bytes: &[u8]) -> Result<Vec<(String, String)>, String> {
    let is_named_table = has_extension(file_name, "csv") || has_extension(file_name, "tsv");
    let is_table = is_named_table || has_header_of_table(file_name, bytes);
    let open = if is_table && !is_named_table { Reader::of_table } else { Reader::wanting };
    let mut reader = open(file_name, bytes, &|name| rank(name).is_some()).map_err(|error| error.to_string())?;
    let ranked = reader.columns().iter().enumerate().filter_map(|(at, name)| Some((rank(name)?, at)));
    let column = match ranked.min() {
        Some((_, at)) => at,
        None if !is_table && reader.columns().len() == 1 => 0,
        None => {
            let header = place(file_name, Some(reader.header_line()));
            let fix = match is_table && !is_named_table {
                true => "remove what is above the header",
                false => "name it so in a header, or use a .txt file",
            };
            return Err(format!("{header}: no column is named `host`; {fix}"));
        }
    };
    let (mut entries, mut may_head) = (Vec::<(String, String)>::new(), true);
    while let Some(row) = reader.next() {
        let row = row.map_err(|error| error.to_string())?;
        let entry = hosts::without_comment(&row[column]);
        if entry.is_empty() {
            continue;
        }
        let at = place(file_name, Some(reader.line()));
        let is_unclear = position(UNCLEAR, entry).is_some();
        let looks_like_heading = !is_unclear && (rank(entry).is_some() || position(HEADINGS, entry).is_some());
        let is_heading = may_head && looks_like_heading;
        if let (false, true, [(_, above)]) = (may_head || is_table, looks_like_heading, &entries[..])
            && !above.contains(' ')
        {
            let fix = "remove what is above it, or else move it down";
            return Err(format!("{at}: {} may be a heading under a title, or a host; {fix}", quoted(entry)));
        }
        if is_heading && is_table {
            return Err(format!("{at}: {} looks like a header; remove what is above it", quoted(entry)));
        }
        if may_head && is_unclear && !is_table {
            let fix = "remove it, or else put a line `host` above it";
            return Err(format!("{at}: {} may be a heading or a host; {fix}", quoted(entry)));
        }
        // A title that no heading follows stays, and is refused as a host.
        may_head &= !is_heading && !is_table && is_title(entry);
        match is_heading {
            true => entries.clear(),
            false => entries.push((at, entry.to_owned())),
        }
    }
    Ok(entries)
}
