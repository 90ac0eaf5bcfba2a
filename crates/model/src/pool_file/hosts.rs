//! The `hosts` of an `ssh` provider, with ranges such as `node[01-64]` and `rack[1-3,7]`.

use std::collections::BTreeSet;

use super::{Neighbours, Result, host_file};
use crate::{job_file::field::Field, limits, wording::quoted};

const LONGEST: usize = 255;

/// The entries as they were written, and the hosts that they stand for.
pub fn read(field: &Field, neighbours: Neighbours) -> Result<(Vec<String>, Vec<String>)> {
    let (mut written, mut hosts, mut seen) = (Vec::new(), Vec::new(), BTreeSet::new());
    let mut add = |pattern: &str| {
        let named = expand(pattern, limits::SSH_HOSTS - hosts.len());
        for host in named.map_err(|cause| format!("{} {cause}", quoted(pattern)))? {
            if !seen.insert(host.clone()) {
                return Err(format!("{} is repeated", quoted(&host)));
            }
            hosts.push(host);
        }
        written.push(pattern.to_owned());
        Ok(())
    };
    match field.members().as_deref() {
        None => {
            for item in field.items() {
                entries(item.filled_text()?).into_iter().try_for_each(&mut add).map_err(|cause| item.error(cause))?;
            }
        }
        Some([(key, path)]) if key == "file" => {
            let name = path.filled_text()?;
            let listed = neighbours(name).and_then(|bytes| host_file::entries(name, &bytes));
            for (place, entry) in listed.map_err(|cause| path.error(cause))? {
                add(&entry).map_err(|cause| path.error(format_args!("{place}: {cause}")))?;
            }
        }
        Some(_) => return Err(field.error("give a list of hosts, or {file: PATH} for a file of them")),
    }
    if hosts.is_empty() {
        return Err(field.error("the list is empty; name at least one host"));
    }
    Ok((written, hosts))
}

pub fn without_comment(line: &str) -> &str {
    line.split('#').next().unwrap_or_default().trim().trim_end_matches([',', ';']).trim_end()
}

/// Of a list that was pasted as one value: its lines, or what commas or semicolons part in its only line.
fn entries(text: &str) -> Vec<&str> {
    let mut entries: Vec<_> = text.lines().map(without_comment).filter(|line| !line.is_empty()).collect();
    if let [line] = entries[..] {
        let mut is_in_range = false;
        let parts = line.split(|c: char| {
            is_in_range = c == '[' || (is_in_range && c != ']');
            !is_in_range && matches!(c, ',' | ';')
        });
        entries = parts.map(str::trim).filter(|part| !part.is_empty()).collect();
    }
    entries
}

/// An error completes a sentence that starts with the pattern.
fn expand(pattern: &str, room: usize) -> std::result::Result<Vec<String>, String> {
    // `ssh` would take a leading `-` for an option.
    if pattern.starts_with('-') || pattern.len() > LONGEST {
        return Err(not_a_host());
    }
    let (mut hosts, mut rest) = (vec![String::new()], pattern);
    while !rest.is_empty() {
        let (pieces, after) = match rest.strip_prefix('[') {
            Some(inside) => {
                let (ranges, after) = inside.split_once(']').ok_or_else(not_a_range)?;
                (numbers(ranges)?, after)
            }
            None => {
                let (text, after) = rest.split_at(rest.find('[').unwrap_or(rest.len()));
                if !text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.@:%/".contains(c)) {
                    return Err(not_a_host());
                }
                (vec![text.to_owned()], after)
            }
        };
        if hosts.len() * pieces.len() > room {
            return Err(too_many());
        }
        hosts = hosts.iter().flat_map(|start| pieces.iter().map(move |piece| format!("{start}{piece}"))).collect();
        rest = after;
    }
    Ok(hosts)
}

/// Each is as wide as the first number of its range was written.
fn numbers(ranges: &str) -> std::result::Result<Vec<String>, String> {
    let number = |text: &str| text.parse::<u32>().ok().filter(|_| !text.starts_with('+')).ok_or_else(not_a_range);
    let mut numbers = Vec::new();
    for range in ranges.split(',').map(str::trim) {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (width, first, last) = (first.len(), number(first)?, number(last)?);
        if numbers.len() + last.checked_sub(first).ok_or_else(not_a_range)? as usize >= limits::SSH_HOSTS {
            return Err(too_many());
        }
        numbers.extend((first..=last).map(|number| format!("{number:0width$}")));
    }
    Ok(numbers)
}

fn not_a_host() -> String {
    "is not a host; write one to an entry or line, like node7, ubuntu@node7 or node[01-64]".to_owned()
}

fn not_a_range() -> String {
    "has a range that cannot be read; write it like node[01-64] or node[1-3,7]".to_owned()
}

fn too_many() -> String {
    format!("makes more than the limit of {} hosts in a pool", crate::number(limits::SSH_HOSTS as u64))
}
