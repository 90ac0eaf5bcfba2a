//! A container from its start to its end, through any absence of the daemon.

use std::{
    fs, io,
    sync::{
        Arc, Mutex, PoisonError,
        mpsc::{Receiver, SyncSender},
    },
    thread,
    time::{Duration, Instant},
};

use muster_docker::{Engine, Error, Event};
use muster_model::{
    Size, Span,
    exit::{End, Status, Usage},
};
use rustix::process::{Signal, geteuid};

use super::{
    Plan,
    relay::{self, Relay},
    remounts::Remounts,
};
use crate::{checkpoints::Witness, gauge::Gauge, processes::Process};

const TICK: Duration = Duration::from_millis(200);
/// For this long a container is looked at in each tick, as Docker's first figures may come too late.
const YOUTH: Duration = Duration::from_secs(2);
/// How long the daemon is waited for, to tell the exit code of a container that is not seen to run.
const AWAY_PATIENCE: Duration = Duration::from_secs(10 * 60);
const KILL_PATIENCE: Duration = Duration::from_secs(30);
/// An exit this soon after somebody else's signal is its effect. A daemon that stops sends a second one after 10 s.
const SIGNAL_EFFECT: Duration = Duration::from_secs(30);
/// The news of a kill for memory can come after that of the exit.
const LATE_NEWS: Duration = Duration::from_secs(1);
const KILLED_CODE: i64 = 137;
/// What Docker records for a container that it lost track of.
const UNKNOWN_CODE: i64 = 255;

pub enum News {
    Stop,
    KeeperGone,
    Docker(Event),
    DaemonGone,
}

pub struct Watch<'a> {
    plan: &'a Plan,
    engine: Engine,
    id: &'a str,
    post: &'a SyncSender<News>,
    inbox: &'a Receiver<News>,
    relay: Option<Relay>,
    usage: Arc<Mutex<Usage>>,
    /// Its first process, if this one can see it.
    init: Option<Process>,
    timeout_at: Option<Instant>,
    ending: Option<Ending>,
    /// When the daemon, by its own stop or for somebody else, last told it to end.
    struck_at: Option<Instant>,
    hit_memory_limit: bool,
    has_died: bool,
    away_since: Option<Instant>,
}

struct Ending {
    verdict: fn(Status) -> End,
    kill_at: Option<Instant>,
    give_up_at: Instant,
}

fn stopped_by_docker(_: Status) -> End {
    End::NodeFault("Docker was stopped, or was told to stop the container".to_owned())
}

fn timed_out_unheard(_: Status) -> End {
    End::NodeFault("Docker did not answer when the task's time ran out, and may have held it up".to_owned())
}

impl<'a> Watch<'a> {
    pub fn new(
        plan: &'a Plan,
        engine: &Engine,
        id: &'a str,
        post: &'a SyncSender<News>,
        inbox: &'a Receiver<News>,
    ) -> Result<Self, Error> {
        let mut watch = Self {
            plan,
            engine: engine.clone(),
            id,
            post,
            inbox,
            relay: None,
            usage: Arc::default(),
            init: None,
            timeout_at: None,
            ending: None,
            struck_at: None,
            hit_memory_limit: false,
            has_died: false,
            away_since: None,
        };
        watch.attach()?;
        Ok(watch)
    }

    fn attach(&mut self) -> Result<(), Error> {
        let no_thread = |error: io::Error| Error::Away(format!("cannot start a thread: {error}"));
        self.relay = Some(Relay::start(self.engine.attach(self.id)?).map_err(no_thread)?);
        let (events, post) = (self.engine.events(self.id)?, self.post.clone());
        let forward = move || events.map(News::Docker).chain([News::DaemonGone]).try_for_each(|news| post.send(news));
        thread::Builder::new().spawn(forward).map(drop).map_err(no_thread)
    }

    /// Without it the task only lacks its figures.
    fn measure(&self) {
        let (engine, id, usage) = (self.engine.clone(), self.id.to_owned(), self.usage.clone());
        let _ = thread::Builder::new().spawn(move || {
            for sample in engine.samples(&id).into_iter().flatten() {
                let mut usage = usage.lock().unwrap_or_else(PoisonError::into_inner);
                usage.cpu_us = usage.cpu_us.max(sample.cpu_us);
                usage.peak_memory = usage.peak_memory.max(Size(sample.memory_bytes));
            }
        });
    }

    /// For a container that has just been started.
    pub fn follow(mut self, has_live_restore: bool, remounts: Remounts) -> (End, Usage) {
        let began = Instant::now();
        self.timeout_at = self.plan.timeout.map(|timeout| began + timeout.into());
        // The pid is of the daemon's namespace, which may not be ours.
        let is_ours = |init: &Process| {
            fs::read_to_string(format!("/proc/{}/cgroup", init.pid)).is_ok_and(|cgroups| cgroups.contains(self.id))
        };
        self.init = self.engine.state(self.id).ok().flatten().and_then(|it| Process::with_pid(it.pid)).filter(is_ours);
        self.init.inspect(|init| remounts.follow(*init));
        self.measure();

        let mut gauge = Gauge::new(began);
        let end = loop {
            if let Some(init) = self.init.filter(|_| began.elapsed() < YOUTH || gauge.due <= Instant::now()) {
                gauge.look_at_descendants(init.pid);
            }
            let end = self.inbox.recv_timeout(TICK).ok().and_then(|news| self.hear(news));
            if let Some(end) = end.or_else(|| self.seek_daemon(has_live_restore)).or_else(|| self.keep_time()) {
                break end;
            }
        };
        let usage = *self.usage.lock().unwrap_or_else(PoisonError::into_inner);
        let usage = Usage {
            elapsed_us: began.elapsed().as_micros() as u64,
            cpu_us: usage.cpu_us.max(gauge.cpu_us),
            // Docker's sum is the better one, but misses a peak between two samples.
            peak_memory: usage.peak_memory.max(gauge.largest_process),
        };
        // One that would not die, or whose keeper is gone, may print until it is removed.
        let said = self.relay.take().filter(|_| self.has_died).map(Relay::finish).unwrap_or_default();
        match (end, relay::start_failure(&said, &self.plan.argv[0])) {
            (End::Finished(Status::Code(1 | 126 | 127)), Some(cause)) => (End::CannotStart(cause), usage),
            (end, _) => (end, usage),
        }
    }

    fn hear(&mut self, news: News) -> Option<End> {
        match news {
            News::Stop => self.end_as(End::Stopped),
            News::KeeperGone => return Some(End::KeeperDied),
            News::Docker(Event::Signalled(9 | 15)) if self.ending.is_none() => self.struck_at = Some(Instant::now()),
            News::Docker(Event::Signalled(_)) => {}
            News::Docker(Event::OutOfMemory) => self.hit_memory_limit = true,
            News::Docker(Event::Died(code)) => return Some(self.judge(code)),
            News::DaemonGone => self.away_since = Some(Instant::now()),
        }
        None
    }

    fn judge(&mut self, code: i64) -> End {
        self.has_died = true;
        let Ok(byte) = u8::try_from(code) else {
            return End::NodeFault("Docker lost track of the container".to_owned());
        };
        // Docker's init turns a signal into a code, which only we can tell from the task's own.
        let by_signal = if matches!(byte, 137 | 143) { Status::Signal(byte - 128) } else { Status::Code(byte) };
        if self.struck_at.is_some_and(|at| at.elapsed() < SIGNAL_EFFECT) {
            return stopped_by_docker(by_signal);
        }
        if let Some(ending) = &self.ending {
            return (ending.verdict)(by_signal);
        }
        let may_be_memory = self.plan.resources.memory.0 > 0 && !self.plan.ok_codes.contains(&byte);
        if may_be_memory && code == KILLED_CODE && !self.hit_memory_limit {
            self.hit_memory_limit = matches!(self.inbox.recv_timeout(LATE_NEWS), Ok(News::Docker(Event::OutOfMemory)));
        }
        if may_be_memory && self.hit_memory_limit {
            End::OutOfMemory(by_signal)
        } else {
            End::Finished(Status::Code(byte))
        }
    }

    /// Sends SIGTERM. A task that has just ended by itself keeps its own result.
    fn end_as(&mut self, verdict: fn(Status) -> End) {
        if self.ending.is_none() && self.signal(Signal::TERM) != Ok(false) {
            let kill_at = Instant::now() + self.plan.grace.into();
            self.ending = Some(Ending { verdict, kill_at: Some(kill_at), give_up_at: kill_at + KILL_PATIENCE });
        }
    }

    /// Whether it ran. Without the daemon, only an agent that is root can reach it.
    fn signal(&self, signal: Signal) -> Result<bool, Error> {
        Witness::of(self.plan.slot.clone(), self.plan.id).note();
        self.engine.signal(self.id, signal.as_raw()).inspect_err(|_| self.init.iter().for_each(|it| it.signal(signal)))
    }

    fn keep_time(&mut self) -> Option<End> {
        let now = Instant::now();
        // The task's clock stops with the daemon, as it may be blocked on its output.
        if self.away_since.is_none() && self.timeout_at.take_if(|at| *at <= now).is_some() && self.ending.is_none() {
            self.end_as(if self.engine.state(self.id).is_ok() { End::TimedOut } else { timed_out_unheard });
        }
        if self.ending.as_mut()?.kill_at.take_if(|at| *at <= now).is_some() {
            // What outlasts this is left to the removal.
            let _ = self.signal(Signal::KILL);
            return None;
        }
        let is_gone_unseen = self.away_since.is_some() && self.init.is_some_and(|init| !init.is_alive());
        let ending = self.ending.as_ref().filter(|ending| is_gone_unseen || ending.give_up_at <= now)?;
        let signal = if ending.kill_at.is_some() { Signal::TERM } else { Signal::KILL };
        Some((ending.verdict)(Status::Signal(signal.as_raw() as u8)))
    }

    fn seek_daemon(&mut self, has_live_restore: bool) -> Option<End> {
        let away = self.away_since?.elapsed();
        let lost = || Some(End::NodeFault("the container ended while Docker was away".to_owned()));
        let remark = || {
            let away = Span::seconds(away.as_secs() + 1);
            relay::remark(&format!("Docker was away for {away}; output from that time may be missing"));
        };
        self.relay.take().into_iter().for_each(Relay::cut);
        let Ok((state, engine)) = Engine::connect().and_then(|engine| Ok((engine.state(self.id)?, engine))) else {
            return match self.init.map(Process::is_alive) {
                Some(true) => None,
                Some(false) if !has_live_restore && self.ending.is_none() => lost(),
                _ => lost().filter(|_| away > AWAY_PATIENCE),
            };
        };
        self.engine = engine;
        self.hit_memory_limit |= state.as_ref().is_some_and(|state| state.out_of_memory);
        match state {
            Some(state) if state.running => {
                self.attach().ok()?;
                remark();
                self.measure();
                (self.away_since, self.timeout_at) = (None, self.timeout_at.map(|at| at + away));
                if self.ending.is_some() && !geteuid().is_root() {
                    let _ = self.signal(Signal::TERM);
                }
                None
            }
            Some(state) if self.ending.is_some() || has_live_restore && state.exit_code != UNKNOWN_CODE => {
                remark();
                Some(self.judge(state.exit_code))
            }
            _ => lost(),
        }
    }
}
