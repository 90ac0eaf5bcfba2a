//! A source's own text that a job would take for a template. A job file has no way to write it as text.

use muster_model::{blank, template::INDEX};

/// Puts a mark for `{{index}}`, and for each of the job's `parameters` in such braces.
pub fn mark(text: &str, parameters: &[String]) -> String {
    mark_between(text, parameters, "{{", "}}")
}

/// The same for one of Python's format strings, in which a brace is written twice.
pub fn mark_in_format(text: &str, parameters: &[String]) -> String {
    mark_between(text, parameters, "{{{{", "}}}}")
}

fn mark_between(text: &str, parameters: &[String], open: &str, close: &str) -> String {
    let is_filled = |name: &str| name == INDEX || parameters.iter().any(|known| known.eq_ignore_ascii_case(name));
    let marked =
        text.split_inclusive(close).map(|part| match part.strip_suffix(close).and_then(|p| p.rsplit_once(open)) {
            Some((before, name)) if is_filled(name) => {
                before.to_owned()
                    + &blank::mark(&format!("other text for {name} in double braces, which Muster expands"))
            }
            _ => part.to_owned(),
        });
    marked.collect()
}
