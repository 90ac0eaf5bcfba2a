//! A YAML or JSON file as a tree in which every value has its line, and scalars stay as typed.

mod builder;
#[cfg(test)]
mod tests;

use std::{borrow::Cow, sync::Arc};

use granit_parser::{ErrorKind, Event, Parser, ScalarStyle, ScanError, Tag};

use self::builder::{Builder, Collection};
use crate::{
    json_tokens::{self, Tokens},
    limits,
    wording::{has_extension, quoted},
};

/// Cheap to clone, so an alias costs nothing.
#[derive(Clone, Debug)]
pub struct Node {
    pub line: u64,
    pub value: Value,
}

#[derive(Clone, Debug)]
pub enum Value {
    /// `plain` is without quotes.
    Scalar {
        text: Arc<str>,
        plain: bool,
    },
    List(Arc<[Node]>),
    Map(Arc<[Entry]>),
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub key: Arc<str>,
    pub line: u64,
    pub node: Node,
}

impl Node {
    /// Where text is wanted, as in `[ls, ~]`, these words are text like any other.
    pub fn is_null(&self) -> bool {
        matches!(&self.value, Value::Scalar { text, plain: true } if matches!(&**text, "" | "~" | "null" | "Null" | "NULL"))
    }

    pub fn to_json_text(&self) -> String {
        let string = |text: &str| serde_json::Value::from(text).to_string();
        match &self.value {
            Value::Scalar { text, plain: true } if Tokens::new(text).is_ok() => text.to_string(),
            Value::Scalar { text, .. } => string(text),
            Value::List(items) => format!("[{}]", items.iter().map(Self::to_json_text).collect::<Vec<_>>().join(",")),
            Value::Map(entries) => {
                let pairs = entries.iter().map(|entry| format!("{}:{}", string(&entry.key), entry.node.to_json_text()));
                format!("{{{}}}", pairs.collect::<Vec<_>>().join(","))
            }
        }
    }
}

#[derive(Debug)]
pub struct DocumentError {
    pub line: Option<u64>,
    pub cause: String,
    pub too_large: bool,
}

impl DocumentError {
    fn at(line: u64, cause: impl Into<String>) -> Self {
        Self { line: Some(line), cause: cause.into(), too_large: false }
    }

    fn too_deep(line: u64) -> Self {
        Self::at(line, format!("nested deeper than the limit of {} levels", limits::JOB_FILE_DEPTH))
    }
}

/// `None` is a file with nothing in it but comments.
pub fn parse(file_name: &str, bytes: &[u8]) -> Result<Option<Node>, DocumentError> {
    if bytes.len() as u64 > limits::JOB_FILE.0 {
        let cause = format!("the file is larger than the limit of {}", limits::JOB_FILE);
        return Err(DocumentError { line: None, cause, too_large: true });
    }
    let text = decode(bytes)?;
    // YAML refuses some JSON (long keys, raw DEL), and would take a `// comment` in a broken JSON file for a value.
    match Tokens::new(&text) {
        Ok(tokens) => read_json(&text, tokens),
        Err(error) if has_extension(file_name, "json") => {
            Err(DocumentError::at(error.line() as u64, json_tokens::cause(&error)))
        }
        Err(_) => read_yaml(&text),
    }
}

fn line_breaks(text: &[u8]) -> u64 {
    text.iter().filter(|byte| **byte == b'\n').count() as u64
}

fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, DocumentError> {
    let (text, _, malformed) = crate::encoding::of(bytes).decode(bytes);
    let spoiled = |c: char| c == '\0' || (malformed && c == char::REPLACEMENT_CHARACTER);
    match text.find(spoiled) {
        Some(at) => Err(DocumentError::at(
            1 + line_breaks(&text.as_bytes()[..at]),
            "the line has a NUL byte or is not valid text; save the file as UTF-8 text",
        )),
        None => Ok(text),
    }
}

fn read_json(text: &str, tokens: Tokens<'_>) -> Result<Option<Node>, DocumentError> {
    let mut builder = Builder::default();
    let (mut line, mut counted) = (1, 0);
    for (at, token) in tokens {
        line += line_breaks(&text.as_bytes()[counted..at]);
        counted = at;
        match token {
            "[" => builder.open(line, Collection::List, None)?,
            "{" => builder.open(line, Collection::Map, None)?,
            "]" | "}" => builder.close()?,
            _ => {
                let scalar = json_tokens::text(token).map_err(|cause| DocumentError::at(line, cause))?;
                builder.scalar(line, &scalar, !token.starts_with('"'), None)?;
            }
        }
    }
    Ok(builder.finish())
}

fn read_yaml(text: &str) -> Result<Option<Node>, DocumentError> {
    let mut builder = Builder::default();
    let anchor = |id: usize| (id > 0).then_some(id);
    for event in Parser::new_from_str(text) {
        let (event, span) = event.map_err(|error| syntax_error(text, &error))?;
        let line = span.start.line() as u64;
        let tagged = event.tag().map(|tag| check_tag(line, tag)).transpose()?.is_some();
        match event {
            Event::Scalar { value, style, anchor_id, .. } => {
                let plain = matches!(style, ScalarStyle::Plain { .. }) && !tagged;
                // The parser spells a value that was left out as `~`.
                let left_out = plain && value == "~" && span.slice(text) != Some("~");
                builder.scalar(line, if left_out { "" } else { &value }, plain, anchor(anchor_id))?;
            }
            Event::SequenceStart { anchor_id, .. } => builder.open(line, Collection::List, anchor(anchor_id))?,
            Event::MappingStart { anchor_id, .. } => builder.open(line, Collection::Map, anchor(anchor_id))?,
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => builder.close()?,
            Event::Alias { anchor_id, .. } => builder.alias(line, anchor_id)?,
            _ => {}
        }
    }
    Ok(builder.finish())
}

/// To drop a tag in silence would turn `! grep -q x file` into its opposite.
fn check_tag(line: u64, tag: &Tag) -> Result<(), DocumentError> {
    if matches!(tag.core_suffix(), Some("str" | "int" | "float" | "bool" | "seq" | "map")) {
        return Ok(());
    }
    Err(DocumentError::at(line, format!("YAML reads {} as a tag; if it is text, quote it", quoted(&tag.original()))))
}

fn syntax_error(text: &str, error: &ScanError) -> DocumentError {
    let line = error.marker().line();
    if matches!(error.kind(), ErrorKind::RecursionLimitExceeded) {
        return DocumentError::too_deep(line as u64);
    }
    let written = text.lines().nth(line.saturating_sub(1)).unwrap_or_default();
    let advice = if text.lines().take(line + 1).any(|line| line.contains(":\u{a0}") || line.starts_with('\u{a0}')) {
        "; a no-break space on or near this line is no space to YAML"
    } else if written.contains("{{") {
        "; if a value has {{...}} in it, quote it"
    } else if written.contains('*') || written.matches(": ").count() > 1 {
        "; if a value starts with * or has \": \" in it, quote it"
    } else {
        ""
    };
    DocumentError::at(line as u64, format!("not valid YAML: {}{advice}", error.info().replace(char::is_control, "?")))
}
