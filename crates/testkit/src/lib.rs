//! Clusters of real `muster` processes, for tests and benchmarks. Whatever goes wrong here is a panic.
//!
//! ```no_run
//! use muster_testkit::{Cluster, wait_for};
//!
//! let cluster = Cluster::start("target/debug/muster", &["--lost-after", "3s"]);
//! let agent = cluster.agent("a", &["--cpus", "2"]);
//! let (ledger, gate) = (cluster.ledger("starts"), cluster.gate("go"));
//! let job = cluster.submit_script(&["--array", "0-1"], &format!("{}; {}", ledger.record(), gate.wait()));
//! wait_for("both tasks to start", || ledger.len() == 2);
//!
//! agent.restart();
//! gate.open();
//!
//! cluster.wait(&job).success();
//! assert_eq!(ledger.counts(2), [1, 1]);
//! ```

mod answers;
mod cleanup;
mod cli;
mod clock;
mod cluster;
mod daemon;
mod disks;
mod files;
mod ledger;
mod network;
mod postgres;
pub mod process;
mod skip;
mod terminal;
pub mod tool;
mod wait;
mod work;

pub use answers::text;
pub use cleanup::own_cgroups;
pub use cli::{Finished, Running, assert_refused, sorted_lines};
pub use clock::Clock;
pub use cluster::{Cluster, own_address};
pub use daemon::{Daemon, Launch};
pub use disks::{Hang, HangingDisk, Scratch, SmallDisk, unmount_under};
pub use files::{bytes_under, entries, files_under};
pub use ledger::{Gate, Ledger, Start};
pub use network::{Direction, Machine, Network};
pub use postgres::Postgres;
pub use rustix::process::Signal;
pub use serde_json::{Value, json};
pub use skip::{has_program, is_root, skip};
pub use terminal::Terminal;
pub use tool::installed;
pub use wait::{PATIENCE, wait_for, wait_for_some, wait_until};
pub use work::Work;
