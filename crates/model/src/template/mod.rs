//! `{{index}}` and `{{NAME}}`: a task's values go in as text, and are never looked at again.

pub(crate) mod shell;
#[cfg(test)]
mod tests;

use crate::{Command, Params, TaskIndex};

pub const INDEX: &str = "index";
pub(crate) const INDEX_VARIABLE: &str = "MUSTER_TASK_INDEX";
pub(crate) const PARAM_PREFIX: &str = "MUSTER_PARAM_";
/// No column's name takes more.
const LONGEST_NAME_BYTES: usize = 512;

/// The variable that holds the value of `{{name}}`.
pub fn variable_name(name: &str) -> String {
    if name == INDEX {
        return INDEX_VARIABLE.to_owned();
    }
    let plain = name.chars().map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_uppercase() } else { '_' });
    PARAM_PREFIX.chars().chain(plain).collect()
}

/// The name, known or not, if `text` starts with `{{name}}`.
fn name_at(text: &str) -> Option<&str> {
    let inside = text.strip_prefix("{{")?;
    let end = inside.bytes().take(LONGEST_NAME_BYTES + 1).position(|byte| matches!(byte, b'{' | b'}'))?;
    inside[end..].starts_with("}}").then(|| &inside[..end])
}

/// Every `{{name}}` of `text`, known or not, with its offset.
pub(crate) fn placeholders(text: &str) -> impl Iterator<Item = (usize, &str)> {
    text.match_indices('{').filter_map(|(at, _)| Some((at, name_at(&text[at..])?)))
}

/// Replaces each `{{name}}` for which `value` has something.
pub(crate) fn fill(text: &str, value: impl Fn(&str) -> Option<String>) -> String {
    let (mut filled, mut copied) = (String::new(), 0);
    for (at, name) in placeholders(text) {
        if let Some(value) = value(name) {
            filled.push_str(&text[copied..at]);
            filled.push_str(&value);
            copied = at + name.len() + "{{}}".len();
        }
    }
    filled + &text[copied..]
}

#[derive(Clone, Copy, Debug)]
pub struct Values<'a> {
    pub index: TaskIndex,
    pub params: &'a Params,
}

impl Values<'_> {
    /// A shell's script refers to [`Self::variables`], which must be in its environment.
    pub fn argv(&self, command: &Command) -> Vec<String> {
        match command {
            Command::List(words) => words.iter().map(|word| self.text(word)).collect(),
            Command::Shell(script) => vec!["/bin/sh".to_owned(), "-c".to_owned(), shell::rewrite(script, self).script],
        }
    }

    pub fn text(&self, template: &str) -> String {
        fill(template, |name| self.get(name))
    }

    /// A glob in which each value matches only itself.
    pub fn pattern(&self, template: &str) -> String {
        let escape = |c: char| match c {
            '*' | '?' | '[' | ']' | '{' | '}' | ',' => format!("[{c}]"),
            '\\' => r"\\".to_owned(),
            _ => c.to_string(),
        };
        fill(template, |name| Some(self.get(name)?.chars().map(escape).collect()))
    }

    pub fn variables(&self) -> Vec<(String, String)> {
        let params = self.params.iter().map(|(name, value)| (variable_name(name), value.clone()));
        [(INDEX_VARIABLE.to_owned(), self.index.to_string())].into_iter().chain(params).collect()
    }

    fn get(&self, name: &str) -> Option<String> {
        if name == INDEX {
            return Some(self.index.to_string());
        }
        self.params.iter().find(|(known, _)| known == name).map(|(_, value)| value.clone())
    }
}
