//! JSON Lines: one object a line.

use std::io::Read;

use super::{EachError, lines::Lines};
use crate::{
    json_tokens::{self, Tokens},
    wording::quoted,
};

const ADVICE: &str = "each line must be one whole object, like {\"name\": \"value\"}";

/// The keys and values of the next object, in the order written.
pub fn read_object(lines: &mut Lines<impl Read>) -> Result<Option<Vec<(String, String)>>, EachError> {
    let line = lines.start_row()?;
    line.map(|line| members(&line).map_err(|cause| lines.error(cause))).transpose()
}

fn members(line: &str) -> Result<Vec<(String, String)>, String> {
    let mut tokens = Tokens::new(line).map_err(|error| format!("{}; {ADVICE}", json_tokens::cause(&error)))?;
    if !matches!(tokens.next(), Some((_, "{"))) {
        return Err(format!("not an object; {ADVICE}"));
    }
    let mut members = Vec::new();
    while let (Some(key), Some(value)) = (tokens.value(), tokens.value()) {
        let (key, value) = (json_tokens::text(key)?, json_tokens::text(value)?);
        if value.contains('\0') {
            return Err(format!("the value of {} has a NUL byte, which no program can be given", quoted(&key)));
        }
        members.push((key, value));
    }
    Ok(members)
}
