//! One stream of one member of a gang, cut into whole lines that each say whose they are.

use std::mem;

use muster_model::TaskIndex;

/// A longer one is broken, so that a member that never ends a line is still heard, and fills no memory.
const LONGEST_LINE: usize = 64 << 10;

pub struct Lines {
    prefix: String,
    begun: Vec<u8>,
    follows_return: bool,
}

impl Lines {
    pub fn of(rank: TaskIndex) -> Self {
        Self { prefix: format!("[rank {rank}] "), begun: Vec::new(), follows_return: false }
    }

    /// The lines that these bytes complete. A carriage return ends one too, as a progress bar has no other end.
    pub fn push(&mut self, bytes: &[u8]) -> Vec<u8> {
        let mut whole = Vec::new();
        for &byte in bytes {
            let follows_return = mem::replace(&mut self.follows_return, byte == b'\r');
            match byte {
                b'\r' if self.begun.is_empty() => self.follows_return = follows_return,
                b'\n' if follows_return => {}
                b'\n' | b'\r' => self.end_line(&mut whole),
                _ => {
                    if self.begun.len() == LONGEST_LINE {
                        self.end_line(&mut whole);
                    }
                    self.begun.push(byte);
                }
            }
        }
        whole
    }

    /// The last line, if it has no end of its own.
    pub fn finish(&mut self) -> Vec<u8> {
        let mut whole = Vec::new();
        if !self.begun.is_empty() {
            self.end_line(&mut whole);
        }
        whole
    }

    fn end_line(&mut self, whole: &mut Vec<u8>) {
        whole.extend_from_slice(self.prefix.as_bytes());
        whole.append(&mut self.begun);
        whole.push(b'\n');
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_the_same_however_the_bytes_are_split() {
        let bytes = b"one\n\ntwo\r\n\r\n\r10%\r20%\r\r\n\xffend";
        for size in 1..=bytes.len() {
            let mut lines = Lines::of(TaskIndex(2));
            let mut shown: Vec<_> = bytes.chunks(size).map(|piece| lines.push(piece)).collect();
            shown.push(lines.finish());
            assert!(shown.iter().all(|piece| piece.last().is_none_or(|last| *last == b'\n')));
            let expected = [&b"one"[..], b"", b"two", b"", b"10%", b"20%", b"\xffend"];
            assert_eq!(shown.concat(), expected.map(|line| [b"[rank 2] ", line, b"\n"].concat()).concat());
        }
    }

    #[test]
    fn an_endless_line_is_broken() {
        let mut lines = Lines::of(TaskIndex(0));
        assert_eq!(lines.push(&[b'x'; LONGEST_LINE + 1]).len(), "[rank 0] \n".len() + LONGEST_LINE);
        assert_eq!(lines.finish(), b"[rank 0] x\n");
    }
}
