//! The `#SBATCH` lines of a script.

use std::collections::VecDeque;

use super::{
    options::{self, Word},
    table,
};

const PREFIX: &str = "#SBATCH";

pub struct Directive {
    pub line: u64,
    pub word: Word,
}

#[derive(Default)]
pub struct Directives {
    pub read: Vec<Directive>,
    /// The lines that look like directives but are none to `sbatch`, with the reason.
    pub skipped: Vec<(u64, &'static str)>,
}

pub fn is_directive(line: &str) -> bool {
    line.starts_with(PREFIX)
}

/// The error has the line.
pub fn read(script: &str) -> Result<Directives, (u64, String)> {
    let (mut found, mut has_begun) = (Directives::default(), false);
    for (line, text) in (1..).zip(script.lines()) {
        let trimmed = text.trim_start();
        match text.strip_prefix(PREFIX) {
            Some(_) if has_begun => found.skipped.push((line, "Slurm reads no directive after the first command")),
            Some(rest) => {
                let words = words_in(rest).map_err(|cause| (line, cause))?;
                found.read.extend(words.into_iter().map(|word| Directive { line, word }));
            }
            None if is_directive(trimmed) => found.skipped.push((line, "Slurm reads no directive that is indented")),
            None => has_begun |= !trimmed.is_empty() && !trimmed.starts_with('#'),
        }
    }
    Ok(found)
}

fn words_in(text: &str) -> Result<Vec<Word>, String> {
    let (mut words, mut found, table) = (split(text)?, Vec::new(), table::all());
    while let Some(word) = options::take(&table, &mut words)? {
        if matches!(word, Word::Unknown(_)) {
            words.pop_front_if(|value| !value.starts_with('-'));
        }
        found.push(word);
    }
    match words.front().map(|word| word.to_ascii_lowercase()).as_deref() {
        None => Ok(found),
        Some("hetjob" | "packjob" | ":") => {
            Err("the job has parts with different resources, and a gang's members are alike; split it".to_owned())
        }
        Some(_) => Err("a word is neither an option nor its value; start options with - or --, put no space \
                        around =, and quote a value that has spaces"
            .to_owned()),
    }
}

/// Unlike a shell, `sbatch` takes a `#` inside a word for a comment, and a backslash inside any quotes for an escape.
fn split(text: &str) -> Result<VecDeque<String>, String> {
    let (mut words, mut word, mut quote) = (VecDeque::new(), None::<String>, None);
    let mut chars = text.chars();
    while let Some(c) = chars.next() {
        match (c, quote) {
            ('\\', _) => word.get_or_insert_default().extend(chars.next()),
            (_, Some(open)) if c == open => quote = None,
            ('"' | '\'', None) => {
                quote = Some(c);
                word.get_or_insert_default();
            }
            ('#', None) => break,
            (_, None) if c.is_whitespace() => words.extend(word.take()),
            _ => word.get_or_insert_default().push(c),
        }
    }
    words.extend(word);
    quote.map_or(Ok(words), |open| Err(format!("a {open} is never closed")))
}
