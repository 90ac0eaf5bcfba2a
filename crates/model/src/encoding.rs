//! Which encoding a user's text has.

use encoding_rs::{Encoding, UTF_8, WINDOWS_1252};

use crate::wording::place;

/// Of bytes that have no byte order mark.
pub fn of(bytes: &[u8]) -> &'static Encoding {
    if str::from_utf8(bytes).is_ok() { UTF_8 } else { WINDOWS_1252 }
}

/// Any bytes are valid Windows-1252, also those of another code page, so the user is told.
pub fn warning(file_name: &str, line: u64) -> String {
    let place = place(file_name, Some(line));
    format!("{place}: the line is not UTF-8, and was read as Windows-1252; if that is wrong, save the file as UTF-8")
}

/// The [`warning`] for a whole file, if it needs one.
pub fn warning_for(file_name: &str, bytes: &[u8]) -> Option<String> {
    let valid = str::from_utf8(bytes).err().filter(|_| Encoding::for_bom(bytes).is_none())?.valid_up_to();
    Some(warning(file_name, bytes[..valid].split(|byte| *byte == b'\n').count() as u64))
}
