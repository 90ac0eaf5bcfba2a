//! Names of nodes, pools and tokens, and labels.

use crate::wording::quoted;

const LONGEST: usize = 128;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct BadName(String);

/// A name that passes is safe in a URL's path and as a file name. `kind` is a word such as `node`.
pub fn check(kind: &str, name: &str) -> Result<(), BadName> {
    check_with(kind, name, "-_.@")
}

fn check_with(kind: &str, name: &str, punctuation: &str) -> Result<(), BadName> {
    let starts_well = name.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_');
    if starts_well
        && name.len() <= LONGEST
        && name.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
    {
        return Ok(());
    }
    Err(BadName(format!(
        "{} is not a valid {kind} name; use 1 to {LONGEST} ASCII letters, digits or any of {punctuation} and start \
         with a letter or a digit",
        quoted(name)
    )))
}

/// Reads `NAME=VALUE`.
pub fn label(assignment: &str) -> Result<(String, String), BadName> {
    let Some((name, value)) = assignment.split_once('=') else {
        return Err(BadName(format!("{} is not a label; write NAME=VALUE", quoted(assignment))));
    };
    check_label(name, value)?;
    Ok((name.to_owned(), value.to_owned()))
}

pub fn check_label(name: &str, value: &str) -> Result<(), BadName> {
    check_with("label", name, "-_./")?;
    if !is_printable(value) {
        return Err(BadName(format!("the value of label {name} must be 1 to {LONGEST} printable characters")));
    }
    Ok(())
}

/// Whether free text is short enough for a table, and harmless on a terminal.
pub(crate) fn is_printable(text: &str) -> bool {
    (1..=LONGEST).contains(&text.chars().count()) && !text.contains(char::is_control)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_safe_as_a_path() {
        for name in ["gpu-7", "node1.example.org", "ada@lab", "_apt", "7"] {
            assert_eq!(check("node", name), Ok(()));
        }
        for name in ["", ".", "..", "-f", "a/b", "a b", "a?b", "a%2f", "é", "a\n", &"n".repeat(129)] {
            assert!(check("node", name).is_err(), "{name}");
        }
    }

    #[test]
    fn a_label_splits_at_its_first_equals_sign() {
        assert_eq!(label("example.org/disk=a=b c"), Ok(("example.org/disk".into(), "a=b c".into())));
        for assignment in ["disk", "=ssd", "disk=", "a b=c", "disk=\x1b[2J"] {
            assert!(label(assignment).is_err(), "{assignment}");
        }
    }
}
