//! Which attempt `muster exec` joins.

use muster_model::{
    JobId, TaskId, TaskIndex,
    records::{Assignment, Contact, Standing},
};
use muster_protocol::link::ToAgent;

use crate::{Core, Rejection};

impl Core {
    /// The node hears of the session only once its event is durable. Nothing else of it is stored.
    pub(crate) fn exec(
        &mut self,
        job: JobId,
        index: Option<TaskIndex>,
        key: String,
        by: &str,
    ) -> Result<(), Rejection> {
        let &Assignment { id, task: TaskId { index, .. }, node, standing, .. } = self.running_attempt(job, index)?;
        let task = format!("task {index} of job {job}");
        let Some(holder) = self.nodes.get(node) else {
            return Err(Rejection::Conflict(format!("{task} is not running")));
        };
        let (name, pool) = (holder.record.name.clone(), holder.record.offer.pool.clone());
        if holder.link.is_none() || holder.record.contact != Contact::Connected || standing != Standing::Held {
            return Err(Rejection::Conflict(format!(
                "{task} is on node {name}, which cannot be reached now; see `muster why --node {name}`"
            )));
        }
        let event = self.event("exec_opened", format!("{by} opened a session beside {task}, on node {name}"));
        (event.job, event.node, event.pool) = (Some(job), Some(name), Some(pool));
        self.send(node, ToAgent::Exec { id, key });
        Ok(())
    }

    /// Of two copies of a task, it is the older one that is to go on.
    fn running_attempt(&self, job: JobId, index: Option<TaskIndex>) -> Result<&Assignment, Rejection> {
        let mut running: Vec<_> = match index {
            Some(index) => self.assignments.copies(TaskId { job, index }).collect(),
            None => self.assignments.of_job(job).into_iter().filter_map(|id| self.assignments.get(id)).collect(),
        };
        running.retain(|record| record.is_running());
        running.sort_by_key(|record| (record.task, record.stop.is_some(), record.id));
        running.dedup_by_key(|record| record.task);
        Err(Rejection::Conflict(match (&running[..], index) {
            ([only], _) => return Ok(only),
            ([], Some(index)) => {
                format!("task {index} of job {job} is not running; see `muster why {job} --task {index}`")
            }
            ([], None) => format!("job {job} has no running task; see `muster why {job}`"),
            ([first, ..], _) => {
                format!("job {job} has {} running tasks; name one, such as --task {}", running.len(), first.task.index)
            }
        }))
    }
}
