//! `muster events`.

use std::time::Duration;

use clap::Args;
use muster_client::EventFilter;
use muster_model::JobId;
use muster_protocol::api::{Event, PAGE};

use crate::{
    cli::{Access, Form, job_id, name_of},
    cluster::{Cluster, LONG_POLL},
    failure::{Exit, Result},
    terminal::{self, JsonArray, text},
};

#[derive(Args)]
pub struct Flags {
    /// Only those of this job
    #[arg(long, value_parser = job_id)]
    job: Option<JobId>,
    /// Only those of this node
    #[arg(long, value_name = "NAME", value_parser = name_of("node"))]
    node: Option<String>,
    /// Only those of this pool
    #[arg(long, value_name = "NAME", value_parser = name_of("pool"))]
    pool: Option<String>,
    /// Start with the newest N [default: all]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=PAGE as i64))]
    last: Option<u16>,
    /// Go on as new ones happen; with --json, one object a line
    #[arg(short, long)]
    follow: bool,
    #[command(flatten)]
    form: Form,
}

pub async fn execute(flags: Flags, access: &Access) -> Result {
    access.read(flags.follow, async |cluster| print(flags, cluster).await).await
}

async fn print(flags: Flags, cluster: &Cluster) -> Result {
    let filter = EventFilter { job: flags.job, node: flags.node, pool: flags.pool };
    let mut array = (flags.form.json && !flags.follow).then(JsonArray::default);
    let (mut after, mut limit) = flags.last.map_or((Some(0), PAGE), |last| (None, last.into()));
    let mut wait = Duration::ZERO;
    loop {
        let page = cluster.ask(async |client| client.events(&filter, after, limit, wait).await).await?;
        match &mut array {
            Some(array) => array.extend(&page)?,
            None if flags.form.json => page.iter().try_for_each(terminal::print_json_line)?,
            None => terminal::print(page.iter().map(line).collect::<String>())?,
        }
        // What was deleted still has its events, so only an empty answer can mean a wrong name.
        if page.is_empty() && after.is_none_or(|after| after == 0) && !flags.follow {
            check_names(cluster, &filter).await?;
        }
        if flags.follow {
            wait = LONG_POLL;
        } else if page.len() < PAGE || flags.last.is_some() {
            array.map(JsonArray::finish).transpose()?;
            return Ok(Exit::Success);
        }
        (after, limit) = (page.last().map(|event| event.id).or(after).or(Some(0)), PAGE);
    }
}

async fn check_names(cluster: &Cluster, filter: &EventFilter) -> Result<()> {
    if let Some(job) = filter.job {
        cluster.ask(async |client| client.job(job, Duration::ZERO).await).await?;
    }
    if let Some(node) = &filter.node {
        cluster.ask(async |client| client.node(node).await).await?;
    }
    if let Some(pool) = &filter.pool {
        cluster.ask(async |client| client.pool(pool).await).await?;
    }
    Ok(())
}

fn line(event: &Event) -> String {
    let author = event.author.as_deref().unwrap_or("-");
    text::clean(&format!("{}  {:<16}  {author:<8}  {}", text::time(event.time), event.kind, event.message)) + "\n"
}
