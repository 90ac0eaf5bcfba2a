//! A script's options while they are translated, and what became of each.

use std::collections::BTreeMap;

use super::{directives::Directives, options::Word, table};
use crate::{ImportError, Setting};

pub struct Ledger<'a> {
    source: &'a str,
    /// The last value of each option, with its line.
    given: BTreeMap<&'static str, (u64, String)>,
    /// Each with whether the script must not run without it.
    settings: Vec<(Setting, bool)>,
}

impl<'a> Ledger<'a> {
    pub fn open(source: &'a str, directives: Directives) -> Self {
        let mut ledger = Self { source, given: BTreeMap::new(), settings: Vec::new() };
        for (line, reason) in directives.skipped {
            ledger.settings.push((Setting::left(source, line, "#SBATCH", reason), false));
        }
        for directive in directives.read {
            let left = |line, name: &str, reason| Setting::left(source, line, name, reason);
            let setting = match directive.word {
                Word::Unknown(name) => Some((left(directive.line, &name, "Muster knows no such option"), true)),
                Word::Known(name, value) => match table::reason(name) {
                    Some((reason, is_weighty)) => {
                        Some((left(directive.line, &format!("--{name}"), reason), is_weighty))
                    }
                    None => {
                        let (name, value) = match name {
                            "tasks-per-node" => ("ntasks-per-node", value),
                            "workdir" => ("chdir", value),
                            "no-requeue" => ("requeue", "no".to_owned()),
                            _ => (name, value),
                        };
                        let former = ledger.given.insert(name, (directive.line, value));
                        former.map(|(line, _)| (left(line, &format!("--{name}"), "a later one takes its place"), false))
                    }
                },
            };
            ledger.settings.extend(setting);
        }
        ledger
    }

    /// Reads an option, which counts as translated to `key` unless it is left afterwards.
    pub fn take<T>(
        &mut self,
        name: &str,
        key: &str,
        read: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<Option<T>, ImportError> {
        let Some((line, value)) = self.given.get(name) else { return Ok(None) };
        self.settings.push((Setting::translated(self.source, *line, &format!("--{name}"), key), false));
        read(value).map(Some).map_err(|cause| self.error(name, &cause))
    }

    pub fn leave(&mut self, name: &str, reason: &str) {
        self.amend(name, reason, false);
    }

    /// Leaves an option that the script must not run without.
    pub fn refuse(&mut self, name: &str, reason: &str) {
        self.amend(name, reason, true);
    }

    /// Leaves one of the things that an option lists.
    pub fn leave_item(&mut self, name: &str, item: &str, reason: &str, is_weighty: bool) {
        let left = |(line, _): &(u64, String)| (Setting::left(self.source, *line, item, reason), is_weighty);
        self.settings.extend(self.given.get(name).map(left));
    }

    fn amend(&mut self, name: &str, reason: &str, is_weighty: bool) {
        let name = format!("--{name}");
        if let Some(entry) = self.settings.iter_mut().rfind(|(setting, _)| setting.name == name) {
            *entry = (Setting::left(self.source, entry.0.line, &name, reason), is_weighty);
        }
    }

    pub fn error(&self, name: &str, cause: &str) -> ImportError {
        ImportError::new(self.source, self.given.get(name).map(|(line, _)| *line), format_args!("--{name}: {cause}"))
    }

    pub fn close(mut self) -> Vec<(Setting, bool)> {
        self.settings.sort_by_key(|(setting, _)| setting.line);
        self.settings
    }
}
