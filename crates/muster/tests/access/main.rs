//! Who may do what: the authors of events, secrets, and the user that tasks run as. The table of routes and roles is in
//! the tests of `muster-server`.

mod authors;
mod secrets;
mod task_user;

const MUSTER: &str = env!("CARGO_BIN_EXE_muster");
