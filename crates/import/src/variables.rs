//! A source's environment variables, as a job's `env` and `secrets`.

use muster_model::secrets::check_name;

use crate::{account::TO_SECRETS, braces, secrets::is_secret, tree::At};

pub const BAD_NAME: &str = "Muster sets this variable itself, or its name is not a variable's";

#[derive(Default)]
pub struct Variables(pub Vec<(String, String)>);

impl Variables {
    /// Reads a map, or a list of `NAME=VALUE`. A later value replaces an earlier one.
    pub fn read(&mut self, from: &At) {
        for (name, value) in from.entries() {
            self.take(name, &value);
        }
        from.listed().iter().for_each(|item| self.assign(item));
    }

    /// Reads one `NAME=VALUE`.
    pub fn assign(&mut self, item: &At) {
        let Some((name, value)) = item.text().and_then(|text| text.split_once('=')) else { return };
        if let Some(to) = destination(item, name, value) {
            item.take(to);
            self.set(name, value);
        }
    }

    pub fn take(&mut self, name: &str, value: &At) {
        if let Some(to) = destination(value, name, value.text().unwrap_or_default()) {
            self.set(name, value.take_as_text(to));
        }
    }

    /// Marks what the source meant as text, and a job with these parameters would expand.
    pub fn mark_braces(&mut self, parameters: &[String]) {
        self.0.iter_mut().for_each(|(_, value)| *value = braces::mark(value, parameters));
    }

    pub fn set(&mut self, name: &str, value: impl Into<String>) {
        self.0.retain(|(known, _)| known != name);
        self.0.push((name.to_owned(), value.into()));
    }
}

fn destination(at: &At, name: &str, value: &str) -> Option<&'static str> {
    if check_name(name).is_err() {
        at.leave(BAD_NAME);
        return None;
    }
    Some(if is_secret(name, value) { TO_SECRETS } else { "env" })
}
