//! The mark that an imported file has for a value that only its user can know.

use crate::{
    document::{Entry, Node, Value},
    wording::quoted,
};

const START: &str = "<FILL IN: ";

pub fn mark(wanted: &str) -> String {
    format!("{START}{}>", wanted.replace(['<', '>', '\'', '"'], ""))
}

/// What the first mark in the text asks for.
pub fn find(text: &str) -> Option<&str> {
    Some(text.split_once(START)?.1.split_once('>')?.0)
}

/// The line of the first mark in a key's value, and why the file is refused.
pub(crate) fn first_under(key: &str, node: &Node) -> Option<(u64, String)> {
    match &node.value {
        Value::Scalar { text, .. } => in_text(key, node.line, text),
        Value::List(items) => items.iter().find_map(|item| first_under(key, item)),
        Value::Map(entries) => entries.iter().find_map(|Entry { key: inner, line, node }| {
            in_text(key, *line, inner).or_else(|| first_under(inner, &Node { line: *line, value: node.value.clone() }))
        }),
    }
}

fn in_text(key: &str, line: u64, text: &str) -> Option<(u64, String)> {
    let wanted: String = find(text)?.chars().filter(|c| !c.is_control()).take(200).collect();
    Some((line, format!("{} is still to be filled in; replace its mark with {wanted}", quoted(key))))
}
