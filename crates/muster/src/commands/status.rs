//! `muster status`.

use std::time::Duration;

use clap::Args;
use muster_model::{JobState, NodeState};
use muster_protocol::api::{Job, Node, Pool, Status};

use crate::{
    cli::{Access, Form},
    cluster::{Cluster, Location},
    failure::{Exit, Result},
    terminal::{self, Row, Table, cell, gpus, text},
};

const JOBS_SHOWN: usize = 10;
const NODES_SHOWN: usize = 10;
const TROUBLED: [NodeState; 3] = [NodeState::Quarantined, NodeState::Unreachable, NodeState::Lost];
const REFRESH: Duration = Duration::from_secs(1);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[J";

#[derive(Args)]
pub struct Flags {
    /// Show it again whenever it changes; with --json, one object a line
    #[arg(short, long)]
    watch: bool,
    #[command(flatten)]
    form: Form,
}

pub async fn execute(flags: Flags, access: &Access) -> Result {
    access.read(flags.watch, async |cluster| print(flags, cluster).await).await
}

async fn print(flags: Flags, cluster: &Cluster) -> Result {
    let mut shown = String::new();
    loop {
        let status = cluster.ask(async |client| client.status().await).await?;
        let page = match (flags.form.json, flags.watch) {
            (true, false) => return terminal::print_json(&status).and(Ok(Exit::Success)),
            (true, true) => format!("{}\n", serde_json::json!(status)),
            (false, _) => {
                let jobs = unfinished(cluster, &status).await?;
                let pools = cluster.ask(async |client| client.pools().await).await?;
                overview(cluster.location(), &status, &pools, &jobs)
                    + &attention(&jobs, &pools, &troubled(cluster, &status).await?)
            }
        };
        let before = match flags.watch && !flags.form.json {
            true if terminal::can_redraw(std::io::stdout()) => CLEAR_SCREEN,
            true if !shown.is_empty() => "\n",
            _ => "",
        };
        if page != shown {
            terminal::print(format!("{before}{page}"))?;
            shown = page;
        }
        if !flags.watch {
            return Ok(Exit::Success);
        }
        tokio::time::sleep(REFRESH).await;
    }
}

/// Those that need a person come first.
async fn unfinished(cluster: &Cluster, status: &Status) -> Result<Vec<Job>> {
    let mut jobs = Vec::new();
    for state in [JobState::Held, JobState::Paused, JobState::Running, JobState::Pending] {
        let room = JOBS_SHOWN.saturating_sub(jobs.len());
        if room > 0 && status.jobs.get(&state).is_some_and(|count| *count > 0) {
            jobs.extend(cluster.ask(async |client| client.jobs(Some(state), None, room).await).await?);
        }
    }
    Ok(jobs)
}

/// The quarantined come first.
async fn troubled(cluster: &Cluster, status: &Status) -> Result<Vec<Node>> {
    if status.gpus_withdrawn == 0 && !status.nodes.iter().any(|(state, count)| TROUBLED.contains(state) && *count > 0) {
        return Ok(Vec::new());
    }
    let mut nodes = cluster.ask(async |client| client.nodes().await).await?;
    nodes.retain(|node| TROUBLED.contains(&node.state) || gpus::withdrawn(node) > 0);
    nodes.sort_by_key(|node| (!TROUBLED.contains(&node.state), node.state));
    Ok(nodes)
}

/// The jobs' reasons are in their table.
fn attention(jobs: &[Job], pools: &[Pool], nodes: &[Node]) -> String {
    let stopped = jobs.iter().filter(|job| matches!(job.state, JobState::Held | JobState::Paused));
    let jobs = stopped.map(|Job { id, state, .. }| format!("job {id} is {state}; see `muster why {id}`"));
    let shown = nodes.iter().take(NODES_SHOWN).map(|node @ Node { name, state, reason, .. }| {
        if !TROUBLED.contains(state) {
            let gpus = text::count(gpus::withdrawn(node) as u64, "GPU");
            return format!("node {name} has withdrawn {gpus}; see `muster why --node {name}`");
        }
        let reason = reason.as_ref().map_or_else(String::new, |reason| format!(": {reason}"));
        format!("node {name} is {state}{reason}; see `muster why --node {name}`")
    });
    let more = nodes.len().checked_sub(NODES_SHOWN).filter(|more| *more > 0);
    let more = more.map(|more| format!("and {}; see `muster node list`", text::count(more as u64, "more node")));
    let has_trouble = |pool: &&Pool| pool.scaling.is_some() || !pool.nodes.is_empty();
    let pools = pools.iter().filter(has_trouble).filter_map(|Pool { name, reason, .. }| {
        Some(format!("pool {name}: {}; see `muster why --pool {name}`", reason.as_ref()?))
    });
    let lines: String =
        jobs.chain(pools).chain(shown).chain(more).map(|line| format!("  {}\n", text::clean(&line))).collect();
    if lines.is_empty() { lines } else { format!("\nneeds attention\n{lines}") }
}

fn scaling(pool: &Pool) -> Option<String> {
    let cost = pool.cost.map_or_else(String::new, |cost| format!(" ({} so far)", text::money(cost)));
    Some(format!("{}{cost}: {}", pool.name, pool.scaling.as_ref()?.summary))
}

fn overview(location: &Location, status: &Status, pools: &[Pool], jobs: &[Job]) -> String {
    let server = match location {
        Location::Remote(target) => target.servers.join(","),
        Location::Local(_) => "the local cluster".to_owned(),
    };
    let fields = [
        ("server", format!("{server}, version {}", status.version)),
        ("nodes", text::tally(status.nodes.iter().map(|(state, count)| (state.word(), *count)))),
        ("cpus", format!("{} of {} in use", status.cpus_in_use, status.cpus)),
        ("gpus", format!("{} of {} in use", status.gpus_in_use, status.gpus)),
        ("jobs", text::tally(status.jobs.iter().map(|(state, count)| (state.word(), *count)))),
        ("tasks", text::tally(status.tasks.iter().map(|(state, count)| (state.word(), *count)))),
    ];
    let fields = fields.into_iter().filter(|(name, _)| *name != "gpus" || status.gpus > 0.0);
    let fields = fields.chain(pools.iter().filter_map(scaling).map(|line| ("pool", line)));
    let mut page = Table::new(&[]).page(fields.map(|(name, value)| vec![cell(name), cell(value)]));
    if !jobs.is_empty() {
        page = format!("{page}\n{}", Table::new(Job::HEADER).page(jobs.iter().map(Row::cells)));
    }
    let unfinished: u64 = status.jobs.iter().filter(|(state, _)| !state.has_ended()).map(|(_, count)| count).sum();
    if unfinished > JOBS_SHOWN as u64 {
        page += &format!("and {} more; see `muster job list`\n", text::number(unfinished - jobs.len() as u64));
    }
    page
}
