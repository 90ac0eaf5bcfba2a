//! The `hosts` of an `ssh` provider, with ranges such as `node[01-64]` and `rack[1-3,7]`.

use std::collections::BTreeSet;

use super::Result;
use crate::{job_file::field::Field, limits, wording::quoted};

const LONGEST: usize = 255;

/// The entries as they were written, and the hosts that they stand for.
pub fn read(field: &Field) -> Result<(Vec<String>, Vec<String>)> {
    let (mut written, mut hosts, mut seen) = (Vec::new(), Vec::new(), BTreeSet::new());
    for item in field.items() {
        let pattern = item.filled_text()?.trim();
        let named = expand(pattern, limits::SSH_HOSTS - hosts.len())
            .map_err(|cause| item.error(format_args!("{} {cause}", quoted(pattern))))?;
        for host in named {
            if !seen.insert(host.clone()) {
                return Err(item.error(format_args!("{} is repeated", quoted(&host))));
            }
            hosts.push(host);
        }
        written.push(pattern.to_owned());
    }
    if hosts.is_empty() {
        return Err(field.error("the list is empty; name at least one host"));
    }
    Ok((written, hosts))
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
    "is not a host; write one to an entry, like node7, ubuntu@node7 or node[01-64]".to_owned()
}

fn not_a_range() -> String {
    "has a range that cannot be read; write it like node[01-64] or node[1-3,7]".to_owned()
}

fn too_many() -> String {
    format!("makes more than the limit of {} hosts in a pool", crate::number(limits::SSH_HOSTS as u64))
}
