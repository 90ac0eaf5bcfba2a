//! The values of a written file, and their text. All text passes through here, so it stays text and loses its secrets.

use muster_model::blank;

use crate::{
    account::{is_unprintable, printable},
    secrets,
};

const COMMENT_WIDTH: usize = 110;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Yaml {
    Text(String),
    List(Vec<Yaml>),
    Map(Vec<(String, Yaml)>),
    /// With a comment above its key or item.
    Noted(String, Box<Yaml>),
}

impl Yaml {
    pub fn text(value: impl ToString) -> Self {
        Self::Text(value.to_string())
    }

    /// A value that only the user can know. The file is refused until it is filled in.
    pub fn blank(wanted: &str) -> Self {
        Self::Text(blank::mark(wanted))
    }

    pub fn list(items: impl IntoIterator<Item = impl Into<Yaml>>) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }

    pub fn map(entries: impl IntoIterator<Item = (impl Into<String>, impl Into<Yaml>)>) -> Self {
        Self::Map(entries.into_iter().map(|(key, value)| (key.into(), value.into())).collect())
    }

    pub fn noted(self, comment: impl Into<String>) -> Self {
        Self::Noted(comment.into(), Box::new(self))
    }

    pub fn is_empty(&self) -> bool {
        match self {
            Self::Text(_) => false,
            Self::List(items) => items.is_empty(),
            Self::Map(entries) => entries.is_empty(),
            Self::Noted(_, value) => value.is_empty(),
        }
    }
}

impl From<&str> for Yaml {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

impl From<String> for Yaml {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

/// It holds no mark, as nothing in a comment has to be filled in.
pub fn comment(out: &mut String, indent: &str, text: &str, hang: &str) {
    let start_of_a_mark = blank::mark("").replace('>', "");
    for paragraph in text.lines() {
        let mut line = String::new();
        for word in printable(paragraph).replace(&start_of_a_mark, "<").split(' ') {
            // A line that is set in is a command, to be copied whole.
            if line.len() + word.len() > COMMENT_WIDTH && !line.trim().is_empty() && !paragraph.starts_with(' ') {
                *out += &format!("{indent}#{line}\n");
                line = hang.to_owned();
            }
            line = line + " " + word;
        }
        *out += &format!("{indent}#{}\n", line.trim_end());
    }
}

fn past_comments<'a>(out: &mut String, indent: &str, mut value: &'a Yaml) -> &'a Yaml {
    while let Yaml::Noted(text, inner) = value {
        comment(out, indent, text, "");
        value = inner;
    }
    value
}

pub fn write_map(out: &mut String, indent: &str, entries: &[(String, Yaml)]) {
    for (key, value) in entries {
        let value = past_comments(out, indent, value);
        *out += &format!("{indent}{}:", scalar(&secrets::hide(key), false));
        match value {
            Yaml::Text(text) if secrets::is_secret_setting(key, text) => {
                *out += &format!(" {}\n", scalar(&secrets::mark(None), false))
            }
            _ => write_value(out, &format!("{indent}  "), value),
        }
    }
}

/// What follows a `:` or a `-`.
fn write_value(out: &mut String, indent: &str, value: &Yaml) {
    match value {
        Yaml::Text(text) => write_text(out, indent, &secrets::hide(text)),
        Yaml::List(items) => match on_one_line(items) {
            Some(line) => *out += &format!(" [{line}]\n"),
            None => {
                out.push('\n');
                write_items(out, indent, items);
            }
        },
        Yaml::Map(entries) if entries.is_empty() => *out += " {}\n",
        Yaml::Map(entries) => {
            out.push('\n');
            write_map(out, indent, entries);
        }
        Yaml::Noted(_, value) => write_value(out, indent, value),
    }
}

fn write_items(out: &mut String, indent: &str, items: &[Yaml]) {
    let inner = format!("{indent}  ");
    for item in items {
        let item = past_comments(out, indent, item);
        let mut text = String::new();
        write_value(&mut text, &inner, item);
        match text.strip_prefix(&format!("\n{inner}")).filter(|rest| !rest.starts_with('#')) {
            Some(rest) => *out += &format!("{indent}- {rest}"),
            None => *out += &format!("{indent}-{text}"),
        }
    }
}

fn on_one_line(items: &[Yaml]) -> Option<String> {
    let word = |item: &Yaml| match item {
        Yaml::Text(text) => Some(scalar(&secrets::hide(text), true)),
        _ => None,
    };
    let line = items.iter().map(word).collect::<Option<Vec<_>>>()?.join(", ");
    (line.len() <= 90 && !line.contains("\\n")).then_some(line)
}

fn write_text(out: &mut String, indent: &str, text: &str) {
    let suits_a_block = text.trim_end().contains('\n')
        && !text.starts_with(char::is_whitespace)
        && !text.ends_with("\n\n")
        && !text.contains(|c| is_unprintable(c) && !matches!(c, '\n' | '\t'));
    if !suits_a_block {
        *out += &format!(" {}\n", scalar(text, false));
        return;
    }
    *out += if text.ends_with('\n') { " |\n" } else { " |-\n" };
    for line in text.lines() {
        *out += &format!("{}{line}\n", if line.is_empty() { "" } else { indent });
    }
}

fn scalar(text: &str, is_in_brackets: bool) -> String {
    let is_negative = text.strip_prefix('-').is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()));
    let is_plain = (is_negative || text.starts_with(|c: char| c.is_ascii_alphanumeric() || "/._$".contains(c)))
        && !text.ends_with([' ', ':'])
        && !text.contains(": ")
        && !text.contains(" #")
        && !text.starts_with("...")
        && !text.eq_ignore_ascii_case("null")
        && !(is_in_brackets && text.contains([',', '[', ']', '{', '}', '?']));
    if text.contains(is_unprintable) {
        let escape = |c: char| match c {
            '\n' => "\\n".to_owned(),
            '"' | '\\' => format!("\\{c}"),
            _ if is_unprintable(c) => format!("\\u{:04x}", c as u32),
            _ => c.to_string(),
        };
        format!("\"{}\"", text.chars().map(escape).collect::<String>())
    } else if is_plain {
        text.to_owned()
    } else {
        format!("'{}'", text.replace('\'', "''"))
    }
}
