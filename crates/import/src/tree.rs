//! A YAML source, and what became of each value in it. Reading a value accounts for nothing, and the account walks
//! the source itself, so a value that no translator has claimed is listed as left.

use std::{cell::RefCell, collections::BTreeMap, str::FromStr};

use muster_model::document::{self, Node, Value};

use crate::{Fate, ImportError, Setting, Source, Yaml};

const UNKNOWN: &str = "the import does not know this setting, or this form of it";
const EMPTY: &str = "empty";

pub struct Tree {
    pub name: String,
    root: Option<Node>,
    /// By the positions that lead to a value.
    fates: RefCell<BTreeMap<Vec<usize>, (Fate, String)>>,
}

/// A place in a tree, where there may be nothing.
#[derive(Clone)]
pub struct At<'a> {
    tree: &'a Tree,
    node: Option<&'a Node>,
    path: Vec<usize>,
    line: u64,
}

impl Tree {
    pub fn parse(source: Source<'_>) -> Result<Self, ImportError> {
        let root = document::parse(source.name, source.bytes).map_err(|error| {
            // The reader quotes a tag, which may be a password that starts with `!`.
            let is_tag = error.cause.contains("as a tag");
            let cause = if is_tag { "YAML reads a value that starts with ! as a tag; quote it" } else { &error.cause };
            ImportError::new(source.name, error.line, cause)
        })?;
        Ok(Self { name: source.name.to_owned(), root, fates: RefCell::default() })
    }

    pub fn root(&self) -> At<'_> {
        At { tree: self, node: self.root.as_ref(), path: Vec::new(), line: 1 }
    }

    /// Covers every value once.
    pub fn account(&self) -> Vec<Setting> {
        let mut settings = Vec::new();
        for (key, value) in self.root().entries() {
            self.account_for(&value, key, UNKNOWN, &mut settings);
        }
        settings
    }

    fn account_for(&self, at: &At, name: &str, reason: &str, settings: &mut Vec<Setting>) {
        let fates = self.fates.borrow();
        let own = fates.get(&at.path);
        let reason = own.map_or(reason, |(_, detail)| detail);
        let next = fates.range(at.path.clone()..).map(|(path, _)| path).find(|path| **path != at.path);
        if next.is_some_and(|path| path.starts_with(&at.path)) {
            for (key, value) in at.entries() {
                self.account_for(&value, &format!("{name}.{key}"), reason, settings);
            }
            for (position, item) in at.listed().iter().enumerate() {
                self.account_for(item, &format!("{name}[{position}]"), reason, settings);
            }
        } else if let Some((Fate::Translated, to)) = own {
            settings.push(Setting::translated(&self.name, at.line, name, to));
        } else {
            settings.push(Setting::left(&self.name, at.line, name, if at.is_hollow() { EMPTY } else { reason }));
        }
    }
}

impl<'a> At<'a> {
    fn child(&self, position: usize, line: u64, node: &'a Node) -> Self {
        Self { tree: self.tree, node: Some(node), path: [&self.path[..], &[position]].concat(), line }
    }

    /// `keys` has dots between its keys.
    pub fn get(&self, keys: &str) -> Self {
        keys.split('.').fold(self.clone(), |at, key| at.member(key))
    }

    pub fn member(&self, key: &str) -> Self {
        let found = self.entries().into_iter().find(|(known, _)| *known == key);
        found.map_or_else(|| self.nothing(), |(_, value)| value)
    }

    pub fn nothing(&self) -> Self {
        Self { node: None, ..self.clone() }
    }

    pub fn entries(&self) -> Vec<(&'a str, Self)> {
        let Some(Node { value: Value::Map(entries), .. }) = self.node else { return Vec::new() };
        entries.iter().enumerate().map(|(at, entry)| (&*entry.key, self.child(at, entry.line, &entry.node))).collect()
    }

    pub fn listed(&self) -> Vec<Self> {
        let Some(Node { value: Value::List(items), .. }) = self.node else { return Vec::new() };
        items.iter().enumerate().map(|(position, item)| self.child(position, item.line, item)).collect()
    }

    /// One value stands for a list of one.
    pub fn items(&self) -> Vec<Self> {
        let items = self.listed();
        if items.is_empty() && self.is_set() { vec![self.clone()] } else { items }
    }

    pub fn first(&self) -> Self {
        self.items().into_iter().next().unwrap_or_else(|| self.nothing())
    }

    pub fn exists(&self) -> bool {
        self.node.is_some()
    }

    pub fn is_set(&self) -> bool {
        self.node.is_some_and(|node| match &node.value {
            Value::Scalar { text, .. } => !node.is_null() && !text.trim().is_empty(),
            Value::List(items) => !items.is_empty(),
            Value::Map(entries) => !entries.is_empty(),
        })
    }

    fn is_hollow(&self) -> bool {
        self.text().is_none()
            && self.entries().iter().map(|(_, value)| value).chain(&self.listed()).all(Self::is_hollow)
    }

    /// This place if it has a value, and else the other.
    pub fn or(self, other: Self) -> Self {
        if self.is_set() {
            other.leave("another setting takes its place");
            self
        } else {
            other
        }
    }

    pub fn text(&self) -> Option<&'a str> {
        match &self.node.filter(|_| self.is_set())?.value {
            Value::Scalar { text, .. } => Some(text.trim()),
            _ => None,
        }
    }

    pub fn is(&self, word: &str) -> bool {
        self.text().is_some_and(|text| text.eq_ignore_ascii_case(word))
    }

    /// These tools read YAML 1.1.
    pub fn flag(&self) -> Option<bool> {
        let is_any = |words: [&str; 3]| words.iter().any(|word| self.is(word));
        is_any(["true", "yes", "on"]).then_some(true).or(is_any(["false", "no", "off"]).then_some(false))
    }

    pub fn number<T: FromStr>(&self) -> Option<T> {
        let text = self.text()?.replace('_', "");
        let number = text.strip_suffix(".0").unwrap_or(&text).parse().ok();
        if number.is_none() {
            self.leave("it is not a number that this setting takes");
        }
        number
    }

    pub fn take(&self, to: &str) -> Option<&'a str> {
        self.text().inspect(|_| self.claim(to))
    }

    pub fn take_number<T: FromStr>(&self, to: &str) -> Option<T> {
        self.number().inspect(|_| self.claim(to))
    }

    pub fn take_flag(&self, to: &str) -> Option<bool> {
        self.flag().inspect(|_| self.claim(to))
    }

    pub fn take_texts(&self, to: &str) -> Vec<&'a str> {
        self.items().iter().filter_map(|item| item.take(to)).collect()
    }

    /// A name or an id, unless the source has none, or only a placeholder such as `<pool id>`.
    pub fn take_word(&self, to: &str) -> Option<&'a str> {
        let text = self.text()?;
        if text.contains(|c: char| c.is_whitespace() || c == '<') || text.contains("YOUR_") || text.contains("...") {
            self.leave("it is a placeholder");
            return None;
        }
        self.take(to)
    }

    pub fn word_or_blank(&self, to: &str, wanted: &str) -> Yaml {
        match (self.take_word(to), self.text()) {
            (Some(word), _) => word.into(),
            (None, Some(text)) => Yaml::blank(wanted).noted(format!("The source has: {text}")),
            (None, None) => Yaml::blank(wanted),
        }
    }

    /// A scalar as it was typed, and anything else as JSON.
    pub fn take_as_text(&self, to: &str) -> String {
        self.take_whole(to);
        match self.node {
            Some(node @ Node { value: Value::Scalar { text, .. }, .. }) if !node.is_null() => text.to_string(),
            Some(node) if !node.is_null() => node.to_json_text(),
            _ => String::new(),
        }
    }

    pub fn take_whole(&self, to: &str) -> Yaml {
        match self.node.map(|node| &node.value) {
            Some(Value::Map(_)) if self.is_set() => {
                Yaml::map(self.entries().iter().map(|(key, value)| (*key, value.take_whole(to))))
            }
            Some(Value::List(_)) if self.is_set() => Yaml::list(self.listed().iter().map(|item| item.take_whole(to))),
            _ => {
                self.claim(to);
                self.flag().map_or_else(|| self.text().unwrap_or_default().into(), Yaml::text)
            }
        }
    }

    /// Private, and only ever called for a leaf: a claim on a map would cover keys that nobody has read.
    fn claim(&self, to: &str) {
        if self.exists() {
            self.tree.fates.borrow_mut().insert(self.path.clone(), (Fate::Translated, to.to_owned()));
        }
    }

    /// Gives the reason for all under this place that is not taken, and has none of its own.
    pub fn leave(&self, reason: &str) {
        if self.exists() {
            self.tree.fates.borrow_mut().entry(self.path.clone()).or_insert_with(|| (Fate::Left, reason.to_owned()));
        }
    }

    /// Also for what had been taken.
    pub fn take_back(&self, reason: &str) {
        self.tree.fates.borrow_mut().retain(|path, _| !(self.exists() && path.starts_with(&self.path)));
        self.leave(reason);
    }

    /// Each reason is for several keys, with spaces between them.
    pub fn leave_all(&self, reasons: &[(&str, &str)]) {
        for (keys, reason) in reasons {
            keys.split(' ').for_each(|key| self.get(key).leave(reason));
        }
    }

    pub fn error(&self, cause: impl std::fmt::Display) -> ImportError {
        ImportError::new(&self.tree.name, Some(self.line), cause)
    }
}
