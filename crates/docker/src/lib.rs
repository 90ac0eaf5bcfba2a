//! The few calls of the Docker Engine API that Muster makes, on the daemon's unix socket. Every call blocks, and has a
//! deadline. The client libraries all need an async runtime, which a keeper does not have.

mod containers;
mod credentials;
mod engine;
mod exec;
mod http;
mod images;
mod reference;

pub use containers::{Event, Frames, Listed, Sample, State};
pub use engine::{Engine, Error};
pub use exec::ExecState;
pub use images::{Image, PullError};
