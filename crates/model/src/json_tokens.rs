//! The tokens of a JSON text with their offsets, which `serde_json` does not give. They keep numbers as typed.

/// Offsets and tokens, without the commas and colons. Only valid JSON gets this far.
pub(crate) struct Tokens<'a> {
    text: &'a str,
    at: usize,
}

impl<'a> Tokens<'a> {
    pub fn new(text: &'a str) -> Result<Self, serde_json::Error> {
        serde_json::from_str::<serde::de::IgnoredAny>(text)?;
        Ok(Self { text, at: 0 })
    }

    /// The text of the next value, with all that is nested in it.
    pub fn value(&mut self) -> Option<&'a str> {
        let (start, mut token) = self.next()?;
        let mut depth = 0;
        loop {
            depth += i64::from(matches!(token, "[" | "{")) - i64::from(matches!(token, "]" | "}"));
            if depth <= 0 {
                return Some(&self.text[start..self.at]);
            }
            token = self.next()?.1;
        }
    }
}

fn is_separator(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\r' | b'\n' | b',' | b':')
}

impl<'a> Iterator for Tokens<'a> {
    type Item = (usize, &'a str);

    fn next(&mut self) -> Option<Self::Item> {
        let start = self.at + self.text[self.at..].bytes().position(|byte| !is_separator(byte))?;
        let rest = &self.text.as_bytes()[start..];
        let length = match rest[0] {
            b'[' | b']' | b'{' | b'}' => 1,
            b'"' => {
                let mut end = 1;
                while *rest.get(end)? != b'"' {
                    end += if rest[end] == b'\\' { 2 } else { 1 };
                }
                end + 1
            }
            _ => rest.iter().position(|byte| is_separator(*byte) || matches!(byte, b']' | b'}')).unwrap_or(rest.len()),
        };
        self.at = start + length;
        Some((start, &self.text[start..self.at]))
    }
}

/// A string without its quotes and escapes; any other value as it was written.
pub(crate) fn text(value: &str) -> Result<String, String> {
    if value.starts_with('"') {
        serde_json::from_str(value).map_err(|error| cause(&error))
    } else {
        Ok(value.to_owned())
    }
}

/// The error without its position, which the caller gives in its own way.
pub(crate) fn cause(error: &serde_json::Error) -> String {
    let message = error.to_string();
    format!("not valid JSON: {}", message.rsplit_once(" at line ").map_or(message.as_str(), |(cause, _)| cause))
}
