//! `muster node`.

use clap::{Args, Subcommand};
use comfy_table::Cell;
use muster_client::NodeAction;
use muster_model::Size;
use muster_protocol::api::Node;

use crate::{
    cli::{Access, Form, name_of},
    cluster::{Cluster, Patience},
    failure::{Exit, Result},
    terminal::{self, Listing, Row, cell, gpus, optional, state, text},
};

#[derive(Subcommand)]
pub enum Command {
    /// List the nodes
    #[command(after_help = "Example:\n  muster node list")]
    List(Form),
    /// Show a node, also one that was removed
    #[command(after_help = "Example:\n  muster node show worker-3")]
    Show(One),
    /// Print the end of the agent's own log, also after the node is gone
    #[command(after_help = "Example:\n  muster node logs worker-3 | tail")]
    Logs(One),
    /// Let a node finish its tasks, and give it no more
    #[command(after_help = "Example:\n  muster node drain worker-3")]
    Drain(One),
    /// Give a drained node tasks again, and trust its withdrawn GPUs
    #[command(after_help = "Example:\n  muster node resume worker-3")]
    Resume(One),
    /// Take a node out of the cluster; its tasks run elsewhere, uncharged
    #[command(after_help = "Example:\n  muster node remove worker-3")]
    Remove {
        #[command(flatten)]
        one: One,
        /// Do not wait for its agent to stop the tasks and hand in their output; for a node that is not trusted
        #[arg(long)]
        now: bool,
    },
}

#[derive(Args)]
pub struct One {
    /// The node's name
    #[arg(value_parser = name_of("node"))]
    name: String,
    #[command(flatten)]
    form: Form,
}

pub async fn execute(command: Command, access: &Access) -> Result {
    let cluster = access.connect(Patience::OneTry).await?;
    match command {
        Command::List(form) => {
            let nodes = cluster.ask(async |client| client.nodes().await).await?;
            return Listing::print(form, &nodes, "no nodes; start one with `muster agent`");
        }
        Command::Show(one) => show(&cluster, one).await,
        Command::Logs(one) => logs(&cluster, one).await,
        Command::Drain(one) => change(&cluster, one, NodeAction::Drain).await,
        Command::Resume(one) => change(&cluster, one, NodeAction::Resume).await,
        Command::Remove { one, now } => change(&cluster, one, NodeAction::Remove { now }).await,
    }
    .and(Ok(Exit::Success))
}

async fn show(cluster: &Cluster, one: One) -> Result<()> {
    let node = cluster.ask(async |client| client.node(&one.name).await).await?;
    if one.form.json {
        return terminal::print_json(&node);
    }
    let labels = node.labels.iter().map(|(name, value)| format!("{name}={}", text::shell_word(value)));
    let has_joined = !node.version.is_empty();
    let fields = [
        ("node", Some(cell(&node.name))),
        ("pool", Some(cell(&node.pool))),
        ("state", Some(state(state_word(&node)))),
        ("reason", node.reason.as_ref().map(cell)),
        ("tasks", Some(cell(format!("{} running, {} queued", node.running, node.queued)))),
        ("cpus", Some(cell(format!("{} of {} in use", node.cpus_in_use, node.cpus)))),
        ("memory", Some(cell(format!("{} of {} reserved", Size(node.memory_in_use_bytes), Size(node.memory_bytes))))),
        ("labels", (!node.labels.is_empty()).then(|| cell(labels.collect::<Vec<_>>().join(" ")))),
        ("shape", node.shape.as_ref().map(cell)),
        ("address", node.address.as_ref().map(cell)),
        ("version", has_joined.then(|| cell(&node.version))),
        (if has_joined { "joined" } else { "launched" }, Some(cell(text::time(node.joined)))),
    ];
    let gpus = node.gpus.iter().map(|gpu| ("gpu", Some(cell(gpus::line(gpu)))));
    let caveats = node.caveats.iter().map(|caveat| ("caveat", Some(cell(caveat))));
    terminal::print_fields(fields.into_iter().chain(gpus).chain(caveats))
}

async fn logs(cluster: &Cluster, one: One) -> Result<()> {
    let log = cluster.ask(async |client| client.node_log(&one.name).await).await?;
    if one.form.json {
        return terminal::print_json(&log.lines().collect::<Vec<_>>());
    }
    terminal::print(log.lines().map(|line| text::clean(line) + "\n").collect::<String>())
}

async fn change(cluster: &Cluster, one: One, action: NodeAction) -> Result<()> {
    let node = cluster.ask(async |client| client.change_node(&one.name, action).await).await?;
    if one.form.json {
        return terminal::print_json(&node);
    }
    let busy =
        if node.running > 0 { format!(", with {} running", text::count(node.running, "task")) } else { "".into() };
    terminal::print_line(format!("node {} is {}{busy}", node.name, state_word(&node)))
}

fn state_word(node: &Node) -> &'static str {
    if node.removed { "removed" } else { node.state.word() }
}

impl Row for Node {
    const HEADER: &'static [&'static str] = &["NODE", "POOL", "STATE", "RUNNING", "CPUS", "MEMORY", "GPUS", "REASON"];

    fn cells(&self) -> Vec<Cell> {
        vec![
            cell(&self.name),
            cell(&self.pool),
            state(state_word(self)),
            cell(self.running),
            cell(format!("{}/{}", self.cpus_in_use, self.cpus)),
            cell(Size(self.memory_bytes)),
            optional(gpus::tally(self)),
            cell(self.reason.as_deref().unwrap_or_default()),
        ]
    }
}
