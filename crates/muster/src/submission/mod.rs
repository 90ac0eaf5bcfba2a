//! From flags and files to a submitted job. All that can be checked here is, before any cluster is touched.

mod flags;
mod objects;
mod preview;
mod script;
mod table;

use std::{path::Path, sync::Arc, time::Duration};

pub use flags::JobFlags;
use muster_client::{Home, pack::Survey};
use muster_model::{
    IndexSet, JobSpec, Params, Role, Size, TaskIndex,
    job_file::{self, JobFile},
    limits,
    template::Values,
};
use muster_protocol::api;
use table::Table;

use crate::{
    cluster::{Cluster, Location},
    failure::{Failure, Result},
    terminal,
};

const PREVIEW_TASKS: u32 = 5;
/// A warning is not worth keeping the job's id from its owner for longer.
const CAVEAT_LIMIT: Duration = Duration::from_secs(2);

pub struct Submission {
    job: JobFile,
    table: Option<Table>,
    /// Known already if the limit is, which only a remote server has to be asked for.
    survey: Option<Survey>,
    /// The path of the batch script that it was made from.
    script: Option<String>,
}

impl Submission {
    pub fn prepare(flags: &JobFlags, location: &Location) -> Result<Self> {
        match flags.script()? {
            Some((path, arguments)) => script::prepare(flags, path, &arguments, location),
            None => Self::of(flags.read()?, flags.dry_run, location),
        }
    }

    pub fn of(mut job: JobFile, dry_run: bool, location: &Location) -> Result<Self> {
        let table = job.each.as_ref().map(|each| Table::read(each, &job.spec)).transpose()?;
        if let Some(table) = &table {
            job.spec.indexes = IndexSet::counting(table.rows);
            job_file::respell(&mut job.spec, &table.columns);
            job.warnings.extend_from_slice(&table.warnings);
        }
        let survey = match (&job.upload, location) {
            (Some(folder), Location::Local(_)) => Some(survey(folder, limits::DEFAULT_UPLOAD)?),
            (Some(folder), Location::Remote(_)) if dry_run || !Path::new(folder).is_dir() => {
                Some(survey(folder, Size(u64::MAX))?)
            }
            _ => None,
        };
        let mut submission = Self { job, table, survey, script: None };
        if matches!(location, Location::Local(_)) {
            submission.adopt_surroundings()?;
        }
        submission.warn();
        Ok(submission)
    }

    pub fn spec(&self) -> &JobSpec {
        &self.job.spec
    }

    pub async fn send_files(&mut self, cluster: &Cluster) -> Result<()> {
        if self.table.is_none() && self.job.upload.is_none() {
            return Ok(());
        }
        let me = submitter(cluster).await?;
        if let Some(folder) = &self.job.upload {
            let survey = self.survey.take().map_or_else(|| survey(folder, Size(me.upload_limit_bytes)), Ok)?;
            let archive = Arc::new(survey.pack()?);
            let stored = cluster.ask(async |client| client.send_upload(&archive).await).await?;
            Arc::make_mut(&mut self.job.spec.run).upload = Some(stored.id);
        }
        if let Some(table) = &self.table {
            let stored = cluster.ask(async |client| client.send_table(&table.name, &table.file).await).await?;
            self.job.bind_table(stored.id, stored.rows, &stored.columns);
        }
        Ok(())
    }

    /// After [`Self::send_files`].
    pub async fn submit(&self, cluster: &Cluster) -> Result<api::Job> {
        let (job_file, key) = (job_file::to_json(self.spec()), muster_trust::random_secret());
        cluster.ask(async |client| client.submit(&job_file, &key).await).await
    }

    pub async fn warn_of_caveats(&self, cluster: &Cluster) {
        let needs = &self.spec().needs;
        if needs.resources.memory == Size(0) {
            return;
        }
        let nodes = tokio::time::timeout(CAVEAT_LIMIT, cluster.ask(async |client| client.nodes().await)).await;
        let Ok(Ok(nodes)) = nodes else { return };
        let mut possible = nodes.iter().filter(|node| {
            needs.pool.as_ref().is_none_or(|pool| *pool == node.pool)
                && needs.labels.iter().all(|(name, value)| node.labels.get(name) == Some(value))
        });
        let about_memory = |caveat: &&String| caveat.to_lowercase().contains("memory");
        if let Some((node, caveat)) = possible.find_map(|node| Some((node, node.caveats.iter().find(about_memory)?))) {
            terminal::note(format!("warning: on node {}, {caveat}", node.name));
        }
    }

    /// On the local cluster a task runs as if the caller had started it, unless it runs in a container.
    fn adopt_surroundings(&mut self) -> Result<()> {
        let first = self.first_tasks().next().unwrap_or_default();
        let run = Arc::make_mut(&mut self.job.spec.run);
        let variables =
            std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        if run.image.is_none() {
            run.base_env = Some(variables.filter(|(name, _)| name != "MUSTER_TOKEN").collect());
        } else if run.workdir.is_none() {
            return Ok(());
        }

        // Whether `{{folder}}` is absolute depends on the values.
        let is_absolute = |workdir: &String| Values { index: first.0, params: &first.1 }.text(workdir).starts_with('/');
        if self.job.upload.is_some() || run.upload.is_some() || run.workdir.as_ref().is_some_and(is_absolute) {
            return Ok(());
        }
        let here = std::env::current_dir()
            .map_err(|error| Failure::usage(format!("cannot find the current folder: {error}; give --workdir")))?;
        let workdir = run.workdir.as_ref().map_or(here.clone(), |relative| here.join(relative).components().collect());
        run.workdir = Some(workdir.into_os_string().into_string().map_err(|path| {
            Failure::usage(format!("the folder {path:?} has a name that is not UTF-8; give another with --workdir"))
        })?);
        Ok(())
    }

    fn warn(&self) {
        let columns = self.table.as_ref().map_or(&[][..], |table| &table.columns);
        let more = job_file::warnings(self.spec(), columns);
        for warning in self.job.warnings.iter().chain(more.iter().filter(|more| !self.job.warnings.contains(more))) {
            terminal::note(format!("warning: {warning}"));
        }
    }

    fn first_tasks(&self) -> impl Iterator<Item = (TaskIndex, Params)> {
        (0..PREVIEW_TASKS).filter_map(|position| {
            let index = self.spec().indexes.at(position)?;
            let swept = self.spec().sweep.as_ref().map(|sweep| sweep.params(index));
            let row = self.table.as_ref().and_then(|table| table.first_rows.get(position as usize));
            Some((index, row.cloned().or(swept).unwrap_or_default()))
        })
    }
}

/// A refusal in the middle of a long body can look like a broken connection, so this is asked first.
pub async fn submitter(cluster: &Cluster) -> Result<api::Whoami> {
    let me = cluster.ask(async |client| client.whoami().await).await?;
    if !matches!(me.role, Role::User | Role::Admin) {
        let refusal = format!("the token {:?} has the role {}, which may not submit jobs", me.name, me.role);
        return Err(Failure::no_server(format!("{refusal}; use one with the role user")));
    }
    Ok(me)
}

/// Muster's own folder holds tokens, and is never sent along.
pub fn survey(folder: &str, limit: Size) -> Result<Survey> {
    Ok(Survey::of(Path::new(folder), limit, Home::find().ok().as_ref().map(Home::path))?)
}
