//! Agents on the server's own machine.

use std::{path::PathBuf, sync::Arc, time::Instant};

use muster_model::scaling::{CallError, Machine, Shape, Sighting};

use crate::{
    Boot, Site,
    backend::{Backend, unknown},
    lock::Turn,
    warden::{self, MachineFolder, Orders},
};

pub struct Local {
    folder: PathBuf,
}

impl Local {
    pub fn new(site: &Site) -> Self {
        Self { folder: site.folder.join("local") }
    }
}

impl Backend for Local {
    fn check(&self, _: &[Arc<Shape>], deadline: Instant) -> Result<Vec<String>, String> {
        let written = Turn::take(&self.folder, "check", deadline);
        written.map(|_| Vec::new()).map_err(|error| format!("the machines' folder cannot be used: {error}"))
    }

    fn launch(&self, machine: &Machine, boot: &Boot, deadline: Instant) -> Result<(), CallError> {
        let orders = Orders { program: std::path::absolute(&boot.binary).map_err(unknown)?, env: boot.env.clone() };
        MachineFolder::take(&self.folder, &machine.name, deadline).map_err(unknown)?.start(&orders)
    }

    fn list(&self, _: &[Machine], deadline: Instant) -> Result<Vec<Sighting>, CallError> {
        warden::list(&self.folder, deadline).map_err(|error| unknown(format!("cannot read {:?}: {error}", self.folder)))
    }

    fn terminate(&self, machine: &Machine, deadline: Instant) -> Result<(), CallError> {
        MachineFolder::take(&self.folder, &machine.name, deadline).and_then(MachineFolder::remove).map_err(unknown)
    }
}
