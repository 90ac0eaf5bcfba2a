//! `muster why`.

use clap::Args;
use muster_client::Subject;
use muster_model::{JobId, TaskId, TaskIndex};

use crate::{
    cli::{Access, Form, job_id, name_of, task_index},
    cluster::Patience,
    failure::{Exit, Result},
    terminal::{self, explanation},
};

#[derive(Args)]
pub struct Flags {
    /// The job's id [default: the cluster as a whole]
    #[arg(value_parser = job_id, conflicts_with_all = ["node", "pool"])]
    job: Option<JobId>,
    /// One task of the job
    #[arg(long, value_name = "INDEX", value_parser = task_index, requires = "job", conflicts_with_all = ["node", "pool"])]
    task: Option<TaskIndex>,
    /// A node
    #[arg(long, value_name = "NAME", value_parser = name_of("node"), conflicts_with = "pool")]
    node: Option<String>,
    /// A pool
    #[arg(long, value_name = "NAME", value_parser = name_of("pool"))]
    pool: Option<String>,
    #[command(flatten)]
    form: Form,
}

pub async fn execute(flags: Flags, access: &Access) -> Result {
    let subject = match (flags.job, flags.task, flags.node, flags.pool) {
        (Some(job), Some(index), ..) => Subject::Task(TaskId { job, index }),
        (Some(job), ..) => Subject::Job(job),
        (.., Some(node), _) => Subject::Node(node),
        (.., Some(pool)) => Subject::Pool(pool),
        _ => Subject::Cluster,
    };
    let cluster = access.connect(Patience::OneTry).await?;
    let why = cluster.ask(async |client| client.why(&subject).await).await?;
    if flags.form.json {
        terminal::print_json(&why)?;
    } else {
        explanation::lines(&why).into_iter().try_for_each(terminal::print_line)?;
    }
    Ok(Exit::Success)
}
