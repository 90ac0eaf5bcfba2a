//! The node's end of `muster exec`. For each session the agent dials the server, starts an [`escort`], and passes bytes
//! between the two. The task's keeper only says where the task runs: no process of a session is in the task's tree.

mod container;
pub mod escort;
mod outlet;
mod process;

use std::{
    collections::HashMap,
    io,
    os::{fd::OwnedFd, unix::net::UnixStream as BlockingStream},
    process::{Child, Stdio},
    sync::Arc,
    time::Duration,
};

use muster_keeper::{EXEC_VARIABLE, messages::Surroundings, processes};
use muster_model::AssignmentId;
use muster_protocol::{
    exec::{self, FromCommand, SILENCE, TASK_ENDED},
    wire,
};
use reqwest::{Method, StatusCode, Upgraded, header};
use tokio::{
    io::{AsyncWriteExt, copy, sink},
    net::UnixStream,
    sync::{OwnedSemaphorePermit, Semaphore, watch},
    time::timeout,
};

use self::escort::{KILL_PATIENCE, Plan};
use crate::{
    children,
    disk::Disk,
    remote::{Remote, cause_of, refusal},
};

const MOST_SESSIONS: usize = 32;
const DEADLINE: Duration = Duration::from_secs(15);

/// Empty until the keeper has answered, and closed when the attempt ends.
type Attempt = watch::Receiver<Option<Surroundings>>;

pub struct Execs {
    remote: Remote,
    open_files: Option<u64>,
    places: Arc<Semaphore>,
    /// A thread for each session, to start its escort and to see it off.
    threads: Disk,
    attempts: HashMap<AssignmentId, watch::Sender<Option<Surroundings>>>,
}

struct Session {
    open_files: Option<u64>,
    threads: Disk,
    attempt: Attempt,
    _place: OwnedSemaphorePermit,
}

impl Execs {
    pub fn new(remote: Remote, open_files: Option<u64>) -> Self {
        let (places, threads) = (Arc::new(Semaphore::new(MOST_SESSIONS)), Disk::with_threads(MOST_SESSIONS));
        Self { remote, open_files, places, threads, attempts: HashMap::new() }
    }

    /// `running` is the attempt, if it still runs. Its keeper has been asked for its surroundings.
    pub fn open(&mut self, key: String, running: Option<AssignmentId>) {
        let session = match (running, self.places.clone().try_acquire_owned()) {
            (None, _) => Err(TASK_ENDED.to_owned()),
            (_, Err(_)) => Err(format!("the node has {MOST_SESSIONS} sessions open, which is the limit")),
            (Some(id), Ok(_place)) => {
                let attempt = self.attempts.entry(id).or_default().subscribe();
                Ok(Session { open_files: self.open_files, threads: self.threads.clone(), attempt, _place })
            }
        };
        let remote = self.remote.clone();
        tokio::spawn(async move {
            let dialled = timeout(DEADLINE, dial(&remote, &key)).await;
            let mut client = match dialled.unwrap_or_else(|_| Err(format!("no answer within {DEADLINE:?}"))) {
                Ok(client) => client,
                Err(cause) => return tracing::warn!("cannot open a session of `muster exec`: {cause}"),
            };
            if let Err(cause) = async { session?.serve(&mut client).await }.await {
                let _ = timeout(DEADLINE, turn_away(client, cause)).await;
            }
        });
    }

    pub fn described(&mut self, id: AssignmentId, surroundings: Surroundings) {
        if let Some(attempt) = self.attempts.get(&id) {
            attempt.send_replace(Some(surroundings));
        }
    }

    pub fn end(&mut self, id: AssignmentId) {
        self.attempts.remove(&id);
    }
}

async fn dial(remote: &Remote, key: &str) -> Result<Upgraded, String> {
    let request = remote.request(Method::POST, &exec::agent_path(key));
    let request = request.header(header::CONNECTION, "upgrade").header(header::UPGRADE, exec::PROTOCOL);
    let response = request.send().await.map_err(cause_of)?;
    if response.status() != StatusCode::SWITCHING_PROTOCOLS {
        return Err(refusal(response).await);
    }
    response.upgrade().await.map_err(cause_of)
}

/// To hang up first, with input unread, could lose the cause.
async fn turn_away(mut client: Upgraded, cause: String) -> io::Result<u64> {
    client.write_all(&frame(&FromCommand::Cut(cause))).await?;
    client.flush().await?;
    copy(&mut client, &mut sink()).await
}

fn frame(message: &impl serde::Serialize) -> Vec<u8> {
    let mut frame = Vec::new();
    wire::encode(message, &mut frame);
    frame
}

impl Session {
    /// An error comes before anything was said to the client.
    async fn serve(mut self, client: &mut Upgraded) -> Result<(), String> {
        let surroundings = match timeout(DEADLINE, self.attempt.wait_for(Option::is_some)).await {
            Ok(described) => described.ok().and_then(|it| it.clone()).ok_or(TASK_ENDED)?,
            Err(_) => return Err(format!("the task's keeper has not answered in {DEADLINE:?}")),
        };
        let plan = Plan { surroundings, mark: muster_trust::random_secret(), open_files: self.open_files };
        let mark = plan.mark.clone();
        let started = self.threads.run(move || start_escort().map(|started| (started, mark))).await;
        let ((escort, sockets), mark) = started.map_err(|error| format!("cannot create a process: {error}"))?;

        if let [Ok(stream), Ok(leash)] = sockets.map(UnixStream::from_std) {
            self.carry(client, stream, leash, &plan).await;
        }
        // It is over for the client, however long the rest takes.
        let _ = timeout(DEADLINE, client.shutdown()).await;
        self.threads.run(move || see_off(escort, &mark)).await;
        Ok(())
    }

    async fn carry(&mut self, client: &mut Upgraded, mut stream: UnixStream, mut leash: UnixStream, plan: &Plan) {
        let ((mut from_client, mut to_client), (mut from_escort, mut to_escort)) =
            (tokio::io::split(client), stream.split());
        let hold = async {
            if leash.write_all(&frame(plan)).await.is_ok() {
                while self.attempt.changed().await.is_ok() {}
            }
            drop(leash);
            // The escort ends the session well within this, unless it is stuck.
            tokio::time::sleep(SILENCE).await;
        };
        tokio::select! {
            _ = copy(&mut from_client, &mut to_escort) => {}
            _ = copy(&mut from_escort, &mut to_client) => {}
            () = hold => {}
        }
    }
}

fn start_escort() -> io::Result<(Child, [BlockingStream; 2])> {
    let ((stream, its_stream), (leash, its_leash)) = (BlockingStream::pair()?, BlockingStream::pair()?);
    stream.set_nonblocking(true).and(leash.set_nonblocking(true))?;
    let mut command = children::command("escort");
    command.stdin(OwnedFd::from(its_stream)).stdout(OwnedFd::from(its_leash)).stderr(Stdio::null());
    Ok((command.spawn()?, [stream, leash]))
}

/// An escort that was killed has left its processes behind.
fn see_off(mut escort: Child, mark: &str) {
    if !escort.wait().is_ok_and(|status| status.success()) {
        processes::kill_marked(format!("{EXEC_VARIABLE}={mark}").as_bytes(), KILL_PATIENCE);
    }
}
