//! The part of a command's output that is logged: the first lines as they come, and the last ones at its end.

use std::collections::VecDeque;

const LONGEST_LINE_BYTES: usize = 500;
const LAST_LINES: usize = 10;
/// What a line costs beside its text, so that short ones are bounded too.
const LINE_OVERHEAD_BYTES: usize = 40;

pub struct Transcript {
    /// For lines that are passed on at once.
    room: usize,
    unfinished: Vec<u8>,
    held: VecDeque<String>,
    left_out: u64,
    last: Option<String>,
}

impl Transcript {
    pub fn new(first_bytes: usize) -> Self {
        Self { room: first_bytes, unfinished: Vec::new(), held: VecDeque::new(), left_out: 0, last: None }
    }

    /// Gives the lines to pass on now.
    pub fn add(&mut self, bytes: &[u8]) -> Vec<String> {
        let mut lines = Vec::new();
        for &byte in bytes {
            match byte {
                b'\n' | b'\r' => lines.extend(self.end_line()),
                _ if self.unfinished.len() < LONGEST_LINE_BYTES => self.unfinished.push(byte),
                _ => {}
            }
        }
        lines
    }

    /// Gives the remaining lines, and the last of all.
    pub fn finish(mut self) -> (Vec<String>, Option<String>) {
        let unbroken = self.end_line();
        let gap = (self.left_out > 0).then(|| format!("[{} lines are left out]", self.left_out));
        (unbroken.into_iter().chain(gap).chain(self.held).collect(), self.last)
    }

    fn end_line(&mut self) -> Option<String> {
        let line = String::from_utf8_lossy(&self.unfinished).replace(char::is_control, " ").trim_end().to_owned();
        self.unfinished.clear();
        if line.is_empty() {
            return None;
        }
        self.last = Some(line.clone());
        if self.room > 0 {
            self.room = self.room.saturating_sub(line.len() + LINE_OVERHEAD_BYTES);
            return Some(line);
        }
        self.held.push_back(line);
        if self.held.len() > LAST_LINES {
            self.held.pop_front();
            self.left_out += 1;
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_keeps_its_start_and_its_end() {
        let mut transcript = Transcript::new(100);

        let first: Vec<_> = (1..=1000).flat_map(|number| transcript.add(format!("{number}\n").as_bytes())).collect();
        let (rest, last) = transcript.finish();

        assert_eq!(first, ["1", "2", "3"]);
        assert_eq!(rest[..2], ["[987 lines are left out]", "991"]);
        assert_eq!((rest.len(), last.as_deref()), (11, Some("1000")));
    }

    #[test]
    fn any_bytes_become_short_printable_lines() {
        let mut transcript = Transcript::new(10_000);

        assert_eq!(transcript.add(b"10%\r20%\r\n\n\xff\x1b[2"), ["10%", "20%"]);
        assert_eq!(transcript.add(b"J\n"), ["\u{fffd} [2J"]);
        assert!(transcript.add(&[b'x'; 1 << 20]).is_empty());

        assert_eq!(transcript.finish(), (vec!["x".repeat(500)], Some("x".repeat(500))));
    }
}
