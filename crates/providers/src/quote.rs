//! Another program's words, made fit for a message.

const TOKEN_PREFIX: &str = "muster1_";
const MOST_LINES: usize = 3;
const MOST_CHARS: usize = 500;

/// One short line, with no token in it. A program that fails may well print its input.
pub fn line(text: &str) -> String {
    let mut parts = text.split(TOKEN_PREFIX);
    let mut clean = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        clean.push_str("[token]");
        clean.push_str(part.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || "_-.".contains(c)));
    }
    let words: Vec<_> =
        clean.split(|c: char| c.is_whitespace() || c.is_control()).filter(|it| !it.is_empty()).collect();
    words.join(" ").chars().take(MOST_CHARS).collect()
}

pub fn last_lines(output: &[u8]) -> String {
    let text = String::from_utf8_lossy(output);
    let lines: Vec<_> = text.lines().filter(|line| !line.trim().is_empty()).collect();
    line(&lines[lines.len().saturating_sub(MOST_LINES)..].join(" "))
}

/// `what`, and the end of the output if there is any.
pub fn with_last_lines(what: &str, output: &[u8]) -> String {
    match last_lines(output).as_str() {
        "" => what.to_owned(),
        words => format!("{what}: {words}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quote_is_one_short_line_without_tokens() {
        let output = b"old\n\nbad \x1b[1m\xff\n{\"T\":\"muster1_ab12_cd34\"}\nT=muster1_ef\n";
        assert_eq!(last_lines(output), "bad [1m\u{fffd} {\"T\":\"[token]\"} T=[token]");
        assert_eq!(line(&"é".repeat(9000)).chars().count(), MOST_CHARS);
    }
}
