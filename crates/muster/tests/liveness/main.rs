//! Healthy work is never killed, and dead work is replaced: told with real processes and shortened timers.
//!
//! No story needs anything to happen quickly. A fault that must stay short of `lost_after` ends as soon as the server
//! has noticed it, under [`GENEROUS`]. Only a story about what happens past `lost_after` runs under [`SHORT`].

mod agents;
mod clocks;
mod cuts;
mod identity;
mod operators;
mod reboots;
mod results;
mod scene;
mod server;

use std::time::Duration;

const MUSTER: &str = env!("CARGO_BIN_EXE_muster");

const GENEROUS: &[&str] = &["--lost-after", "2m"];
const SHORT: &[&str] = &["--lost-after", "4s"];
const SHORT_LOST_AFTER: Duration = Duration::from_secs(4);
