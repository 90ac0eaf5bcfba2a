//! CSV and TSV. The `csv` crate accepts any input, so an unclosed quote would swallow the remaining tasks in silence.

use std::io::Read;

use super::{EachError, lines::Lines, title};

pub struct Dialect {
    separator: char,
    /// The header was written as `a, b`, so the spaces after a separator are not a part of a value.
    spaced: bool,
    /// The header ends with a separator, so a row may.
    trailing: bool,
}

fn is_blank(line: &str) -> bool {
    line.trim().is_empty()
}

/// The most frequent one outside quotes. Spreadsheets in much of the world save "CSV" with semicolons.
fn guess_separator(header: &str, tabs: bool) -> char {
    let unquoted: String = header.split('"').step_by(2).collect();
    let last_wins_a_tie = ['|', '\t', ';', ','];
    if tabs && (unquoted.contains('\t') || !unquoted.contains(last_wins_a_tie)) {
        return '\t';
    }
    last_wins_a_tie.into_iter().max_by_key(|separator| unquoted.matches(*separator).count()).unwrap_or(',')
}

/// Excel's `sep=;` above the header.
fn declared_separator(line: &str) -> Option<char> {
    let (word, separator) = line.trim_matches('"').split_once('=')?;
    separator.parse().ok().filter(|_| word.eq_ignore_ascii_case("sep"))
}

pub fn find_header(
    lines: &mut Lines<impl Read>,
    tabs: bool,
    is_wanted: &dyn Fn(&str) -> bool,
) -> Result<title::Header, EachError> {
    let (start, mut declared, mut filled) = (lines.peek_at_start(title::LINES)?, None, Vec::new());
    for (number, text) in (1..).zip(&start) {
        let line = title::Line { number, text, separator: declared.unwrap_or_else(|| guess_separator(text, tabs)) };
        match declared_separator(text) {
            Some(separator) if filled.is_empty() => declared = Some(separator),
            _ if line.is_empty() => {}
            _ => filled.push(line),
        }
    }
    Ok(title::find_header(&filled, is_wanted))
}

impl Dialect {
    /// From the line `first` on.
    pub fn read_header(
        lines: &mut Lines<impl Read>,
        tabs: bool,
        first: u64,
    ) -> Result<Option<(Self, Vec<String>)>, EachError> {
        let mut declared = None;
        while let Some(line) = lines.start_row()? {
            if let Some(separator) = declared_separator(&line) {
                declared = Some(separator);
                continue;
            }
            if lines.row_line() < first {
                continue;
            }
            let separator = declared.unwrap_or_else(|| guess_separator(&line, tabs));
            let spaced = line.contains(separator) && line.split(separator).skip(1).all(|name| name.starts_with(' '));
            let mut names = Self { separator, spaced: true, trailing: false }.split(line, lines)?;
            if !names.iter().all(|name| is_blank(name)) {
                let trailing = names.pop_if(|name| is_blank(name)).is_some();
                let names = names.iter().map(|name| name.trim().to_owned()).collect();
                return Ok(Some((Self { separator, spaced, trailing }, names)));
            }
        }
        Ok(None)
    }

    pub fn read_row(&self, lines: &mut Lines<impl Read>, columns: &[String]) -> Result<Option<Vec<String>>, EachError> {
        while let Some(line) = lines.start_row()? {
            let mut values = self.split(line, lines)?;
            if values.iter().all(String::is_empty) {
                continue;
            }
            if self.trailing && values.len() == columns.len() + 1 && values.pop().is_some_and(|last| !is_blank(&last)) {
                return Err(lines.error("the last value's column has no name; the first row must name every column"));
            }
            if values.len() != columns.len() {
                let (found, wanted, separator) = (values.len(), columns.len(), self.separator);
                let advice = match wanted {
                    1 => "if the first line is a title, remove it; or else quote a value that has",
                    _ if found > wanted => "quote a value that has",
                    _ => "even an empty value needs",
                };
                return Err(lines.error(format!(
                    "the row has {found} value{} and the header has {wanted}; {advice} a {separator:?}",
                    if found == 1 { "" } else { "s" }
                )));
            }
            if columns.len() > 1 && values == columns {
                return Err(lines.error("the row repeats the header; remove it"));
            }
            return Ok(Some(values));
        }
        Ok(None)
    }

    fn split(&self, mut row: String, lines: &mut Lines<impl Read>) -> Result<Vec<String>, EachError> {
        let (mut values, mut start) = (Vec::new(), 0);
        loop {
            if self.spaced && !values.is_empty() {
                start = row.len() - row[start..].trim_start_matches(' ').len();
            }
            let (value, end) = self.value(&mut row, start, lines)?;
            values.push(value);
            if end == row.len() {
                return Ok(values);
            }
            start = end + self.separator.len_utf8();
        }
    }

    /// The value that begins at `start`, and where it ends. A quoted line break makes the row longer.
    fn value(
        &self,
        row: &mut String,
        start: usize,
        lines: &mut Lines<impl Read>,
    ) -> Result<(String, usize), EachError> {
        let end_from = |row: &str, from: usize| row[from..].find(self.separator).map_or(row.len(), |at| from + at);
        let unquoted_end = end_from(row, start);
        if row[start..].starts_with('"') {
            let close = closing_quote(row, start + 1, lines)?;
            let (inside, end) = (&row[start + 1..close], end_from(row, close + 1));
            if is_blank(&row[close + 1..end]) {
                return Ok((inside.replace("\"\"", "\""), end));
            }
            // Most programs write TSV with no quoting at all, so there `"a" b` is plain text.
            if self.separator != '\t' || close > unquoted_end {
                return Err(lines.error("text follows a closing quote; inside quotes, write a quote as \"\""));
            }
        }
        Ok((row[start..unquoted_end].to_owned(), unquoted_end))
    }
}

fn closing_quote(row: &mut String, mut from: usize, lines: &mut Lines<impl Read>) -> Result<usize, EachError> {
    loop {
        match row[from..].find('"').map(|at| from + at) {
            Some(quote) if row[quote + 1..].starts_with('"') => from = quote + 2,
            Some(quote) => return Ok(quote),
            None => {
                from = row.len();
                if !lines.continue_row(row)? {
                    return Err(lines.error("a quote opens in this row and is never closed"));
                }
            }
        }
    }
}
