//! The file that `each` names: one task a line, or a row of CSV, TSV or JSON Lines.

pub(crate) mod columns;
mod delimited;
mod jsonl;
mod lines;
#[cfg(test)]
mod tests;
pub(crate) mod title;

use std::io::Read;

use self::{delimited::Dialect, lines::Lines, title::Header};
use crate::{
    limits,
    wording::{has_extension, place},
};

/// The parameter of a file that has no columns.
pub const LINE: &str = "line";

#[derive(Clone, Debug, thiserror::Error)]
#[error("{place}: {cause}")]
pub struct EachError {
    place: String,
    cause: String,
    too_large: bool,
}

impl EachError {
    pub fn is_too_large(&self) -> bool {
        self.too_large
    }

    fn new(file_name: &str, line: Option<u64>, cause: impl Into<String>) -> Self {
        Self { place: place(file_name, line), cause: cause.into(), too_large: false }
    }

    fn past_limit(self) -> Self {
        Self { too_large: true, ..self }
    }
}

enum Format {
    Lines,
    Delimited(Dialect),
    Jsonl,
}

/// Yields one value for each column, row by row, in bounded memory. It ends after an error.
pub struct Reader<R> {
    lines: Lines<R>,
    format: Format,
    columns: Vec<String>,
    /// The first row, which is read at once so that a file without any is refused at once.
    first: Option<Vec<String>>,
    header_line: u64,
    header: Header,
    rows: u32,
    failed: bool,
}

impl<R: Read> Reader<R> {
    /// The ending of `file_name` gives the format.
    pub fn new(file_name: &str, input: R) -> Result<Self, EachError> {
        Self::wanting(file_name, input, &|_| false)
    }

    /// `is_wanted` knows the names of some columns, by which a header is told from a title above it.
    pub fn wanting(file_name: &str, input: R, is_wanted: &dyn Fn(&str) -> bool) -> Result<Self, EachError> {
        Self::open(file_name, &|extension| has_extension(file_name, extension), input, is_wanted)
    }

    /// As [`Self::wanting`], for a table of any name.
    pub(crate) fn of_table(file_name: &str, input: R, is_wanted: &dyn Fn(&str) -> bool) -> Result<Self, EachError> {
        Self::open(file_name, &|extension| extension == "csv", input, is_wanted)
    }

    /// `is` says whether the file has the format of an ending.
    fn open(
        file_name: &str,
        is: &dyn Fn(&str) -> bool,
        input: R,
        is_wanted: &dyn Fn(&str) -> bool,
    ) -> Result<Self, EachError> {
        let (mut lines, mut header) = (Lines::new(file_name, input), Header::First);
        let empty = || EachError::new(file_name, None, "the file has no rows");
        let (format, columns, first) = if is("csv") || is("tsv") {
            header = delimited::find_header(&mut lines, is("tsv"), is_wanted)?;
            let from = match header {
                Header::Unclear(line, cause) => return Err(EachError::new(file_name, Some(line), cause)),
                Header::UnderTitle(line) => line,
                Header::First | Header::FirstDespite(_) => 1,
            };
            let (dialect, names) = Dialect::read_header(&mut lines, is("tsv"), from)?.ok_or_else(empty)?;
            (Format::Delimited(dialect), names, None)
        } else if is("jsonl") || is("ndjson") || is("json") {
            let (keys, values) = jsonl::read_object(&mut lines)?.ok_or_else(empty)?.into_iter().unzip();
            (Format::Jsonl, keys, Some(values))
        } else {
            (Format::Lines, vec![LINE.to_owned()], None)
        };
        columns::check(&columns).map_err(|cause| lines.error(cause))?;
        let header_line = lines.row_line();
        let mut reader = Self { lines, format, columns, first, header_line, header, rows: 0, failed: false };
        if reader.first.is_none() {
            reader.first = Some(reader.read_row()?.ok_or_else(empty)?);
        }
        Ok(reader)
    }

    pub fn columns(&self) -> &[String] {
        &self.columns
    }

    pub fn has_title(&self) -> bool {
        matches!(self.header, Header::UnderTitle(_))
    }

    pub fn header_line(&self) -> u64 {
        self.header_line
    }

    /// Where the latest row began.
    pub fn line(&self) -> u64 {
        self.lines.row_line()
    }

    /// What was taken for granted in the rows so far.
    pub fn warnings(&self) -> Vec<String> {
        let at = |line| place(self.lines.file_name(), Some(line));
        let title = match self.header {
            Header::UnderTitle(line) => {
                Some(format!("{}: this is read as the header, and what is above it as a title", at(line)))
            }
            Header::FirstDespite(line) => {
                Some(format!("{}: this is read as a row; if it is the header, remove what is above it", at(line)))
            }
            Header::First | Header::Unclear(..) => None,
        };
        title.into_iter().chain(self.lines.warning()).collect()
    }

    fn read_row(&mut self) -> Result<Option<Vec<String>>, EachError> {
        match &self.format {
            Format::Lines => Ok(self.lines.start_row()?.map(|line| vec![line])),
            Format::Delimited(dialect) => dialect.read_row(&mut self.lines, &self.columns),
            Format::Jsonl => jsonl::read_object(&mut self.lines)?
                .map(|object| columns::arrange(&self.columns, object).map_err(|cause| self.lines.error(cause)))
                .transpose(),
        }
    }
}

impl<R: Read> Iterator for Reader<R> {
    type Item = Result<Vec<String>, EachError>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.failed {
            return None;
        }
        let mut row = self.first.take().map(Ok).or_else(|| self.read_row().transpose())?;
        self.rows += 1;
        if self.rows > limits::TASKS_IN_A_JOB {
            let cause =
                format!("more rows than the limit of {} tasks in a job; split the file", limits::TASKS_IN_A_JOB);
            row = Err(self.lines.error(cause).past_limit());
        }
        self.failed = row.is_err();
        Some(row)
    }
}
