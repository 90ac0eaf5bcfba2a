//! What became of each setting of a source. It names settings and never quotes their values.

use std::collections::BTreeMap;

use serde::Serialize;

pub(crate) const TO_SECRETS: &str = "secrets, without its value; see `muster secret set`";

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

/// The variables that were taken for secrets.
pub fn withheld(settings: &[Setting]) -> impl Iterator<Item = &Setting> {
    settings.iter().filter(|setting| setting.detail == TO_SECRETS)
}

/// For each source, one line for each reason that settings were left.
pub fn left(settings: &[Setting]) -> Vec<(&str, Vec<String>)> {
    let mut sources = Vec::new();
    for of_source in settings.chunk_by(|one, next| one.source == next.source) {
        let (mut reasons, mut names) = (Vec::new(), BTreeMap::<&str, Vec<_>>::new());
        for Setting { name, line, detail, .. } in of_source.iter().filter(|setting| setting.fate == Fate::Left) {
            reasons.extend((!names.contains_key(&**detail)).then_some(&**detail));
            names.entry(detail).or_default().push(format!("{name} (line {line})"));
        }
        let lines = Vec::from_iter(reasons.iter().map(|reason| format!("{}: {reason}", names[reason].join(", "))));
        sources.extend((!lines.is_empty()).then(|| (&*of_source[0].source, lines)));
    }
    sources
}

/// One line without secrets, which is harmless in a comment and on a terminal.
pub(crate) fn printable(text: &str) -> String {
    crate::secrets::hide(text).replace(is_unprintable, " ")
}

pub(crate) fn is_unprintable(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}
