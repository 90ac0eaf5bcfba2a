//! A file that an import writes.

use muster_model::blank;
use serde::Serialize;

use crate::{
    Setting, Yaml, account, secrets,
    yaml::{comment, write_map},
};

const LONGEST_NAME: usize = 60;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Job,
    Pool,
}

#[derive(Clone, Debug)]
pub struct Draft {
    pub kind: Kind,
    /// Of the file, without its ending.
    pub stem: String,
    /// The entry of a list in the source that it comes from, such as `jobs[0].tasks[2]`.
    pub entry: String,
    notes: Vec<String>,
    secrets: Vec<String>,
    entries: Vec<(String, Yaml)>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Written {
    /// A plain name, with no folder.
    pub name: String,
    pub kind: Kind,
    #[serde(skip)]
    pub text: String,
    pub blanks: Vec<Blank>,
    /// The names under its `secrets`.
    #[serde(skip)]
    pub secrets: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Blank {
    pub line: u64,
    pub wanted: String,
}

impl Draft {
    /// Any text will do for `name`, from which the file's is made.
    pub fn new(kind: Kind, name: &str) -> Self {
        Self {
            kind,
            stem: plain_name(name),
            entry: String::new(),
            notes: Vec::new(),
            secrets: Vec::new(),
            entries: Vec::new(),
        }
    }

    /// Adds a paragraph to the comment at the top.
    pub fn note(&mut self, text: impl Into<String>) {
        let text = text.into();
        if !self.notes.contains(&text) {
            self.notes.push(text);
        }
    }

    /// Starts the comment at the top with where the file comes from, and how to check it.
    pub fn introduce(&mut self, origin: &str) {
        let verb = if self.kind == Kind::Job { "submit" } else { "pool apply" };
        self.notes.insert(0, format!("From {origin}.\nCheck it with `muster {verb} --dry-run -f FILE`."));
    }

    /// Keys keep the order of their first setting. An empty list or map sets nothing.
    pub fn set(&mut self, key: &str, value: impl Into<Yaml>) {
        let value = value.into();
        match self.entries.iter_mut().find(|(known, _)| known == key) {
            _ if value.is_empty() => {}
            Some((_, former)) => *former = value,
            None => self.entries.push((key.to_owned(), value)),
        }
    }

    /// Sets `env`, but for the variables that plainly hold a secret, whose names go to `secrets`.
    pub fn set_env(&mut self, variables: impl IntoIterator<Item = (String, String)>) {
        let (hidden, plain): (Vec<_>, Vec<_>) =
            variables.into_iter().partition(|(name, value)| secrets::is_secret(name, value));
        self.set("env", Yaml::map(plain));
        self.set_secrets(hidden.into_iter().map(|(name, _)| name).collect());
    }

    pub fn set_secrets(&mut self, names: Vec<String>) {
        let advice = "Their values were not copied. Store each with `muster secret set NAME`.";
        self.set("secrets", Yaml::list(names.clone()).noted(advice));
        self.secrets = names;
    }

    fn is_of_another_entry(&self, setting: &Setting) -> bool {
        let mut parts = self.entry.split(['[', ']']).zip(setting.name.split(['[', ']']));
        // Keys and positions take turns.
        parts.position(|(own, other)| own != other).is_some_and(|at| at % 2 == 1)
    }

    /// The file, which ends with those of `settings` that were left.
    pub fn write(&self, settings: &[Setting]) -> Written {
        let mut text = String::new();
        for note in &self.notes {
            comment(&mut text, "", note, "");
        }
        if !text.is_empty() {
            text.push('\n');
        }
        write_map(&mut text, "", &self.entries);
        let mut blanks = Vec::new();
        for (line, text) in (1..).zip(text.lines()) {
            let marks = text.split_inclusive('>').filter_map(blank::find);
            blanks.extend(marks.map(|wanted| Blank { line, wanted: wanted.to_owned() }));
        }
        blanks.dedup();
        let own = Vec::from_iter(settings.iter().filter(|setting| !self.is_of_another_entry(setting)).cloned());
        for (source, lines) in account::left(&own) {
            text.push('\n');
            comment(&mut text, "", &format!("Not translated from {source}:"), "");
            lines.iter().for_each(|line| comment(&mut text, "", &format!("- {line}"), "  "));
        }
        let kind = if self.kind == Kind::Job { "job" } else { "pool" };
        Written {
            name: format!("{}.{kind}.yaml", self.stem),
            kind: self.kind,
            text,
            blanks,
            secrets: self.secrets.clone(),
        }
    }
}

/// Valid for a file, a pool and a cloud's machine.
pub fn plain_name(text: &str) -> String {
    let text = secrets::hide(text).to_ascii_lowercase();
    let words = Vec::from_iter(text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()));
    let mut name = if words.is_empty() { "imported".to_owned() } else { words.join("-") };
    name.truncate(LONGEST_NAME);
    name.trim_end_matches('-').to_owned()
}
