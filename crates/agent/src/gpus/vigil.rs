//! Keeps one [`super::watcher`] running for as long as there is a driver to watch.

use std::{io, process::Stdio, time::Duration};

use muster_agent_core::gpus::Report;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    process::{Child, Command},
    sync::{mpsc, oneshot},
    time::{Instant, sleep, sleep_until, timeout},
};

use super::{PATIENCE, Recorder, Request};
use crate::{children, disk::Disk, events::Events};

const SURVEY_INTERVAL: Duration = Duration::from_secs(2);
const SURVEY_DEADLINE: Duration = Duration::from_secs(10);
/// A driver that is not kept loaded takes seconds to wake each GPU.
const FIRST_SURVEY_DEADLINE: Duration = Duration::from_secs(90);
/// An agent that wakes from a freeze may see a deadline before it sees the answer.
const SECOND_LOOK: Duration = Duration::from_secs(1);
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// Watchers that hang in the kernel cannot be killed.
const MOST_UNDEAD: usize = 4;

pub struct Vigil {
    recorder: Recorder,
    events: Events,
    requests: mpsc::Receiver<Request>,
    /// For a survey that has yet to begin.
    waiting: Vec<oneshot::Sender<()>>,
    pause: Duration,
    undead: Vec<Child>,
}

enum End {
    NothingToWatch,
    /// The log says why.
    Unusable,
    /// Only a new process sees that a lost GPU is back.
    Renewal,
}

impl Vigil {
    pub(super) fn new(recorder: Recorder, events: Events, requests: mpsc::Receiver<Request>) -> Self {
        Self { recorder, events, requests, waiting: vec![], pause: FIRST_PAUSE, undead: vec![] }
    }

    /// Ends when the first hello need wait no longer, which is at once if the last agent left a list.
    pub async fn begin(mut self) {
        let (waiter, answer) = oneshot::channel();
        self.waiting.extend(self.recorder.is_worth_waiting_for().then_some(waiter));
        tokio::spawn(self.run());
        let _ = timeout(PATIENCE, answer).await;
    }

    async fn run(mut self) {
        let spawner = Disk::with_threads(1);
        loop {
            self.undead.retain_mut(|child| matches!(child.try_wait(), Ok(None)));
            let end = match self.undead.len() {
                MOST_UNDEAD.. => Err(format!("has hung {MOST_UNDEAD} times in a driver that may need a reboot")),
                _ => match spawner.run(spawn).await {
                    Ok(child) => self.use_up(child).await,
                    Err(error) => Err(format!("cannot start: {error}")),
                },
            };
            let pause = match end {
                Ok(End::Renewal) => continue,
                // Whoever came during the search may have installed a driver after it.
                Ok(End::NothingToWatch) if !self.waiting.is_empty() => continue,
                Ok(End::NothingToWatch) => None,
                Ok(End::Unusable) => Some(self.pause),
                Err(cause) => {
                    let pause = self.pause;
                    tracing::warn!("the GPU watcher {cause}; tasks run on, and it is started again in {pause:?}");
                    Some(pause)
                }
            };
            self.pause = (self.pause * 2).min(LONGEST_PAUSE);
            self.rest(pause).await;
        }
    }

    async fn use_up(&mut self, mut child: Child) -> Result<End, String> {
        let end = self.converse(&mut child).await;
        let _ = child.start_kill();
        match timeout(SECOND_LOOK, child.wait()).await {
            Ok(Ok(status)) => end.map_err(|cause| cause.unwrap_or_else(|| format!("ended with {status}"))),
            _ => {
                self.undead.push(child);
                end.map_err(|cause| cause.unwrap_or_else(|| "has fallen silent".to_owned()))
            }
        }
    }

    /// The error is `None` if the watcher has ended by itself.
    async fn converse(&mut self, child: &mut Child) -> Result<End, Option<String>> {
        let (mut questions, reports) = child.stdin.take().zip(child.stdout.take()).ok_or(None)?;
        let mut reports = BufReader::new(reports).split(b'\n');
        // Those for whom the survey under way is meant.
        let mut served: Option<Vec<_>> = None;
        let (mut due, mut deadline, mut is_overdue) = (Instant::now(), FIRST_SURVEY_DEADLINE, false);
        loop {
            if served.is_none() && (due <= Instant::now() || !self.waiting.is_empty()) {
                // One that has ended may have left a report.
                let _ = questions.write_all(b"\n").await;
                (served, due, is_overdue) = (Some(std::mem::take(&mut self.waiting)), Instant::now() + deadline, false);
            }
            let line = tokio::select! {
                biased;
                line = reports.next_segment() => line.ok().flatten().ok_or(None)?,
                Some(request) = self.requests.recv() => {
                    let is_trust = matches!(request, Request::Trust);
                    self.note(request);
                    if is_trust {
                        self.waiting.extend(served.into_iter().flatten());
                        return Ok(End::Renewal);
                    }
                    continue;
                }
                () = sleep_until(due) => {
                    if served.is_some() {
                        if std::mem::replace(&mut is_overdue, true) {
                            return Err(Some(format!("has had no answer from the driver for {deadline:?}")));
                        }
                        due = Instant::now() + SECOND_LOOK;
                    }
                    continue;
                }
            };
            let Ok(report) = serde_json::from_slice(&line) else { continue };
            self.recorder.hear(&report, &self.events).await;
            match report {
                Report::Loaded | Report::Xid(..) => {}
                Report::Unusable(_) => return Ok(End::Unusable),
                Report::NoLibrary => return Ok(End::NothingToWatch),
                Report::Survey(survey) if survey.is_empty() => return Ok(End::NothingToWatch),
                Report::Survey(_) => {
                    // One that dies at every second survey is not started again at full speed.
                    if std::mem::replace(&mut deadline, SURVEY_DEADLINE) == SURVEY_DEADLINE {
                        self.pause = FIRST_PAUSE;
                    }
                    (served, due) = (None, Instant::now() + SURVEY_INTERVAL);
                }
            }
        }
    }

    /// Until the pause is over, or there is a reason to look for a driver.
    async fn rest(&mut self, pause: Option<Duration>) {
        let mut over = std::pin::pin!(sleep(pause.unwrap_or(Duration::MAX)));
        loop {
            tokio::select! {
                () = &mut over => return,
                Some(request) = self.requests.recv() => {
                    let is_a_reason = matches!(request, Request::Search(_) | Request::Trust);
                    self.note(request);
                    if is_a_reason {
                        return;
                    }
                    // Nobody waits for a watcher that is not about to come.
                    if pause.is_none_or(|pause| pause >= PATIENCE) {
                        self.waiting.clear();
                    }
                }
            }
        }
    }

    fn note(&mut self, request: Request) {
        self.waiting.retain(|waiter| !waiter.is_closed());
        match request {
            Request::CatchUp(waiter) | Request::Search(waiter) => self.waiting.push(waiter),
            Request::Trust => self.recorder.findings.forgive(),
            Request::RepeatReadings => self.recorder.findings.repeat_readings(),
        }
    }
}

pub(super) fn spawn() -> io::Result<Child> {
    let mut command = Command::from(children::command("gpu-watcher"));
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()
}
