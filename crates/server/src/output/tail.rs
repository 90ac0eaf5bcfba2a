//! The last lines of an attempt's output, fit to be shown on a terminal.

/// How much of a stream's end is looked at.
pub const BYTES: u64 = 8 << 10;
const LINES: usize = 5;
const LINE_CHARS: usize = 300;

pub fn last_lines(bytes: &[u8]) -> Vec<String> {
    let text = String::from_utf8_lossy(bytes);
    // A progress bar draws its line again after each carriage return.
    let last_drawn = |line: &str| line.rsplit('\r').map(harmless).find(|drawn| !drawn.is_empty());
    let mut lines: Vec<_> = text.rsplit('\n').filter_map(last_drawn).take(LINES).collect();
    lines.reverse();
    lines
}

fn harmless(line: &str) -> String {
    let mut parts = line.split("\x1b[");
    let start = parts.next();
    // Colours and cursor moves: some numbers, and a letter.
    let after_codes = parts.map(|part| {
        let rest = part.trim_start_matches(|c: char| c.is_ascii_digit() || ";?".contains(c));
        rest.strip_prefix(|c: char| c.is_ascii_alphabetic()).unwrap_or(part)
    });
    let plain: String = start.into_iter().chain(after_codes).collect();
    let mut shown = plain.trim_end().chars().map(|character| match character {
        '\t' => ' ',
        // The marks that reverse the direction of text.
        '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => char::REPLACEMENT_CHARACTER,
        _ if character.is_control() => char::REPLACEMENT_CHARACTER,
        _ => character,
    });
    let line: String = shown.by_ref().take(LINE_CHARS).collect();
    if shown.next().is_some() { line + "..." } else { line }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_last_lines_with_something_on_them_are_kept() {
        assert_eq!(last_lines(b"1\n2\n3\r\n\n  4\n10%\r99%\r\n6"), ["2", "3", "  4", "99%", "6"]);
        assert!(last_lines(b" \n\x1b[0m\n").is_empty());
        assert_eq!(last_lines("é".repeat(999).as_bytes()), ["é".repeat(LINE_CHARS) + "..."]);
    }

    #[test]
    fn nothing_is_left_that_steers_a_terminal() {
        let lines = last_lines(b"\x1b[1;31merror\x1b[0m:\ta\x1b]0;b\x07\xff\0\xc2\x9b\xe2\x80\xae");
        assert_eq!(lines, ["error: a?]0;b?????".replace('?', "\u{fffd}")]);
    }
}
