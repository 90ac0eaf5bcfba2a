//! An experiment's variables. Determined expands `$NAME` in their values, which a job's `env` does not.

use muster_model::secrets::check_name;

use crate::{secrets::is_secret, tree::At, variables::Variables};

/// Gives those that refer to another as lines of shell, for the start of the command.
pub fn read(given: &At, variables: &mut Variables) -> String {
    let mut lines = String::new();
    for (name, value) in given.entries() {
        variables.take(name, &value);
    }
    for item in given.listed() {
        match item.text().and_then(|text| text.split_once('=')) {
            Some((name, value)) if is_for_the_shell(name, value) => {
                item.take("command");
                lines += &format!("export {name}=\"{}\"\n", escaped(value));
            }
            _ => variables.assign(&item),
        }
    }
    lines
}

fn is_for_the_shell(name: &str, value: &str) -> bool {
    let refers = value.match_indices('$').any(|(at, _)| starts_with_reference(&value[at..]));
    refers && check_name(name).is_ok() && !name.contains(['.', '-']) && !is_secret(name, value)
}

/// `$NAME` or `${NAME}`.
fn starts_with_reference(text: &str) -> bool {
    let is_in_name = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let name = match text.strip_prefix("${") {
        Some(rest) => Some(rest).filter(|rest| rest.trim_start_matches(is_in_name).starts_with('}')),
        None => text.strip_prefix('$'),
    };
    name.is_some_and(|name| name.starts_with(|c: char| is_in_name(c) && !c.is_ascii_digit()))
}

/// For double quotes, in which only the references then have a meaning.
fn escaped(value: &str) -> String {
    let needs_escape = |at: usize, c: char| "\"\\`$".contains(c) && !starts_with_reference(&value[at..]);
    value.char_indices().flat_map(|(at, c)| needs_escape(at, c).then_some('\\').into_iter().chain([c])).collect()
}
