//! The fields that a factory fills in a command. Shipyard puts a value there before the shell reads it, while `{{NAME}}`
//! is always one piece of text.

use muster_model::{blank, template::variable_name};

/// Python's `str.format`. A field that has no counterpart, such as one with a width, becomes a mark.
pub fn format(command: &str, fields: &[(String, String)], parameters: &[(String, Vec<String>)]) -> String {
    let (mut filled, mut rest, mut unnumbered) = (String::new(), command, 0..);
    while let Some(at) = rest.find(['{', '}']) {
        let (brace, after) = (&rest[at..=at], &rest[at + 1..]);
        filled += &rest[..at];
        rest = match after.split_once('}') {
            Some((field, after)) if brace == "{" && !field.starts_with('{') => {
                let name = if field.is_empty() { unnumbered.next().unwrap_or(0).to_string() } else { field.to_owned() };
                let value = fields.iter().find(|(known, _)| *known == name).map(|(_, value)| {
                    let parameter = parameters.iter().find(|(name, _)| *value == format!("{{{{{name}}}}}"));
                    parameter.map_or(value.clone(), |(name, values)| spliced(&filled, name, values))
                });
                filled += &value.unwrap_or_else(|| blank::mark(&format!("what the field {{{field}}} stood for")));
                after
            }
            _ => {
                filled += brace;
                after.strip_prefix(brace).unwrap_or(after)
            }
        };
    }
    filled + rest
}

/// What has the meaning of the field at the end of `before`, given all the values of its parameter.
fn spliced(before: &str, parameter: &str, values: &[String]) -> String {
    let has = |test: &dyn Fn(char) -> bool| values.iter().any(|value| value.contains(test));
    let is_plain = |c: char| !c.is_ascii() || c.is_ascii_alphanumeric() || "/._-:,=@+%^".contains(c);
    let is_one_word = !has(&|c| !is_plain(c)) && !values.iter().any(String::is_empty);
    let is_nested = ["$(", "`", "<<"].iter().any(|start| before.contains(start));
    let template = format!("{{{{{parameter}}}}}");
    match open_quote(before) {
        _ if is_one_word => template,
        Some('\'') if !is_nested && !has(&|c| c == '\'') => template,
        Some('"') if !is_nested && !has(&|c| "\"$`\\".contains(c)) => template,
        // Without quotes, the shell splits a variable into words and matches them against files.
        None if !is_nested && !has(&|c| !is_plain(c) && !" \t*?[]".contains(c)) => {
            format!("${{{}}}", variable_name(parameter))
        }
        _ => blank::mark(&format!("{template} if its values are text; in the source the shell read them as code")),
    }
}

fn open_quote(script: &str) -> Option<char> {
    let (mut open, mut characters) = (None, script.chars());
    while let Some(character) = characters.next() {
        match (open, character) {
            (None | Some('"'), '\\') => _ = characters.next(),
            (None, '"' | '\'') => open = Some(character),
            _ if open == Some(character) => open = None,
            _ => {}
        }
    }
    open
}
