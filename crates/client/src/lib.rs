//! A typed client of the HTTP API, with what it takes to find a server and to move a job's files.

pub mod address;
mod error;
mod home;
pub mod pack;
mod relay;
mod routes;
pub mod target;
mod transport;
pub mod unpack;

pub use error::Error;
pub use home::{Home, HomeError, private_folder, write_private};
pub use relay::Relayed;
pub use routes::{EventFilter, JobAction, LogPage, LogQuery, NodeAction, Subject};
pub use transport::Client;
