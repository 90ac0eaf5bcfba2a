//! When a checkpoint folder is saved, and what follows when a save or a restore fails. `docs/checkpoints.md` gives the
//! rules.

mod pace;
mod setbacks;

pub use self::{
    pace::{Due, Pace, Seen},
    setbacks::{Hiccups, LastSave, Next, Restore, Setback},
};
