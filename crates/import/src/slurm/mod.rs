//! Slurm's batch scripts.

use crate::{ImportError, Source, Translation};

/// `None` if the source is no batch script. Every source is offered here first.
pub fn translate(_source: Source<'_>) -> Option<Result<Translation, ImportError>> {
    None
}
