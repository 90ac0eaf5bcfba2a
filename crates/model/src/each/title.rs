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
    /// `None` if a quote stays open.
    fn all_cells(&self, separator: char) -> Option<Vec<String>> {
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
        (!is_open).then_some(cells)
    }

    /// Without a last, empty one.
    fn cells(&self, separator: char) -> Option<Vec<String>> {
        let mut cells = self.all_cells(separator)?;
        cells.pop_if(|last| last.is_empty());
        Some(cells)
    }

    /// Whether this is a header, and the other a row of its width. `None` if the row goes on in the next line.
    fn heads(&self, row: &Line) -> Option<bool> {
        let (names, values) = (self.names(), row.all_cells(self.separator)?);
        let both_trail =
            self.all_cells(self.separator)?.len() == values.len() && values.last().is_some_and(String::is_empty);
        Some(columns::check(&names).is_ok() && (values.len() == names.len() || both_trail))
    }

    fn names(&self) -> Vec<String> {
        self.cells(self.separator).unwrap_or_default()
    }

    pub fn is_empty(&self) -> bool {
        self.cells(self.separator).is_some_and(|cells| cells.iter().all(String::is_empty))
    }
}

pub enum Header {
    First,
    /// The first line, though the line of this number looks like a header too.
    FirstDespite(u64),
    UnderTitle(u64),
    /// Either reading would do, and they give different tasks. The line, and what to tell the user.
    Unclear(u64, String),
}

/// `is_wanted` says whether the job refers to a column of that name.
pub fn find_header(lines: &[Line], is_wanted: &dyn Fn(&str) -> bool) -> Header {
    let Some(first) = lines.first().filter(|first| first.cells(first.separator).is_some()) else {
        return Header::First;
    };
    let has_wanted = |line: &Line| line.names().iter().any(|name| is_wanted(name));
    let has_gap = |at: usize| lines[at - 1].number + 1 < lines[at].number;
    let is_row = |at: usize| lines[at].separator == first.separator && first.heads(&lines[at]) == Some(true);
    let mut candidates = (1..lines.len()).filter(|at| is_table(&lines[*at..]));
    let mut named = candidates.clone().filter(|at| has_wanted(&lines[*at]));

    if columns::check(&first.names()).is_ok() && lines[1..].iter().map_while(|row| first.heads(row)).all(|fits| fits) {
        let unclear = |fix: &str| {
            let cause = format!(
                "this may be the header under a title, or a row under the header in line {}; remove the title, or else {fix}",
                first.number
            );
            Header::Unclear(lines[1].number, cause)
        };
        // A title fits any table that lacks its separator, as the header of one column that the job has no use for.
        let is_bare_title = first.names().len() == 1 && !has_wanted(first);
        return match named.find(|at| *at == 1 || has_gap(*at) || !has_wanted(first)) {
            Some(1) if is_bare_title && lines[1].names().len() > 1 => Header::UnderTitle(lines[1].number),
            Some(1) if !is_row(1) && !has_wanted(first) && !has_gap(1) => unclear("put this row's values in quotes"),
            Some(1) if has_gap(1) => unclear("remove the empty line under the header"),
            Some(at) => Header::FirstDespite(lines[at].number),
            None => Header::First,
        };
    }
    // A broken row must be refused, and not passed over with the rows around it.
    let could_be_title = !has_wanted(first) && (first.names().len() == 1 || !(1..lines.len()).any(is_row));
    let at = named.find(|at| !is_row(*at) && (*at == 1 || has_gap(*at) || could_be_title)).or_else(|| {
        let is_in_doubt = !has_wanted(first) && !is_table(lines);
        candidates.find(|at| is_in_doubt && is_set_apart(&lines[..*at], &lines[*at]))
    });
    at.map_or(Header::First, |at| Header::UnderTitle(lines[at].number))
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
