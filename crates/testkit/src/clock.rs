//! Wall clocks that a test sets. They need `faketime`.

use std::path::PathBuf;

use crate::{Cluster, Launch, tool};

/// A wall clock under libfaketime. The monotonic one stays true.
pub struct Clock(PathBuf);

impl Clock {
    pub fn new(cluster: &Cluster, name: &str) -> Self {
        let clock = Self(cluster.root().join(name));
        clock.set(0);
        clock
    }

    pub fn launch(&self, flags: &[&str]) -> Launch {
        let library = tool::run(&["faketime", "-m", "-f", "+0", "printenv", "LD_PRELOAD"]);
        Launch::flags(flags)
            .env("LD_PRELOAD", library.trim())
            .env("FAKETIME_TIMESTAMP_FILE", &self.0.to_string_lossy())
            .env("FAKETIME_NO_CACHE", "1")
            .env("FAKETIME_DONT_FAKE_MONOTONIC", "1")
    }

    /// A shell command that sets it, in one step.
    pub fn setting(&self, days_ahead: i64) -> String {
        format!("echo {days_ahead:+}d > {0}.new && mv {0}.new {0}", self.0.display())
    }

    pub fn set(&self, days_ahead: i64) {
        tool::run(&["sh", "-c", &self.setting(days_ahead)]);
    }
}
