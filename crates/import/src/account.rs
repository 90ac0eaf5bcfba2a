//! What became of each setting of a source. It names settings and never quotes their values.

use serde::Serialize;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Setting {
    /// The file's name.
    pub source: String,
    pub line: u64,
    /// Such as `provider.region` or `--time`. It stands for all that lies under it.
    pub name: String,
    pub fate: Fate,
    /// The key that it became, or the reason that it was left.
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Fate {
    Translated,
    Left,
}

impl Setting {
    pub fn translated(source: &str, line: u64, name: &str, to: &str) -> Self {
        Self::new(source, line, name, Fate::Translated, to)
    }

    pub fn left(source: &str, line: u64, name: &str, reason: &str) -> Self {
        Self::new(source, line, name, Fate::Left, reason)
    }

    fn new(source: &str, line: u64, name: &str, fate: Fate, detail: &str) -> Self {
        Self { source: printable(source), line, name: printable(name), fate, detail: printable(detail) }
    }
}

/// One line without secrets, which is harmless in a comment and on a terminal.
pub(crate) fn printable(text: &str) -> String {
    crate::secrets::hide(text).replace(is_unprintable, " ")
}

pub(crate) fn is_unprintable(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}
