//! The names and values of secrets. Only a name is ever part of a spec or a record.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Size, variables};

pub const LONGEST_VALUE: Size = Size(64 << 10);
pub const MOST_IN_A_CLUSTER: usize = 1000;
pub const MOST_IN_A_JOB: usize = 100;
const LONGEST_NAME: usize = 128;

/// Its `Debug` shows nothing of it.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Value(String);

impl Value {
    /// The error does not quote it.
    pub fn new(bytes: Vec<u8>) -> Result<Self, String> {
        if bytes.len() as u64 > LONGEST_VALUE.0 {
            return Err(format!("the value is over the limit of {LONGEST_VALUE}"));
        }
        match String::from_utf8(bytes) {
            Ok(text) if text.is_empty() => Err("the value is empty".to_owned()),
            Ok(text) if !text.contains('\0') => Ok(Self(text)),
            _ => Err("the value must be UTF-8 text with no NUL byte; encode it, with base64 for example".to_owned()),
        }
    }

    pub fn reveal(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(hidden)")
    }
}

/// A secret has the name of its variable. The error quotes nothing that could be a value, as in `NAME=VALUE`.
pub fn check_name(name: &str) -> Result<(), String> {
    if !variables::is_well_formed(name) || name.len() > LONGEST_NAME {
        return Err(format!(
            "a secret is named like its variable: up to {LONGEST_NAME} letters, digits, _, . and -, with a letter or _ first, \
             and without its value"
        ));
    }
    variables::check(name)
}
