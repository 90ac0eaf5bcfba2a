//! One value of a job with the place that it came from, so that a flag and a key share their checks.

use std::{fmt::Display, str::FromStr, sync::Arc};

use super::JobFileError;
use crate::{
    document::{self, Node, Value},
    units,
    wording::{place, quoted},
};

#[derive(Clone, Debug)]
pub enum Source {
    File(Arc<str>),
    Flag,
}

#[derive(Clone, Debug)]
pub struct Field {
    pub key: &'static str,
    pub source: Source,
    pub node: Node,
}

fn typed(text: &str) -> Node {
    Node { line: 0, value: Value::Scalar { text: text.into(), plain: false } }
}

impl Field {
    /// The keys of a file that have a value. `kind` and `example` tell a user what such a file is like.
    pub fn all_in(
        file_name: &str,
        bytes: &[u8],
        kind: &str,
        example: &str,
        known_key: fn(&str) -> Result<&'static str, String>,
    ) -> Result<Vec<Self>, JobFileError> {
        let error = |line, cause: &str| JobFileError::new(&place(file_name, line), cause);
        let root = document::parse(file_name, bytes)
            .map_err(|fault| JobFileError { too_large: fault.too_large, ..error(fault.line, &fault.cause) })?
            .ok_or_else(|| {
                error(None, &format!("the file is empty; a {kind} needs at least a line like `{example}`"))
            })?;
        let Value::Map(entries) = &root.value else {
            return Err(error(Some(root.line), &format!("a {kind} file is a map of keys to values, like `{example}`")));
        };
        let (source, mut fields) = (Source::File(file_name.into()), Vec::new());
        for entry in entries.iter() {
            let key = known_key(&entry.key).map_err(|cause| error(Some(entry.line), &cause))?;
            if !entry.node.is_null() {
                let node = Node { line: entry.line, value: entry.node.value.clone() };
                fields.push(Self { key, source: source.clone(), node });
            }
        }
        Ok(fields)
    }

    /// Refuses the first mark that an import has left for its user.
    pub fn check_filled<'a>(fields: impl IntoIterator<Item = &'a Self>) -> Result<(), JobFileError> {
        let marks = fields.into_iter().filter_map(|field| match &field.source {
            Source::File(name) => Some((crate::blank::first_under(field.key, &field.node)?, name)),
            Source::Flag => None,
        });
        marks.min().map_or(Ok(()), |((line, cause), name)| Err(JobFileError::new(&place(name, Some(line)), cause)))
    }

    pub fn flag(key: &'static str, value: &str) -> Self {
        Self { key, source: Source::Flag, node: typed(value) }
    }

    pub fn flags(key: &'static str, values: &[String]) -> Self {
        let value = Value::List(values.iter().map(|value| typed(value)).collect());
        Self { key, source: Source::Flag, node: Node { line: 0, value } }
    }

    pub fn error(&self, cause: impl Display) -> JobFileError {
        let place = match (&self.source, self.key) {
            (Source::File(name), key) => format!("{}: {key}", place(name, Some(self.node.line))),
            (Source::Flag, "command") => "command".to_owned(),
            (Source::Flag, "labels") => "--label".to_owned(),
            (Source::Flag, "inputs") => "--input".to_owned(),
            (Source::Flag, "outputs") => "--output".to_owned(),
            (Source::Flag, "volumes") => "--volume".to_owned(),
            (Source::Flag, key) => format!("--{}", key.replace('_', "-")),
        };
        JobFileError::new(&place, cause)
    }

    fn part(&self, node: Node) -> Self {
        Self { key: self.key, source: self.source.clone(), node }
    }

    pub fn text(&self) -> Result<&str, JobFileError> {
        match &self.node.value {
            Value::Scalar { text, .. } if text.contains('\0') => Err(self.error("a value cannot hold a NUL byte")),
            Value::Scalar { text, .. } => Ok(text),
            Value::List(_) => Err(self.error("found a list where one value belongs; if it is text, quote it")),
            Value::Map(_) => Err(self.error("found a map where one value belongs; if it is text, quote it")),
        }
    }

    pub fn filled_text(&self) -> Result<&str, JobFileError> {
        Some(self.text()?).filter(|text| !text.trim().is_empty()).ok_or_else(|| self.error("the value is empty"))
    }

    pub fn parse<T: FromStr<Err: Display>>(&self) -> Result<T, JobFileError> {
        self.text()?.parse().map_err(|error| self.error(error))
    }

    pub fn whole<T: FromStr + PartialOrd + Display>(&self, least: T, most: T) -> Result<T, JobFileError> {
        units::whole(self.text()?, least, most).map_err(|error| self.error(error))
    }

    pub fn boolean(&self) -> Result<bool, JobFileError> {
        match self.text()?.trim().to_lowercase().as_str() {
            "true" | "yes" | "on" => Ok(true),
            "false" | "no" | "off" => Ok(false),
            _ => Err(self.error(format_args!("{} is neither true nor false", quoted(self.text()?)))),
        }
    }

    /// Anything but a list is a list of one.
    pub fn items(&self) -> Vec<Self> {
        match &self.node.value {
            Value::List(items) => items.iter().map(|item| self.part(item.clone())).collect(),
            _ => vec![self.clone()],
        }
    }

    /// Sorted and without repeats, from a list or from `1,2,3`.
    pub fn numbers<T: FromStr + Ord + Display + Copy>(&self, least: T, most: T) -> Result<Vec<T>, JobFileError> {
        let mut numbers = Vec::new();
        for item in self.items() {
            for text in item.text()?.split(',') {
                numbers.push(units::whole(text, least, most).map_err(|error| item.error(error))?);
            }
        }
        numbers.sort_unstable();
        numbers.dedup();
        Ok(numbers)
    }

    /// `None` if this is not a map.
    pub fn members(&self) -> Option<Vec<(String, Self)>> {
        let Value::Map(entries) = &self.node.value else { return None };
        let members = entries.iter().map(|entry| {
            (entry.key.to_string(), self.part(Node { line: entry.line, value: entry.node.value.clone() }))
        });
        Some(members.collect())
    }

    /// A map, or a list of `NAME=VALUE`.
    pub fn pairs(&self) -> Result<Vec<(String, Self)>, JobFileError> {
        if matches!(self.node.value, Value::Scalar { .. }) {
            return Err(self.error("found one value where a map belongs; write it like {NAME: value}"));
        }
        let split = |item: &Self| {
            let text = item.text()?;
            let (name, value) =
                text.split_once('=').ok_or_else(|| item.error(format_args!("{} is not NAME=VALUE", quoted(text))))?;
            Ok((name.to_owned(), item.part(Node { line: item.node.line, ..typed(value) })))
        };
        self.members().map_or_else(|| self.items().iter().map(split).collect(), Ok)
    }
}
