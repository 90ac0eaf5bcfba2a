//! Which of a table's first lines is its header, where a title may stand above it.

use super::columns;

/// A header is looked for in this many lines.
pub const LINES: usize = 20;

/// A line that holds something.
pub struct Line<'a> {
    pub number: u64,
    pub text: &'a str,
    /// The one that it would have as a header.
    pub separator: char,
}

impl Line<'_> {
    /// Without a last, empty one. `None` if a quote stays open.
    fn cells(&self, separator: char) -> Option<Vec<String>> {
        let (mut cells, mut cell, mut is_open, mut has_quote) = (Vec::new(), String::new(), false, false);
        for character in self.text.chars().chain([separator]) {
            if character == '"' && (has_quote || cell.trim().is_empty()) {
                (is_open, has_quote) = (!is_open, true);
            } else if character == separator && !is_open {
                cells.push(std::mem::take(&mut cell).trim().to_owned());
                has_quote = false;
            } else {
                cell.push(character);
            }
        }
        cells.pop_if(|last| last.is_empty());
        (!is_open).then_some(cells)
    }

    fn names(&self) -> Vec<String> {
        self.cells(self.separator).unwrap_or_default()
    }

    pub fn is_empty(&self) -> bool {
        self.cells(self.separator).is_some_and(|cells| cells.iter().all(String::is_empty))
    }
}

/// The header's number, if it is not the first line. `is_wanted` says whether the job refers to a column of that name.
pub fn header_below(lines: &[Line], is_wanted: &dyn Fn(&str) -> bool) -> Option<u64> {
    let has_wanted = |line: &Line| line.names().iter().any(|name| is_wanted(name));
    if has_wanted(lines.first()?) || lines[0].cells(lines[0].separator).is_none() {
        return None;
    }
    let mut candidates = (1..lines.len()).filter(|at| is_table(&lines[*at..]));
    let at = match candidates.clone().find(|at| has_wanted(&lines[*at])) {
        Some(at) => at,
        None if is_table(lines) => return None,
        None => candidates.find(|at| is_set_apart(&lines[..*at], &lines[*at]))?,
    };
    Some(lines[at].number)
}

/// Whether the first line is a header that the others fit, as far as each is a whole row.
fn is_table(lines: &[Line]) -> bool {
    let (names, separator) = (lines[0].names(), lines[0].separator);
    let mut rows = lines[1..].iter().map_while(|line| line.cells(separator));
    columns::check(&names).is_ok() && rows.all(|row| row.len() <= names.len())
}

/// Without a word from the job, a line that merely has fewer values than the next may well be the header of rows that
/// lack their quotes. A title has an empty row under it, or the empty cells that a spreadsheet adds.
fn is_set_apart(title: &[Line], header: &Line) -> bool {
    let names = header.names();
    let is_narrow = |line: &Line| line.names().iter().filter(|cell| !cell.is_empty()).count() < names.len();
    let is_padded = |line: &Line| {
        line.text.trim_end_matches(' ').ends_with(header.separator) && line.names().iter().skip(1).all(String::is_empty)
    };
    let has_gap = title.last().is_some_and(|last| last.number + 1 < header.number);
    names.iter().all(|name| name.parse::<f64>().is_err())
        && title.iter().all(is_narrow)
        && (has_gap || title.iter().all(is_padded))
}
