//! Performs the core's chores. Each ends by a deadline, and none waits for another.

mod check_log;
mod errands;
mod memo;
mod stragglers;
mod work_disk;

use std::{
    collections::HashMap,
    os::fd::AsRawFd,
    sync::Arc,
    time::{Duration, Instant},
};

use muster_agent_core::{Chore, ChoreId, Input};
use muster_keeper::layout::Layout;
use muster_model::{PoolFile, Revision, Span, Step};
use tokio::{task::AbortHandle, time::timeout};

pub use self::memo::Memo;
use self::{check_log::CheckLog, errands::Errands, work_disk::WorkDisk};
use crate::{
    docker::Docker,
    errand::{Errand, Outcome, Report},
    events::Events,
    gpus::Gpus,
    slots::Site,
    tenants::Tenants,
    uploads::Uploads,
};

const DOWNLOAD_DEADLINE: Span = Span::minutes(30);

pub struct Chores {
    tools: Arc<Tools>,
    events: Events,
    running: HashMap<ChoreId, AbortHandle>,
}

struct Tools {
    layout: Layout,
    errands: Errands,
    work_disk: WorkDisk,
    check_log: CheckLog,
    memo: Memo,
    uploads: Uploads,
    docker: Docker,
    gpus: Gpus,
    tenants: Tenants,
}

impl Chores {
    pub fn new(
        site: &Site,
        pool: &str,
        memo: Memo,
        uploads: Uploads,
        docker: Docker,
        gpus: Gpus,
        events: Events,
    ) -> Self {
        let (layout, errands) = (site.layout.clone(), Errands::new(site, pool));
        let (work_disk, check_log) = (WorkDisk::new(layout.0.clone()), CheckLog::default());
        let tools = Arc::new(Tools {
            layout,
            errands,
            work_disk,
            check_log,
            memo,
            uploads,
            docker,
            gpus,
            tenants: site.tenants.clone(),
        });
        Self { tools, events, running: HashMap::new() }
    }

    pub fn begin(&mut self, id: ChoreId, chore: Chore) {
        self.running.retain(|_, task| !task.is_finished());
        let (tools, events) = (self.tools.clone(), self.events.clone());
        let task = tokio::spawn(async move { events.tell(Input::ChoreDone(id, tools.perform(chore).await)).await });
        self.running.insert(id, task.abort_handle());
    }

    pub fn abandon(&mut self, id: ChoreId) {
        self.running.remove(&id).inspect(AbortHandle::abort);
    }

    pub fn remember(&self, prepared: Option<Revision>) {
        self.tools.memo.note_prepared(prepared);
    }
}

impl Tools {
    async fn perform(&self, chore: Chore) -> Outcome {
        let (title, began) = (chore.title(), Instant::now());
        let outcome = match chore {
            Chore::Check(check) => return self.check(&title, check).await,
            Chore::Paths(paths) => return self.errands.run(&title, Errand::Paths(paths), None, drop).await,
            Chore::Disk => return self.work_disk.check().await,
            Chore::User(name) => return self.tenants.check(name).await,
            Chore::Gpus => {
                self.gpus.catch_up().await;
                return Ok(());
            }
            Chore::Docker => return self.docker.ping().await,
            Chore::Copy(file) => self.copy(&title, file).await,
            Chore::Step(step) => self.step(&title, step).await,
            Chore::Pull { image, mirrors } => self.docker.ensure_image(&image, &mirrors).await,
        };
        outcome.inspect(|()| tracing::info!("{title} is done, after {}", Span::from(began.elapsed())))
    }

    async fn step(&self, title: &str, step: Step) -> Outcome {
        tracing::info!("{title} starts");
        let hear = |report| match report {
            Report::Shell(shell) => self.memo.note_step(shell),
            Report::Line(line) => tracing::info!("{title}: {line}"),
            Report::Ended(_) => {}
        };
        self.errands.run(title, Errand::Step(step), None, hear).await?;
        // It may have installed a driver.
        self.gpus.search().await;
        Ok(())
    }

    async fn check(&self, title: &str, check: Step) -> Outcome {
        let mut lines = Vec::new();
        let hear = |report| lines.extend(if let Report::Line(line) = report { Some(line) } else { None });
        let outcome = self.errands.run(title, Errand::Check(check.clone()), None, hear).await;
        if self.check_log.is_news(&check, &outcome, Instant::now()) {
            lines.iter().for_each(|line| tracing::info!("{title}: {line}"));
            match &outcome {
                Ok(()) => tracing::info!("{title} passes"),
                Err(cause) => tracing::warn!("{cause}"),
            }
        }
        outcome
    }

    async fn copy(&self, title: &str, file: PoolFile) -> Outcome {
        let download = async {
            match self.uploads.fetch(&file.archive).await {
                Ok(lease) => Ok((self.layout.upload(&file.archive), Some(lease), None)),
                // The step that frees the work disk comes after the files, and may be one of them.
                Err(error) => match self.uploads.fetch_into_memory(&file.archive).await {
                    Ok(held) => {
                        Ok((format!("/proc/{}/fd/{}", std::process::id(), held.as_raw_fd()).into(), None, Some(held)))
                    }
                    Err(second) => Err(format!("{title} cannot be stored on the work disk: {error}; and {second}")),
                },
            }
        };
        let late = |_| format!("{title} has not been downloaded after {DOWNLOAD_DEADLINE}");
        let (archive, _lease, _held) = timeout(Duration::from(DOWNLOAD_DEADLINE), download).await.map_err(late)??;
        self.errands.run(title, Errand::Copy(file), Some(archive), drop).await
    }
}
