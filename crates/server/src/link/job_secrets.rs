//! The secrets of the tasks that go down one link. Each order has its own copy, so a changed value counts at once, and a
//! node holds only those of the tasks that it was given.

use std::{collections::HashMap, sync::Arc};

use muster_model::{JobId, RunSpec, records::Offer};
use muster_protocol::link::Order;

use crate::secrets::Secrets;

pub struct JobSecrets {
    secrets: Arc<Secrets>,
    agent_knows_them: bool,
    /// Only those that name any.
    jobs: HashMap<JobId, Arc<RunSpec>>,
}

impl JobSecrets {
    pub fn new(secrets: Arc<Secrets>, offer: &Offer) -> Self {
        Self { secrets, agent_knows_them: offer.knows(Offer::SECRETS), jobs: HashMap::new() }
    }

    pub fn begin(&mut self, job: JobId, run: &Arc<RunSpec>) {
        self.jobs.extend((!run.secrets.is_empty()).then(|| (job, run.clone())));
    }

    pub fn end(&mut self, job: JobId) {
        self.jobs.remove(&job);
    }

    /// A task never starts without them.
    pub fn fill_in(&self, order: &mut Order) {
        let Some(run) = self.jobs.get(&order.task.job) else { return };
        match self.secrets.values(&run.secrets) {
            Ok(values) if self.agent_knows_them => order.secrets = values,
            Ok(_) => order.params = Err("the node's agent is too old to give a task `secrets`; upgrade it".to_owned()),
            Err(error) => order.params = Err(error.to_string()),
        }
    }
}
