//! `muster gpu-watcher`: the process that talks to the driver, so that the agent shares neither its hangs nor its crashes.
//!
//! Each line on standard input asks for a survey, and reports are lines of JSON on standard output. The end of its input
//! means that the agent is gone. Both sides are always of one build.

use std::{
    collections::{BTreeSet, HashMap},
    io::{self, Write},
    process::ExitCode,
    sync::{Mutex, MutexGuard, PoisonError, mpsc},
    thread,
    time::Duration,
};

use muster_agent_core::gpus::{Report, Sighting};
use muster_model::Size;
use rustix::process::{Signal, getpid, kill_process};

use super::nvml::{Device, Error, EventSet, Nvml};

const XID_INTERVAL: Duration = Duration::from_millis(250);
/// A storm of errors must not hold a survey back for ever.
const MOST_XIDS_AT_ONCE: usize = 10_000;

struct Driver {
    nvml: Nvml,
    xids: Option<EventSet>,
    /// A GPU that is lost no longer tells its UUID.
    watched: Mutex<HashMap<Device, String>>,
}

fn send(report: &Report) {
    // On a line of its own, since the library may print too.
    let line = format!("\n{}\n", serde_json::to_string(report).expect("a report has only text keys"));
    // An agent that is gone is noticed on standard input.
    let _ = io::stdout().write_all(line.as_bytes());
}

pub fn main() -> ExitCode {
    let Some(nvml) = Nvml::load() else {
        send(&Report::NoLibrary);
        return ExitCode::SUCCESS;
    };
    send(&Report::Loaded);
    let (ask, questions) = mpsc::sync_channel(1);
    thread::spawn(move || {
        let _ = io::stdin().lines().map_while(Result::ok).try_for_each(|_| ask.send(()));
        // An exit would run the library's destructors, which may wait for a call that hangs.
        let _ = kill_process(getpid(), Signal::KILL);
    });
    if let Err(error) = nvml.start() {
        send(&Report::Unusable(error.to_string()));
        return ExitCode::FAILURE;
    }
    let driver = &Driver { xids: nvml.event_set().ok(), nvml, watched: Mutex::default() };
    let (answer, answers) = mpsc::sync_channel(1);
    thread::scope(move |scope| {
        scope.spawn(move || driver.report(&answers));
        let survey = |()| driver.survey().map_or_else(|error| Report::Unusable(error.to_string()), Report::Survey);
        let _ = questions.iter().map(survey).try_for_each(|report| answer.send(report));
        drop(answer);
    });
    ExitCode::SUCCESS
}

impl Driver {
    fn watched(&self) -> MutexGuard<'_, HashMap<Device, String>> {
        self.watched.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// On a thread of its own, since the error that explains a hang comes while a survey hangs.
    fn report(&self, answers: &mpsc::Receiver<Report>) {
        loop {
            let answer = answers.recv_timeout(XID_INTERVAL);
            let xids = std::iter::from_fn(|| self.nvml.next_xid(self.xids?)).take(MOST_XIDS_AT_ONCE);
            let xids: BTreeSet<_> =
                xids.filter_map(|(device, code)| Some((self.watched().get(&device)?.clone(), code))).collect();
            xids.into_iter().for_each(|(uuid, code)| send(&Report::Xid(uuid, code)));
            match answer {
                Ok(report) => send(&report),
                Err(mpsc::RecvTimeoutError::Timeout) => {}
                Err(mpsc::RecvTimeoutError::Disconnected) => return,
            }
        }
    }

    fn survey(&self) -> Result<Vec<Sighting>, Error> {
        let sighting = |index| match self.nvml.device(index).and_then(|device| self.look_at(device)) {
            Ok(sighting) => Some(sighting),
            // It belongs to another container or cgroup.
            Err(Error::NO_PERMISSION) => None,
            Err(error) => Some(Sighting { fault: Some(error.to_string()), ..Sighting::default() }),
        };
        Ok((0..self.nvml.count()?).filter_map(sighting).collect())
    }

    fn look_at(&self, device: Device) -> Result<Sighting, Error> {
        let known = self.watched().get(&device).cloned();
        let was_watched = known.is_some();
        let uuid = known.map_or_else(|| self.nvml.uuid(device), Ok)?;
        // Before the counters are read, so that no error falls between the two.
        if !was_watched {
            self.watched().insert(device, uuid.clone());
            if self.xids.is_none_or(|set| self.nvml.listen_for_xids(device, set).is_err()) {
                self.watched().remove(&device);
            }
        }
        let (memory, busy) = (self.nvml.memory(device), self.nvml.busy_percent(device));
        let mut errors = [memory.as_ref().err(), busy.as_ref().err()].into_iter().flatten();
        Ok(Sighting {
            uuid: Some(uuid),
            model: self.nvml.name(device).ok(),
            memory: memory.as_ref().ok().map(|memory| Size(memory.total)),
            memory_used: memory.as_ref().ok().map(|memory| Size(memory.used)),
            busy_percent: busy.ok(),
            uncorrected_errors: self.nvml.uncorrected_errors(device).ok(),
            has_failed_to_remap: self.nvml.has_failed_to_remap(device).ok(),
            fault: errors.find(|error| matches!(**error, Error::LOST | Error::NEEDS_RESET)).map(Error::to_string),
            was_watched,
        })
    }
}
