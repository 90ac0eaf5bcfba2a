//! How a message counts, and how it quotes what a user wrote: on one line, and never at length.

const QUOTED_CHARS: usize = 60;

pub fn number(value: impl Into<u64>) -> String {
    let digits = value.into().to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

pub fn counted(value: impl Into<u64>, noun: &str) -> String {
    let value = value.into();
    format!("{} {noun}{}", number(value), if value == 1 { "" } else { "s" })
}

pub(crate) fn quoted(text: &str) -> String {
    format!("{:?}", shortened(text, QUOTED_CHARS))
}

pub(crate) fn shortened(text: &str, chars: usize) -> String {
    match text.char_indices().nth(chars) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}

/// `job.yaml:3`, or the name alone.
pub(crate) fn place(file_name: &str, line: Option<u64>) -> String {
    let name = file_name.replace(char::is_control, "?");
    match line {
        Some(line) => format!("{name}:{line}"),
        None => name,
    }
}

/// The candidate that takes the fewest edits to reach, whatever the case, and how many it takes.
pub(crate) fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<(&'a str, usize)> {
    let word = shortened(word.trim(), 200).to_lowercase();
    let scored = candidates.into_iter().map(|known| (known, strsim::osa_distance(&word, &known.to_lowercase())));
    scored.min_by_key(|(_, edits)| *edits)
}

/// The key that was most likely meant. A shared start counts for much, so `mem` is like `memory`.
pub(crate) fn most_like(word: &str, keys: &[&'static str]) -> &'static str {
    let word = shortened(word, QUOTED_CHARS).to_lowercase();
    keys.iter().copied().max_by_key(|key| (strsim::jaro_winkler(&word, key) * 1e6) as u32).unwrap_or_default()
}

pub(crate) fn unknown_key(key: &str, known: &[&'static str]) -> String {
    format!("unknown key {}; the nearest valid key is `{}`", quoted(key), most_like(key, known))
}

/// Whether a file's name has this ending, in any case.
pub(crate) fn has_extension(file_name: &str, extension: &str) -> bool {
    file_name.rsplit_once('.').is_some_and(|(_, ending)| ending.eq_ignore_ascii_case(extension))
}
