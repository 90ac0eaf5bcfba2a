//! `muster pool apply`. All that can be checked here is, before any cluster is touched.

use std::{
    collections::BTreeMap,
    fs::File,
    io::Read,
    path::{Path, PathBuf},
    sync::Arc,
};

use clap::Args;
use muster_client::{Home, pack::Survey};
use muster_model::{
    Role, Size, Span, limits,
    pool_file::{self, PoolDraft},
    scaling::ProviderKind,
};
use muster_protocol::api::{Pool, ProblemKind};
use serde_json::json;

use crate::{
    cli::{Access, Form},
    cluster::{Cluster, Patience},
    failure::{Failure, Result},
    input::Input,
    terminal::{self, cell, text},
};

#[derive(Args)]
pub struct Flags {
    /// A pool file in YAML or JSON, or - for standard input
    #[arg(short, long, value_name = "FILE")]
    file: PathBuf,
    /// Check the file and show what nodes would do, but change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    form: Form,
}

/// By the path on the node, or [`AGENT`].
type Surveys = BTreeMap<String, Survey>;

/// No path on a node, as those are absolute.
const AGENT: &str = "agent";

pub async fn execute(flags: Flags, access: &Access) -> Result<()> {
    let input = Input::read("pool", &flags.file)?;
    let mut draft = PoolDraft::parse_with(&input.name, &input.bytes, &|name| host_file(&input.folder.join(name)))?;
    let surveys = survey(&draft, &input.folder)?;
    resolve_program(&mut draft, &input.folder)?;
    warn(&draft.warnings);
    if flags.dry_run {
        return preview(&draft, &surveys, flags.form);
    }
    let cluster = access.connect(Patience::RideOut).await?;
    send_files(&cluster, &mut draft, surveys).await?;

    let before = cluster.ask(async |client| match client.pool(&draft.spec.name).await {
        Err(error) if error.refusal() == Some(ProblemKind::NotFound) => Ok(None),
        found => found.map(|pool| pool.spec),
    });
    let (before, file) = (before.await?, pool_file::to_json(&draft.spec));
    let check = draft.spec.scaling.as_ref().map_or(Span::ZERO, |scaling| scaling.provider.timeout);
    let applied = cluster.ask(async |client| client.apply_pool(&file, check.into()).await).await?;
    warn(&applied.warnings);
    let change = before.map_or("created", |before| if before == file { "unchanged" } else { "changed" });
    if flags.form.json { terminal::print_json(&applied) } else { terminal::print_line(outcome(&applied.pool, change)) }
}

fn host_file(path: &Path) -> std::result::Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(limits::JOB_FILE.0 + 1).read_to_end(&mut bytes))
        .map_err(|error| format!("cannot read the host file {}: {error}", path.display()))?;
    if bytes.len() as u64 > limits::JOB_FILE.0 {
        return Err(format!("{} is larger than the limit of {}", path.display(), limits::JOB_FILE));
    }
    Ok(bytes)
}

fn warn(warnings: &[String]) {
    warnings.iter().for_each(|warning| terminal::note(format!("warning: {warning}")));
}

/// A bare name that is not beside the pool file is left to the server's `PATH`.
fn resolve_program(draft: &mut PoolDraft, folder: &Path) -> Result<()> {
    if let Some(scaling) = &mut draft.spec.scaling
        && let ProviderKind::Command { program } = &mut Arc::make_mut(&mut scaling.provider).kind
        && (program.contains('/') || folder.join(&program).is_file())
    {
        let path = std::path::absolute(folder.join(&program)).ok().and_then(|path| path.to_str().map(str::to_owned));
        *program =
            path.ok_or_else(|| Failure::usage(format!("cannot tell where {program:?} is; give an absolute path")))?;
    }
    Ok(())
}

/// From a key of [`Surveys`] to a local path, as it was written.
fn sources(draft: &PoolDraft) -> BTreeMap<&str, &String> {
    let files = draft.unsent.iter().map(|(target, source)| (target.as_str(), source));
    files.chain(draft.unsent_agent.iter().map(|source| (AGENT, source))).collect()
}

fn survey(draft: &PoolDraft, folder: &Path) -> Result<Surveys> {
    // Muster's own folder holds tokens, and is never sent along.
    let home = Home::find().ok();
    let surveys = sources(draft).into_iter().map(|(target, source)| {
        let source = folder.join(source).components().collect::<PathBuf>();
        if target == AGENT && source.is_dir() {
            return Err(Failure::usage(format!("agent: {} is a folder; name the program itself", source.display())));
        }
        Ok((target.to_owned(), Survey::of_everything(&source, Path::new(target), home.as_ref().map(Home::path))?))
    });
    surveys.collect()
}

async fn send_files(cluster: &Cluster, draft: &mut PoolDraft, mut surveys: Surveys) -> Result<()> {
    // A refusal in the middle of a long body can look like a broken connection, so ask first.
    let me = cluster.ask(async |client| client.whoami().await).await?;
    if me.role != Role::Admin {
        let refusal = format!("the token {:?} has the role {}, which may not change pools", me.name, me.role);
        return Err(Failure::no_server(format!("{refusal}; use one with the role admin")));
    }
    surveys.values_mut().try_for_each(|survey| survey.limit_to(Size(me.upload_limit_bytes)))?;
    for (target, survey) in surveys {
        let archive = Arc::new(survey.pack()?);
        let stored = cluster.ask(async |client| client.send_upload(&archive).await).await?;
        if target == AGENT { draft.bind_agent(stored.id) } else { draft.bind(&target, stored.id, survey.is_folder()) }
    }
    Ok(())
}

fn outcome(pool: &Pool, change: &str) -> String {
    let name = &pool.name;
    match pool.nodes.values().sum::<u64>() {
        // Only the server knows how this pool can get a node.
        0 if let (None, Some(reason)) = (&pool.scaling, &pool.reason) => format!("pool {name} is {change}; {reason}"),
        _ if change == "unchanged" => format!("pool {name} is {change}"),
        _ if pool.scaling.is_some() => format!("pool {name} is {change}; to follow it: muster why --pool {name}"),
        nodes => {
            format!(
                "pool {name} is {change}, with {}; to follow it: muster why --pool {name}",
                text::count(nodes, "node")
            )
        }
    }
}

fn preview(draft: &PoolDraft, surveys: &Surveys, form: Form) -> Result<()> {
    let (name, file, sources) = (&draft.spec.name, pool_file::to_json(&draft.spec), sources(draft));
    let launches = super::requests::launches(draft)?;
    if form.json {
        let uploads = surveys.iter().map(|(target, survey)| {
            json!({"path": target, "from": sources[target.as_str()], "files": survey.files(), "bytes": survey.size().0})
        });
        let uploads: Vec<_> = uploads.collect();
        return terminal::print_json(&json!({"name": name, "spec": file, "uploads": uploads, "requests": launches}));
    }
    let uploads = surveys.iter().map(|(target, survey)| {
        let (files, from) = (text::count(survey.files() as u64, "file"), sources[target.as_str()]);
        ("upload", Some(cell(format!("{target}: {files} ({}) from {from}", survey.size()))))
    });
    terminal::print_fields([("pool", Some(cell(name)))].into_iter().chain(uploads).chain(super::entries(&file)))?;
    for super::requests::Launch { shape, request } in launches {
        let shown = format!("\nshape {shape}: {} {}\n{:#}", request.method, request.url, request.body);
        shown.lines().try_for_each(terminal::print_line)?;
    }
    terminal::print_line("nothing was applied")
}
