//! Where the tasks of a job get their parameters.

use std::io;

use muster_model::{JobSpec, Params, TaskIndex, sweep::Sweep};

use super::{Files, Rows, Table};

pub enum Parameters<'a> {
    None,
    Sweep(&'a Sweep),
    /// With the rows that were read ahead.
    Table(Table, Option<Rows>),
}

impl<'a> Parameters<'a> {
    pub fn of(spec: &'a JobSpec, files: &Files) -> io::Result<Self> {
        Ok(match (&spec.sweep, &spec.table) {
            (Some(sweep), _) => Self::Sweep(sweep),
            (None, Some(id)) => Self::Table(files.table(id)?, None),
            (None, None) => Self::None,
        })
    }

    pub fn names(&self) -> Vec<String> {
        match self {
            Self::None => Vec::new(),
            Self::Sweep(sweep) => sweep.names(),
            Self::Table(table, _) => table.columns.to_vec(),
        }
    }

    pub fn at(&mut self, index: TaskIndex) -> io::Result<Params> {
        match self {
            Self::None => Ok(Params::new()),
            Self::Sweep(sweep) => Ok(sweep.params(index)),
            Self::Table(table, ahead) => {
                let rows = ahead.take().filter(|rows| rows.holds(index));
                ahead.insert(rows.map_or_else(|| table.rows_from(index), Ok)?).params(index)
            }
        }
    }
}
