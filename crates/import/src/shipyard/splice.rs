//! Shipyard puts a value into the command before the shell reads it, and `{{NAME}}` is always one piece of text.

use muster_model::{blank, template::variable_name};

/// What has the meaning of the field at the end of `before`, given all the values of its parameter.
pub fn field(before: &str, parameter: &str, values: &[String]) -> String {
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
