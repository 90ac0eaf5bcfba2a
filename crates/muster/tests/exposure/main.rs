//! The server's port: its certificates, and its bounds on clients.

mod bounds;
mod certificates;
mod raw;

const MUSTER: &str = env!("CARGO_BIN_EXE_muster");
