//! Where a task's inputs come from, and where its outputs go.
//!
//! A location is plain text, with no escapes, query or fragment. So no value can change what the rest of it means.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{
    RunSpec,
    template::{self, Values},
    wording::quoted,
};

const LONGEST_LOCATION_BYTES: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Scheme {
    S3,
    Google,
    Azure,
    File,
}

impl Scheme {
    const ALL: [Self; 4] = [Self::S3, Self::Google, Self::Azure, Self::File];

    pub fn of(url: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|scheme| url.starts_with(scheme.start()))
    }

    fn start(self) -> &'static str {
        match self {
            Self::S3 => "s3://",
            Self::Google => "gs://",
            Self::Azure => "az://",
            Self::File => "file://",
        }
    }
}

/// An object, or a prefix, which ends in a slash. No part of its key is empty, `.` or `..`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Location {
    scheme: Scheme,
    bucket: String,
    key: String,
}

impl Location {
    pub fn scheme(&self) -> Scheme {
        self.scheme
    }

    /// Empty for a file.
    pub fn bucket(&self) -> &str {
        &self.bucket
    }

    /// Without a first slash.
    pub fn key(&self) -> &str {
        &self.key
    }

    pub fn is_prefix(&self) -> bool {
        self.key.is_empty() || self.key.ends_with('/')
    }

    pub fn into_prefix(mut self) -> Self {
        self.key.extend((!self.is_prefix()).then_some('/'));
        self
    }

    pub fn join(&self, name: &str) -> Result<Self, String> {
        format!("{}{name}", self.clone().into_prefix()).parse()
    }

    /// Its name below `prefix`.
    pub fn below(&self, prefix: &Self) -> &str {
        self.key.strip_prefix(&prefix.key).unwrap_or(&self.key)
    }
}

impl FromStr for Location {
    type Err = String;

    fn from_str(url: &str) -> Result<Self, String> {
        let flawed = |flaw: &str| format!("{} {flaw}", quoted(url));
        let scheme = Scheme::of(url).ok_or_else(|| flawed("does not start with s3://, gs://, az:// or file://"))?;
        let rest = &url[scheme.start().len()..];
        let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
        let is_bucket = bucket.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '$')
            && bucket.chars().all(|c| c.is_ascii_alphanumeric() || "._-$".contains(c));
        let parts = || key.strip_suffix('/').unwrap_or(key).split('/');
        if scheme == Scheme::File && !rest.starts_with('/') {
            Err(flawed("is not an absolute path; write three slashes, like file:///mnt/data"))
        } else if scheme != Scheme::File && !is_bucket {
            Err(flawed("does not start with a bucket's name, which has only letters, digits, `.`, `_` and `-`"))
        } else if url.contains(|c: char| c.is_ascii_control()) || url.len() > LONGEST_LOCATION_BYTES {
            Err(flawed("has a control character, or is over 4 KiB long"))
        } else if !key.is_empty() && parts().any(|part| matches!(part, "" | "." | "..")) {
            Err(flawed("has a part that is empty, `.` or `..`, which a location may not"))
        } else {
            Ok(Self { scheme, bucket: bucket.to_owned(), key: key.to_owned() })
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}/{}", self.scheme.start(), self.bucket, self.key)
    }
}

impl TryFrom<String> for Location {
    type Error = String;

    fn try_from(url: String) -> Result<Self, String> {
        url.parse()
    }
}

impl From<Location> for String {
    fn from(location: Location) -> Self {
        location.to_string()
    }
}

/// One of a task's inputs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Input {
    /// Below the working folder. It is empty only for a prefix that goes into the folder itself.
    pub path: String,
    pub from: Location,
}

impl Input {
    /// An object whose path names a folder keeps its own name there.
    pub fn new(path: &str, from: Location) -> Result<Self, String> {
        let mut parts: Vec<_> = path.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
        if path.starts_with('/') || parts.contains(&"..") {
            return Err(format!("{} leaves the working folder; write a relative path without `..`", quoted(path)));
        }
        if !from.is_prefix() && (parts.is_empty() || path.ends_with('/')) {
            parts.extend(from.key.rsplit('/').next());
        }
        Ok(Self { path: parts.join("/"), from })
    }
}

/// The outputs of an attempt that succeeded, which wait on its node to be stored.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Parcel {
    pub to: Location,
    /// Of their archive in the spool. There is none if no file matched.
    pub bytes: u64,
}

/// Whether one value is the whole location, as in `{{url}}`.
pub(crate) fn is_one_value(template: &str) -> bool {
    template::placeholders(template).next().is_some_and(|(_, name)| name.len() + "{{}}".len() == template.len())
}

fn locate(template: &str, values: &Values) -> Result<Location, String> {
    let location: Location = values.text(template).parse()?;
    // Otherwise one empty cell would download a whole bucket.
    if template.ends_with("}}") && location.is_prefix() && !is_one_value(template) {
        return Err(format!("a value that is empty or ends in / turns {} into {location}", quoted(template)));
    }
    Ok(location)
}

impl RunSpec {
    pub fn uses_a_store(&self) -> bool {
        !self.inputs.is_empty() || self.output_to.is_some() || self.checkpoint_to.is_some()
    }

    pub fn inputs_of(&self, values: &Values) -> Result<Vec<Input>, String> {
        let input = |(path, url): (&String, &String)| Input::new(&values.text(path), locate(url, values)?);
        self.inputs.iter().map(input).collect::<Result<_, _>>().map_err(|cause| format!("inputs: {cause}"))
    }

    pub fn destination_of(&self, values: &Values) -> Result<Option<Location>, String> {
        let prefix = self.output_to.as_ref().map(|url| locate(url, values).map(Location::into_prefix));
        prefix.transpose().map_err(|cause| format!("output_to: {cause}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::TaskIndex;

    fn key(template: &str, value: &str) -> Result<String, String> {
        let params = vec![("v".to_owned(), value.to_owned())];
        locate(template, &Values { index: TaskIndex(7), params: &params }).map(|location| location.key)
    }

    #[test]
    fn a_value_stays_text() {
        for value in ["a b", "a?b=c#d", "100%", "%2e%2e", "a..b", "{{index}}", "deep/er"] {
            assert_eq!(key("s3://b/{{index}}/{{v}}", value), Ok(format!("7/{value}")));
        }
        assert_eq!(key("{{v}}", "gs://b/all/"), Ok("all/".to_owned()));
    }

    #[test]
    fn a_value_cannot_leave_its_place() {
        for value in ["..", "../x", "a/../../x", "/x", "", "x/", "a\nb"] {
            assert!(key("file:///data/{{v}}", value).is_err(), "{value:?}");
        }
        for value in ["a?b", "a@b", "a#", "a:1", ".."] {
            assert!(key("s3://{{v}}/x", value).is_err(), "{value:?}");
        }
    }

    #[test]
    fn an_inputs_path_is_below_the_working_folder() {
        let path = |path, url: &str| Input::new(path, url.parse().unwrap()).map(|input| input.path);
        assert_eq!(path("./in//a", "s3://b/k"), Ok("in/a".to_owned()));
        assert_eq!(path("in/", "s3://b/x/k"), Ok("in/k".to_owned()));
        assert_eq!(path(".", "s3://b/x/"), Ok(String::new()));
        assert!(path("a/../../b", "s3://b/k").is_err() && path("/etc/x", "s3://b/k").is_err());
    }
}
