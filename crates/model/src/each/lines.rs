//! Bytes as lines of text, whatever their encoding and line ending, within the limits.

use std::{
    collections::VecDeque,
    io::{self, BufRead, BufReader, Read},
};

use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};

use super::EachError;
use crate::{encoding, limits};

pub struct Lines<R> {
    file_name: String,
    input: BufReader<DecodeReaderBytes<Limited<R>, Vec<u8>>>,
    lines_read: u64,
    /// The line on which the current row began.
    row_line: u64,
    row_bytes: usize,
    /// What ended the last line.
    ending: &'static str,
    /// Lines that were peeked at, with their endings.
    ahead: VecDeque<(String, &'static str)>,
    first_not_utf8: Option<u64>,
}

impl<R: Read> Lines<R> {
    pub fn new(file_name: &str, input: R) -> Self {
        let limited = Limited { input, left: limits::EACH_FILE.0 };
        let decoded = DecodeReaderBytesBuilder::new().utf8_passthru(true).build(limited);
        let input = BufReader::with_capacity(64 << 10, decoded);
        Self {
            file_name: file_name.to_owned(),
            input,
            lines_read: 0,
            row_line: 0,
            row_bytes: 0,
            ending: "",
            ahead: VecDeque::new(),
            first_not_utf8: None,
        }
    }

    pub fn file_name(&self) -> &str {
        &self.file_name
    }

    pub fn row_line(&self) -> u64 {
        self.row_line
    }

    /// About the lines that have been read so far.
    pub fn warning(&self) -> Option<String> {
        self.first_not_utf8.map(|line| encoding::warning(&self.file_name, line))
    }

    /// The file's first lines, which are still to be read afterwards.
    pub fn peek_at_start(&mut self, count: usize) -> Result<Vec<String>, EachError> {
        while self.ahead.len() < count {
            (self.row_line, self.row_bytes) = (self.lines_read + 1, 0);
            let Some(line) = self.decode_line()? else { break };
            self.ahead.push_back((line, self.ending));
        }
        self.lines_read = 0;
        Ok(self.ahead.iter().map(|(line, _)| line.trim_start_matches('\u{feff}').to_owned()).collect())
    }

    /// An error about the current row.
    pub fn error(&self, cause: impl Into<String>) -> EachError {
        EachError::new(&self.file_name, Some(self.row_line), cause)
    }

    /// The next line that is not blank.
    pub fn start_row(&mut self) -> Result<Option<String>, EachError> {
        loop {
            (self.row_line, self.row_bytes) = (self.lines_read + 1, 0);
            let Some(mut line) = self.read_line()? else { return Ok(None) };
            // Files that were joined with `cat` have a byte order mark each.
            if line.starts_with('\u{feff}') {
                line.remove(0);
            }
            if !line.trim().is_empty() {
                return Ok(Some(line));
            }
        }
    }

    /// Adds the line break and the next line to a row. False at the end of the file.
    pub fn continue_row(&mut self, row: &mut String) -> Result<bool, EachError> {
        row.push_str(self.ending);
        self.row_bytes += self.ending.len();
        Ok(self.read_line()?.map(|line| row.push_str(&line)).is_some())
    }

    fn read_line(&mut self) -> Result<Option<String>, EachError> {
        let Some((line, ending)) = self.ahead.pop_front() else { return self.decode_line() };
        self.count(line.len())?;
        (self.ending, self.lines_read) = (ending, self.lines_read + 1);
        Ok(Some(line))
    }

    fn count(&mut self, bytes: usize) -> Result<(), EachError> {
        self.row_bytes += bytes;
        if self.row_bytes as u64 > limits::EACH_ROW.0 {
            let advice = if self.lines_read < self.row_line { "" } else { "; is a quote not closed?" };
            let cause = format!("the row is longer than the limit of {}{advice}", limits::EACH_ROW);
            return Err(self.error(cause).past_limit());
        }
        Ok(())
    }

    fn decode_line(&mut self) -> Result<Option<String>, EachError> {
        let mut line = Vec::new();
        self.ending = loop {
            let buffer = self.buffer()?;
            let end = buffer.iter().position(|byte| matches!(byte, b'\n' | b'\r' | 0));
            let (taken, stop) = (end.unwrap_or(buffer.len()), end.map(|end| buffer[end]));
            line.extend_from_slice(&buffer[..taken]);
            self.input.consume(taken + usize::from(stop.is_some()));
            self.count(taken)?;
            match stop {
                Some(0) => return Err(self.not_text()),
                Some(b'\n') => break "\n",
                Some(_) if self.buffer()?.first() == Some(&b'\n') => {
                    self.input.consume(1);
                    break "\r\n";
                }
                Some(_) => break "\r",
                None if taken > 0 => {}
                None if line.is_empty() => return Ok(None),
                None => break "",
            }
        };
        let (text, _) = encoding::of(&line).decode_without_bom_handling(&line);
        if text.as_bytes() != line {
            self.count(text.len() - line.len())?;
            self.first_not_utf8.get_or_insert(self.lines_read + 1);
        }
        self.lines_read += 1;
        Ok(Some(text.into_owned()))
    }

    fn not_text(&self) -> EachError {
        let cause = "the line has a NUL byte; save the file as UTF-8 text";
        EachError::new(&self.file_name, Some(self.lines_read + 1), cause)
    }

    fn buffer(&mut self) -> Result<&[u8], EachError> {
        self.input.fill_buf().map_err(|error| match error.kind() {
            io::ErrorKind::FileTooLarge => {
                let cause = format!("the file is larger than the limit of {}; split it", limits::EACH_FILE);
                EachError::new(&self.file_name, None, cause).past_limit()
            }
            _ => EachError::new(&self.file_name, None, format!("cannot read the file: {error}")),
        })
    }
}

/// Fails past the limit, where `Read::take` would pass for the end of the file.
struct Limited<R> {
    input: R,
    left: u64,
}

impl<R: Read> Read for Limited<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = loop {
            match self.input.read(buffer) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                result => break result?,
            }
        };
        self.left = self.left.checked_sub(count as u64).ok_or(io::ErrorKind::FileTooLarge)?;
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_past_the_limit_is_an_error_and_not_a_shorter_file() {
        let read = |left| Limited { input: &b"12345"[..], left }.read_to_end(&mut Vec::new());
        assert_eq!(read(5).unwrap(), 5);
        assert_eq!(read(4).unwrap_err().kind(), io::ErrorKind::FileTooLarge);
    }
}
