//! The keeper's one loop.

use std::{
    collections::VecDeque,
    fs::{self, File},
    io,
    os::{
        fd::AsFd,
        unix::{fs::FileTypeExt, net::UnixListener},
    },
    time::{Duration, Instant},
};

use muster_model::{
    AssignmentId,
    exit::{End, Exit},
};
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::Errno,
    process::{getpid, set_child_subreaper, setsid},
};

use crate::{
    attempt::{Job, Running},
    bench::Bench,
    cgroups::Stay,
    journal::{Attempt, Contents, Journal, Record},
    layout::Slot,
    line::Line,
    messages::{self, FromKeeper, Start, ToKeeper},
    open_files,
    processes::Process,
    sys::Kernel,
};

/// How often a keeper without an agent checks that it can still be reached, or tries its journal again.
const LONE_INTERVAL: Duration = Duration::from_secs(1);
/// How long a keeper stays for the sake of a result that it cannot write down.
const UNRECORDED_PATIENCE: Duration = Duration::from_secs(3600);
/// How many ids are still refused after their results were forgotten.
const RECENT_IDS: usize = 256;

#[derive(Debug, thiserror::Error)]
pub enum Departure {
    #[error("it was idle, and no agent needed it")]
    Idle,
    #[error("a process or the container of its last task could not be ended")]
    Survivors,
    #[error("it could not record its last result: {0}")]
    Unrecorded(io::Error),
}

struct Keeper {
    bench: Bench,
    journal: Journal,
    listener: UnixListener,
    line: Option<Line>,
    job: Option<Job>,
    running: Option<Running>,
    recent: VecDeque<AssignmentId>,
    /// It has children that would pass for the next task's, or a container that is removed once it has left.
    has_survivors: bool,
    lone_check_at: Instant,
    unrecorded_since: Option<Instant>,
}

#[derive(Default)]
struct Ready {
    child: bool,
    listener: bool,
    line: bool,
    pipes: [bool; 2],
    minder: bool,
}

pub fn run(slot: Slot) -> io::Result<Departure> {
    let kernel = Kernel::take_over()?;
    let _occupied = slot.occupy()?;
    setsid()?;
    set_child_subreaper(Some(getpid()))?;
    // Otherwise `ps` shows it as "exe".
    rustix::thread::set_name(c"muster-keeper")?;
    let listener = UnixListener::from(io::stdin().as_fd().try_clone_to_owned()?);
    listener.set_nonblocking(true)?;
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;

    let mut header = match Contents::read(&slot.journal()) {
        (Contents { header: Some(header), .. }, None) if header.keeper.is_none() => header,
        (_, flaw) => return Err(flaw.map_or_else(|| io::Error::other("its slot has been used"), io::Error::other)),
    };
    header.keeper = Process::with_pid(getpid().as_raw_pid());
    let journal = Journal::create(slot.journal(), header.clone())
        .map_err(|error| io::Error::other(format!("it cannot write its journal: {error}")))?;
    open_files::restore(header.open_files)?;
    let _stay = header.cgroups.tree(&header.mark).and_then(Stay::enter);

    let mut keeper = Keeper {
        bench: Bench::new(kernel, slot, header),
        journal,
        listener,
        line: None,
        job: None,
        running: None,
        recent: VecDeque::new(),
        has_survivors: false,
        lone_check_at: Instant::now() + LONE_INTERVAL,
        unrecorded_since: None,
    };
    loop {
        let ready = keeper.wait()?;
        keeper.attend_agent(&ready);
        keeper.attend_task(&ready);
        if let Some(departure) = keeper.departure() {
            if !keeper.has_survivors {
                keeper.bench.clear();
            }
            return Ok(departure);
        }
    }
}

impl Keeper {
    fn wait(&self) -> io::Result<Ready> {
        let watch = |descriptor| PollFd::from_borrowed_fd(descriptor, PollFlags::IN);
        let mut watched = Vec::with_capacity(6);
        watched.extend([self.bench.kernel.child_signals(), self.listener.as_fd()].map(watch));
        watched.extend(self.line.as_ref().map(Line::watch));
        watched.extend(self.running.iter().flat_map(|running| running.pipes().map(watch)));
        watched.extend(self.running.as_ref().and_then(|running| running.container.as_ref()?.line()).map(watch));

        let task_at = self.running.as_ref().and_then(|it| it.wake_at(self.line.as_ref().is_some_and(Line::is_clear)));
        let wake_at = task_at.into_iter().chain(self.line.is_none().then_some(self.lone_check_at)).min();
        let timeout = wake_at.and_then(|at| Timespec::try_from(at.saturating_duration_since(Instant::now())).ok());
        match poll(&mut watched, timeout.as_ref()) {
            Ok(_) => {}
            Err(Errno::INTR | Errno::NOMEM) => return Ok(Ready::default()),
            Err(errno) => return Err(errno.into()),
        }
        let mut ready = watched.iter().map(|it| !it.revents().is_empty());
        let mut next = || ready.next().unwrap_or(false);
        Ok(Ready {
            child: next(),
            listener: next(),
            line: self.line.is_some() && next(),
            pipes: [next(), next()],
            minder: next(),
        })
    }

    fn attend_agent(&mut self, ready: &Ready) {
        if ready.listener {
            self.accept();
        } else if let Some(line) = self.line.as_mut().filter(|_| ready.line) {
            line.flush();
            match line.receive(&mut self.bench.buffer) {
                Some(orders) => orders.into_iter().for_each(|order| self.obey(order)),
                None => self.line = None,
            }
            // What cannot be written now is written by a later flush.
            let _ = self.journal.flush();
        }
        if self.line.is_none() && self.lone_check_at <= Instant::now() {
            self.lone_check_at = Instant::now() + LONE_INTERVAL;
            self.mend_socket();
        }
    }

    /// The old connection goes with all that is unread in it, so the greeting is the last word on what it started.
    fn accept(&mut self) {
        let Ok(line) = self.listener.accept().and_then(|(socket, _)| Line::new(socket)) else { return };
        self.line = Some(line);
        let attempts = self.journal.attempts().values().cloned().collect();
        self.send(FromKeeper::Greeting { version: messages::VERSION, attempts });
        self.running.iter_mut().for_each(Running::repeat_spool_report);
    }

    /// If the socket's file is lost, the next agent could not reach the task.
    fn mend_socket(&mut self) {
        if !fs::symlink_metadata(self.bench.slot.socket()).is_ok_and(|found| found.file_type().is_socket()) {
            let _ = fs::remove_file(self.bench.slot.socket());
            if let Ok(listener) = self.bench.slot.listen()
                && listener.set_nonblocking(true).is_ok()
            {
                self.listener = listener;
            }
        }
    }

    fn send(&mut self, message: FromKeeper) {
        if let Some(line) = &mut self.line {
            line.send(&message);
        }
    }

    fn obey(&mut self, order: ToKeeper) {
        match order {
            ToKeeper::Job(run) => self.job = Some(Job::new(run, self.bench.header.user.as_deref())),
            ToKeeper::Start(start) => self.start(&start),
            ToKeeper::Stop(id) => {
                if let Some(running) = self.running.as_mut().filter(|running| running.id == id) {
                    running.stop(&self.bench.kernel, Instant::now());
                }
            }
            ToKeeper::Describe(id) => {
                let running = self.running.as_ref().filter(|running| running.id == id).zip(self.job.as_ref());
                if let Some(found) = running.and_then(|(running, job)| running.surroundings(&self.bench, job)) {
                    self.send(FromKeeper::Described(id, found));
                }
            }
            ToKeeper::Remark(id, remark) => {
                if let Some(running) = self.running.as_mut().filter(|running| running.id == id) {
                    running.remark(&self.bench.layout, &remark);
                }
            }
            ToKeeper::Forget(mut ids) => {
                ids.retain(|id| self.journal.attempts().get(id).is_some_and(|attempt| attempt.exit.is_some()));
                self.recent.extend(&ids);
                self.recent.drain(..self.recent.len().saturating_sub(RECENT_IDS));
                self.journal.note(Record::Forgotten(ids));
            }
        }
    }

    fn start(&mut self, start: &Start) {
        let id = start.id;
        if self.journal.attempts().contains_key(&id) || self.recent.contains(&id) {
            return self.send(FromKeeper::Refused(id, format!("the keeper has seen assignment {id} before")));
        }
        let (Some(job), None, false) = (&self.job, &self.running, self.has_survivors) else {
            return self.send(FromKeeper::Refused(id, "the keeper was not ready for a task".to_owned()));
        };
        let (resources, ok_codes, paths) = (start.resources, job.run.ok_codes.clone(), job.run.host_paths());
        let (gpus, user) = (start.gpus.clone(), self.bench.header.user.clone());
        self.journal.note(Record::Started(Attempt {
            id,
            resources,
            gpus,
            ok_codes,
            paths,
            user,
            first: None,
            exit: None,
        }));
        let recorded = self.journal.flush();
        let recorded = recorded.map_err(|error| End::NodeFault(format!("cannot record the task's start: {error}")));
        match recorded.and_then(|()| Running::start(&mut self.bench, job, start)) {
            Ok(running) => self.running = Some(running),
            Err(end) => self.conclude(id, end.into()),
        }
    }

    fn attend_task(&mut self, ready: &Ready) {
        if ready.child {
            self.bench.kernel.clear_child_signal();
        }
        let Some(mut running) = self.running.take() else { return };
        let (id, now) = (running.id, Instant::now());
        if ready.child {
            running.tree.reap(&self.bench.kernel, now);
        }
        (0..2).filter(|&stream| ready.pipes[stream]).for_each(|stream| running.read(&mut self.bench, stream));
        if ready.minder {
            running.hear_minder(now);
        }
        running.tend(&self.bench, now);

        if let Some((status, usage)) = running.tree.outcome() {
            let exit = running.finish(&mut self.bench, status, usage);
            self.has_survivors = running.tree.has_survivors() || running.container.is_some_and(|it| it.may_survive());
            return self.conclude(id, exit);
        }
        if running.take_announcement(now) {
            self.send(FromKeeper::Started(id));
            if let Some(first) = running.tree.first() {
                self.journal.note(Record::Running(id, first));
                let _ = self.journal.flush();
            }
        }
        if self.line.as_ref().is_some_and(Line::is_clear)
            && let Some(sizes) = running.take_spool_report(now)
        {
            self.send(FromKeeper::Spooled(id, sizes));
        }
        self.running = Some(running);
    }

    fn conclude(&mut self, id: AssignmentId, exit: Exit) {
        self.journal.note(Record::Exited(id, exit.clone()));
        // The result is true even if it cannot be written down. The keeper then stays until an agent has it.
        let _ = self.journal.flush();
        // First, because an agent that has the result counts on the keeper to start the next task at once.
        self.bench.workdir.tidy();
        if !self.has_survivors || self.journal.flush().is_err() {
            self.send(FromKeeper::Exited(id, exit));
        }
    }

    fn departure(&mut self) -> Option<Departure> {
        if self.running.is_some() || self.line.is_some() && !self.has_survivors {
            return None;
        }
        let written = self.journal.rewrite().or_else(|_| self.journal.flush());
        match written {
            Err(error) if !self.journal.attempts().is_empty() => {
                let waited = self.unrecorded_since.get_or_insert_with(Instant::now).elapsed();
                (waited > UNRECORDED_PATIENCE || !self.bench.slot.path.exists()).then_some(Departure::Unrecorded(error))
            }
            _ if self.has_survivors => Some(Departure::Survivors),
            _ => Some(Departure::Idle),
        }
    }
}
