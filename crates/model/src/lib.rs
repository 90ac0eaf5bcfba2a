//! Ids, job specs and their readers, and the records that are stored.

mod array;
pub mod blank;
pub mod checkpoints;
pub mod cloud;
pub mod data;
pub mod document;
pub mod each;
pub mod early_stopping;
pub mod encoding;
pub mod exit;
pub mod gangs;
mod gpus;
mod ids;
mod image;
mod indexes;
pub mod job_file;
mod json_tokens;
pub mod limits;
pub mod metrics;
pub mod names;
pub mod notify;
mod pool;
pub mod pool_file;
pub mod quoting;
pub mod records;
mod resources;
pub mod scaling;
pub mod schema;
pub mod secrets;
mod spec;
mod states;
pub mod sweep;
pub mod template;
mod time;
mod units;
mod variables;
mod wording;

pub use gpus::{Gpu, GpuReading, GpuUse, Gpus};
pub use ids::{AssignmentId, FileId, JobId, NodeId, Place, TaskId, TaskIndex};
pub use indexes::{IndexRun, IndexSet};
pub use pool::{Account, Check, PoolFile, PoolSpec, Revision, Setup, Step};
pub use resources::{Cpus, Labels, Needs, Resources, Size};
pub use spec::{Command, JobSpec, LostAfter, OnNodeFault, Params, RunSpec, Volume};
pub use states::{
    EndsWith, Goal, JobState, NodeState, Outcome, Platform, RefusalKind, Role, Stream, TaskCounts, TaskState,
    UnknownWord,
};
pub use time::{Span, Uptime, WallTime};
pub use units::BadValue;
pub use wording::{counted, number};
