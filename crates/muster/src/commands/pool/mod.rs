//! `muster pool`.

mod apply;
mod requests;

use clap::{Args, Subcommand};
use comfy_table::Cell;
use muster_protocol::api::{Pool, PoolScaling, ProblemKind};
use serde_json::{Value, json};

use crate::{
    cli::{Access, Form, name_of},
    cluster::{Cluster, Patience},
    failure::{Exit, Result},
    terminal::{self, Listing, Row, cell, optional, text},
};

const SCALING_KEYS: &[&str] = &["provider", "min", "max", "idle_timeout", "join_timeout", "agent", "node"];

#[derive(Subcommand)]
pub enum Command {
    /// Create a pool from a pool file, or change it; no task is stopped
    #[command(after_help = "Examples:\n  muster pool apply -f spot.yaml --dry-run\n  muster pool apply -f spot.yaml")]
    Apply(apply::Flags),
    /// List the pools
    #[command(after_help = "Example:\n  muster pool list")]
    List(Form),
    /// Show a pool, with its pool file
    #[command(after_help = "Example:\n  muster pool show spot")]
    Show(One),
    /// Drop a pool's file, and drain and delete its machines; nodes that were started by hand stay
    #[command(after_help = "Example:\n  muster pool delete spot")]
    Delete(One),
}

#[derive(Args)]
pub struct One {
    /// The pool's name
    #[arg(value_parser = name_of("pool"))]
    name: String,
    #[command(flatten)]
    form: Form,
}

pub async fn execute(command: Command, access: &Access) -> Result {
    let connect = || access.connect(Patience::OneTry);
    match command {
        Command::Apply(flags) => apply::execute(flags, access).await,
        Command::List(form) => {
            let pools = connect().await?.ask(async |client| client.pools().await).await?;
            return Listing::print(form, &pools, "no pools; make one with `muster pool apply -f FILE`");
        }
        Command::Show(One { name, form }) => {
            let pool = connect().await?.ask(async |client| client.pool(&name).await).await?;
            if form.json { terminal::print_json(&pool) } else { show(&pool) }
        }
        Command::Delete(one) => delete(&connect().await?, one).await,
    }
    .and(Ok(Exit::Success))
}

async fn delete(cluster: &Cluster, One { name, form }: One) -> Result<()> {
    cluster.ask(async |client| client.delete_pool(&name).await).await?;
    if form.json {
        return terminal::print_json(&json!({"name": name}));
    }
    let left = cluster.ask(async |client| match client.pool(&name).await {
        Err(error) if error.refusal() == Some(ProblemKind::NotFound) => Ok(None),
        found => found.map(Some),
    });
    terminal::print_line(match left.await? {
        None => format!("pool {name} is deleted"),
        Some(Pool { scaling: None, .. }) => format!(
            "pool {name} is deleted; its nodes stay, with nothing to prepare, and run tasks as their agents' own user"
        ),
        Some(_) => format!(
            "pool {name} is being deleted: its machines finish their tasks, and are then deleted; to follow it: muster \
             why --pool {name}"
        ),
    })
}

fn show(pool: &Pool) -> Result<()> {
    let outdated = format!("{} yet to get the latest pool file", text::count(pool.outdated, "node"));
    let facts = [
        ("pool", Some(cell(&pool.name))),
        ("nodes", Some(cell(nodes(pool)))),
        ("machines", pool.scaling.as_ref().map(machines).map(cell)),
        ("scaling", pool.scaling.as_ref().map(|scaling| cell(&scaling.summary))),
        ("cost", pool.cost.map(|cost| cell(format!("{} so far", text::money(cost))))),
        ("outdated", (pool.outdated > 0).then(|| cell(outdated))),
        ("reason", reason(pool).map(cell)),
        ("file", pool.spec.is_none().then(|| cell("none; give it one with `muster pool apply -f FILE`"))),
    ];
    terminal::print_fields(facts.into_iter().chain(pool.spec.iter().flat_map(entries)))
}

fn nodes(pool: &Pool) -> String {
    text::tally(pool.nodes.iter().map(|(state, count)| (state.word(), *count)))
}

/// Unless it only repeats what the autoscaler says.
fn reason(pool: &Pool) -> Option<&String> {
    pool.reason.as_ref().filter(|reason| pool.scaling.as_ref().is_none_or(|scaling| scaling.summary != **reason))
}

fn machines(PoolScaling { joined, starting, leaving, wanted, .. }: &PoolScaling) -> String {
    let counts = [("joined", joined), ("starting", starting), ("leaving", leaving)];
    format!("{}; {wanted} wanted", text::tally(counts.map(|(word, count)| (word, u64::from(*count)))))
}

/// One field for each entry of a pool file, in the order in which a node goes through them.
fn entries(file: &Value) -> Vec<(&'static str, Option<Cell>)> {
    let plain = |value: &Value| value.as_str().unwrap_or_default().trim_end().replace('\n', "\\n");
    let members = |key| file[key].as_object().into_iter().flatten();
    let items = |key| file[key].as_array().into_iter().flatten();
    let step = |step: &Value| {
        let every = step.get("every").map_or_else(String::new, |every| format!("every {}, ", plain(every)));
        format!("{}: {} ({every}timeout {})", plain(&step["name"]), plain(&step["run"]), plain(&step["timeout"]))
    };
    let labels = members("labels").map(|(name, value)| ("label", format!("{name}={}", plain(value))));
    let files = members("files").map(|(path, id)| (id.get("folder").map_or("file", |_| "folder"), path.clone()));
    let scaling = SCALING_KEYS.iter().filter_map(|key| Some((*key, text::plain(file.get(key)?))));
    let fields = scaling
        .chain(items("shapes").map(|shape| ("shape", text::plain(shape))))
        .chain(file.get("user").map(|user| ("user", plain(user))))
        .chain(labels)
        .chain(files)
        .chain(items("prepare").map(|entry| ("step", step(entry))))
        .chain(items("images").map(|image| ("image", plain(image))))
        .chain(items("mirrors").map(|mirror| ("mirror", plain(mirror))))
        .chain(items("checks").map(|entry| ("check", step(entry))));
    fields.map(|(name, value)| (name, Some(cell(value)))).collect()
}

impl Row for Pool {
    const HEADER: &'static [&'static str] = &["POOL", "NODES", "OUTDATED", "WANTED", "COST", "REASON"];

    fn cells(&self) -> Vec<Cell> {
        let reasons = reason(self).into_iter().chain(self.scaling.iter().map(|scaling| &scaling.summary));
        vec![
            cell(&self.name),
            cell(nodes(self)),
            cell(self.outdated),
            optional(self.scaling.as_ref().map(|scaling| scaling.wanted)),
            optional(self.cost.map(text::money)),
            cell(reasons.cloned().collect::<Vec<_>>().join("; ")),
        ]
    }
}
