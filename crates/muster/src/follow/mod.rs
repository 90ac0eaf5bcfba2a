//! Following a job: its tasks' bytes, its progress, and how it ended.

mod feed;
pub mod gang;
mod lines;
mod output;
pub mod roster;
mod standing;
pub mod summary;
mod task;
mod watch;

pub use feed::{Feed, print_ended};
pub use output::Output;
pub use task::{copy_attempt, follow_attempt, follow_task};
pub use watch::Watch;

use muster_model::Stream;

const STREAMS: [Stream; 2] = [Stream::Stdout, Stream::Stderr];
