//! One method for each route of `docs/api.md`.

use std::{fs::File, io::Write, sync::Arc, time::Duration};

use muster_model::{JobId, JobState, Role, Stream, TaskId, TaskIndex, TaskState, secrets};
use muster_protocol::api;
use reqwest::Method;
use serde::de::DeserializeOwned;

use crate::{Client, Error, transport::Request};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JobAction {
    Cancel,
    Hold,
    Resume,
    Retry { fresh: bool },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeAction {
    Drain,
    Resume,
    Remove { now: bool },
}

#[derive(Clone, Copy, Debug)]
pub struct LogQuery {
    pub job: JobId,
    pub index: TaskIndex,
    pub stream: Stream,
    pub attempt: u32,
    pub offset: u64,
}

#[derive(Debug)]
pub struct LogPage {
    pub bytes: Vec<u8>,
    /// No byte can follow.
    pub complete: bool,
}

#[derive(Clone, Debug, Default)]
pub struct EventFilter {
    pub job: Option<JobId>,
    pub node: Option<String>,
    pub pool: Option<String>,
}

/// What `why` is asked of.
#[derive(Clone, Debug)]
pub enum Subject {
    Cluster,
    Job(JobId),
    Task(TaskId),
    Node(String),
    Pool(String),
}

impl Client {
    /// The same `key` makes the same job, however often it is sent.
    pub async fn submit(&self, job_file: &serde_json::Value, key: &str) -> Result<api::Job, Error> {
        self.json(Request::post(&[&"jobs"]).json(job_file).idempotent(key)).await
    }

    pub async fn jobs(
        &self,
        state: Option<JobState>,
        after: Option<JobId>,
        limit: usize,
    ) -> Result<Vec<api::Job>, Error> {
        self.json(Request::get(&[&"jobs"]).query("state", state).query("after", after).query("limit", Some(limit)))
            .await
    }

    /// Answers early once the job has ended or is held.
    pub async fn job(&self, job: JobId, wait: Duration) -> Result<api::Job, Error> {
        self.json(Request::get(&[&"jobs", &job]).waiting(wait)).await
    }

    pub async fn change_job(&self, job: JobId, action: JobAction) -> Result<api::Job, Error> {
        let verb = match action {
            JobAction::Cancel => "cancel",
            JobAction::Hold => "hold",
            JobAction::Resume => "resume",
            JobAction::Retry { .. } => "retry",
        };
        let fresh = (action == JobAction::Retry { fresh: true }).then_some(true);
        self.json(Request::post(&[&"jobs", &job, &verb]).query("fresh", fresh)).await
    }

    pub async fn delete_job(&self, job: JobId) -> Result<(), Error> {
        self.send(Request::new(Method::DELETE, &[&"jobs", &job])).await.map(drop)
    }

    pub async fn progress(&self, job: JobId, after: u64, wait: Duration) -> Result<api::Progress, Error> {
        self.json(Request::get(&[&"jobs", &job, &"progress"]).query("after", Some(after)).waiting(wait)).await
    }

    pub async fn tasks(
        &self,
        job: JobId,
        state: Option<TaskState>,
        after: Option<TaskIndex>,
        limit: usize,
    ) -> Result<Vec<api::Task>, Error> {
        let request = Request::get(&[&"jobs", &job, &"tasks"]);
        self.json(request.query("state", state).query("after", after).query("limit", Some(limit))).await
    }

    pub async fn results(&self, job: JobId, after: Option<TaskIndex>) -> Result<api::Results, Error> {
        self.json(Request::get(&[&"jobs", &job, &"results"]).query("after", after)).await
    }

    pub async fn task(&self, job: JobId, index: TaskIndex) -> Result<api::Task, Error> {
        self.json(Request::get(&[&"jobs", &job, &"tasks", &index])).await
    }

    pub async fn log(&self, log: LogQuery, wait: Duration) -> Result<LogPage, Error> {
        let request = Request::get(&[&"jobs", &log.job, &"tasks", &log.index, &"logs", &log.stream]);
        let request = request.query("attempt", Some(log.attempt)).query("offset", Some(log.offset)).waiting(wait);
        let answer = self.send(request).await?;
        let complete = answer.headers().get(api::COMPLETE_HEADER).is_some_and(|value| value == "true");
        Ok(LogPage { complete, bytes: answer.bytes().await? })
    }

    /// Writes the tar archive of the task's `outputs`.
    pub async fn outputs(&self, job: JobId, index: TaskIndex, sink: &mut impl Write) -> Result<(), Error> {
        self.send(Request::get(&[&"jobs", &job, &"tasks", &index, &"outputs"])).await?.copy_to(sink).await
    }

    /// Writes a backup, which begins once the server has copied its database.
    pub async fn backup(&self, sink: &mut impl Write) -> Result<(), Error> {
        let answers = || self.json_with_server::<serde::de::IgnoredAny>(Request::get(&[&"whoami"]));
        let (server, _) = answers().await?;
        // The copy may take hours, and a server that has frozen meanwhile must not.
        let watch = async {
            loop {
                tokio::time::sleep(Duration::from_secs(10)).await;
                match answers().await {
                    Ok((same, _)) if same == server => {}
                    Ok(_) => break Error::Broken { server, cause: "another server has taken over".to_owned() },
                    Err(error) => break error,
                }
            }
        };
        let answer = tokio::select! {
            answer = self.send(Request::get(&[&"backup"]).taking(Duration::from_secs(24 * 3600))) => answer?,
            error = watch => return Err(error),
        };
        answer.copy_to(sink).await
    }

    /// Gives the connection of a session, which speaks [`muster_protocol::exec`].
    pub async fn exec(&self, job: JobId, task: Option<TaskIndex>) -> Result<reqwest::Upgraded, Error> {
        let request = Request::post(&[&"jobs", &job, &"exec"]).query("task", task);
        self.send(request.upgrading(muster_protocol::exec::PROTOCOL)).await?.upgraded().await
    }

    /// The ending of `name` gives the format.
    pub async fn send_table(&self, name: &str, file: &Arc<File>) -> Result<api::Table, Error> {
        self.json(Request::post(&[&"tables"]).query("name", Some(name)).file(file)).await
    }

    pub async fn send_upload(&self, archive: &Arc<File>) -> Result<api::Upload, Error> {
        self.json(Request::post(&[&"uploads"]).file(archive)).await
    }

    pub async fn whoami(&self) -> Result<api::Whoami, Error> {
        self.json(Request::get(&[&"whoami"])).await
    }

    pub async fn status(&self) -> Result<api::Status, Error> {
        self.json(Request::get(&[&"status"])).await
    }

    pub async fn nodes(&self) -> Result<Vec<api::Node>, Error> {
        self.all_by_name("nodes", |node: &api::Node| &node.name).await
    }

    pub async fn node(&self, name: &str) -> Result<api::Node, Error> {
        self.json(Request::get(&[&"nodes", &name])).await
    }

    pub async fn node_log(&self, name: &str) -> Result<String, Error> {
        let bytes = self.send(Request::get(&[&"nodes", &name, &"logs"])).await?.bytes().await?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    pub async fn change_node(&self, name: &str, action: NodeAction) -> Result<api::Node, Error> {
        let verb = match action {
            NodeAction::Drain => "drain",
            NodeAction::Resume => "resume",
            NodeAction::Remove { .. } => "remove",
        };
        let now = (action == NodeAction::Remove { now: true }).then_some(true);
        self.json(Request::post(&[&"nodes", &name, &verb]).query("now", now)).await
    }

    pub async fn pools(&self) -> Result<Vec<api::Pool>, Error> {
        self.all_by_name("pools", |pool: &api::Pool| &pool.name).await
    }

    pub async fn pool(&self, name: &str) -> Result<api::Pool, Error> {
        self.json(Request::get(&[&"pools", &name])).await
    }

    /// To send the same file again changes nothing.
    /// `check` is how long the provider may take to check the file.
    pub async fn apply_pool(&self, pool_file: &serde_json::Value, check: Duration) -> Result<api::AppliedPool, Error> {
        self.json(Request::post(&[&"pools"]).json(pool_file).taking(check)).await
    }

    pub async fn delete_pool(&self, name: &str) -> Result<(), Error> {
        self.send(Request::new(Method::DELETE, &[&"pools", &name])).await.map(drop)
    }

    pub async fn why(&self, subject: &Subject) -> Result<api::Why, Error> {
        let request = match subject {
            Subject::Cluster => Request::get(&[&"why"]),
            Subject::Job(job) => Request::get(&[&"jobs", job, &"why"]),
            Subject::Task(task) => Request::get(&[&"jobs", &task.job, &"tasks", &task.index, &"why"]),
            Subject::Node(name) => Request::get(&[&"nodes", name, &"why"]),
            Subject::Pool(name) => Request::get(&[&"pools", name, &"why"]),
        };
        self.json(request).await
    }

    /// Without `after`, the newest `limit`.
    pub async fn events(
        &self,
        filter: &EventFilter,
        after: Option<u64>,
        limit: usize,
        wait: Duration,
    ) -> Result<Vec<api::Event>, Error> {
        let request = Request::get(&[&"events"])
            .query("job", filter.job)
            .query("node", filter.node.as_ref())
            .query("pool", filter.pool.as_ref());
        self.json(request.query("after", after).query("limit", Some(limit)).waiting(wait)).await
    }

    pub async fn tokens(&self) -> Result<Vec<api::Token>, Error> {
        self.all_by_name("tokens", |token: &api::Token| &token.name).await
    }

    pub async fn create_token(&self, name: &str, role: Role, share: Option<u32>) -> Result<api::Token, Error> {
        self.json(Request::post(&[&"tokens"]).json(&serde_json::json!({"name": name, "role": role, "share": share})))
            .await
    }

    pub async fn secrets(&self) -> Result<Vec<api::Secret>, Error> {
        self.all_by_name("secrets", |secret: &api::Secret| &secret.name).await
    }

    pub async fn set_secret(&self, name: &str, value: &secrets::Value) -> Result<api::Secret, Error> {
        self.json(Request::new(Method::PUT, &[&"secrets", &name]).json(&serde_json::json!({"value": value}))).await
    }

    pub async fn delete_secret(&self, name: &str) -> Result<(), Error> {
        self.send(Request::new(Method::DELETE, &[&"secrets", &name])).await.map(drop)
    }

    async fn all_by_name<T: DeserializeOwned>(&self, list: &str, name: fn(&T) -> &str) -> Result<Vec<T>, Error> {
        let mut all = Vec::new();
        loop {
            let page: Vec<T> = self.json(Request::get(&[&list]).query("after", all.last().map(name))).await?;
            let is_last = page.len() < api::PAGE;
            all.extend(page);
            if is_last {
                return Ok(all);
            }
        }
    }

    /// With the address of the server that gave it, as it works only there.
    pub async fn ticket(&self) -> Result<(String, muster_protocol::web::Ticket), Error> {
        self.json_with_server(Request::post(&[&"tickets"])).await
    }

    pub async fn revoke_token(&self, name: &str) -> Result<(), Error> {
        self.send(Request::new(Method::DELETE, &[&"tokens", &name])).await.map(drop)
    }
}
