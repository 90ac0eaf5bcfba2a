//! One attempt, from its spawn to its result.

mod finish;
mod start;

use std::{
    ffi::CString,
    os::{fd::BorrowedFd, unix::ffi::OsStrExt},
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use muster_model::{
    AssignmentId, RunSpec, Size,
    data::Location,
    exit::{End, Status, StreamSizes},
};
use muster_user::User;

use crate::{
    bench::Bench, capture::Capture, container::Container, environment::Inherited, gauge::Gauge, layout::Layout,
    messages::Surroundings, metrics::Metrics, sys::Kernel, tree::Tree,
};

const SPOOL_REPORT_INTERVAL: Duration = Duration::from_millis(200);
/// How long after the grace a minder that has not answered a stop is killed. Its own deadlines add up to less.
const MINDER_PATIENCE: Duration = Duration::from_secs(600);

pub struct Job {
    pub run: Arc<RunSpec>,
    inherited: Inherited,
}

impl Job {
    pub fn new(run: Arc<RunSpec>, user: Option<&User>) -> Self {
        Self { inherited: Inherited::new(&run, user), run }
    }
}

pub struct Running {
    pub id: AssignmentId,
    /// For a container, it is that of the minder.
    pub tree: Tree,
    pub container: Option<Container>,
    run: Arc<RunSpec>,
    capture: Capture,
    metrics: Metrics,
    folder: PathBuf,
    outputs: Vec<String>,
    /// Those that it does not share with its job's other tasks.
    variables: Vec<CString>,
    destination: Option<Location>,
    /// Its gang may start again even if it succeeds.
    is_member: bool,
    limited: bool,
    /// Its `memory`, if it is held to that.
    ceiling: Size,
    /// A minder has its own.
    gauge: Option<Gauge>,
    timeout_at: Option<Instant>,
    /// Why the keeper ended it.
    verdict: Option<fn(Status) -> End>,
    announce_at: Option<Instant>,
    reported: StreamSizes,
    report_at: Instant,
}

impl Running {
    pub fn surroundings(&self, bench: &Bench, job: &Job) -> Option<Surroundings> {
        if self.container.is_some() {
            return Some(Surroundings::Container(bench.slot.container_name(self.id)));
        }
        let environment = job.inherited.and(&self.variables).into_iter().map(CString::from).collect();
        let folder = CString::new(self.folder.as_os_str().as_bytes()).ok()?;
        Some(match bench.header.user.clone() {
            Some(user) => Surroundings::ProcessOf { user, folder, environment },
            None => Surroundings::Process { folder, environment },
        })
    }

    pub fn hear_minder(&mut self, now: Instant) {
        let Some(container) = &mut self.container else { return };
        container.listen();
        if container.take_start() {
            self.announce_at = Some(now);
        }
        // One of its threads may be stuck on a volume.
        if container.has_ended() {
            self.tree.end(now);
        }
    }

    pub fn pipes(&self) -> [BorrowedFd<'_>; 2] {
        self.capture.readers()
    }

    pub fn read(&mut self, bench: &mut Bench, stream: usize) {
        self.capture.read(&bench.layout, stream, &mut bench.buffer);
    }

    pub fn remark(&mut self, layout: &Layout, remark: &str) {
        self.capture.remark(layout, remark);
    }

    pub fn stop(&mut self, kernel: &Kernel, now: Instant) {
        let Some(container) = &mut self.container else { return self.end_as(End::Stopped, kernel, now) };
        container.stop();
        self.timeout_at.get_or_insert(now + self.run.grace.into() + MINDER_PATIENCE);
    }

    fn end_as(&mut self, verdict: fn(Status) -> End, kernel: &Kernel, now: Instant) {
        // A task that has just ended by itself keeps its own result.
        self.tree.reap(kernel, now);
        if self.tree.is_running() {
            self.verdict = Some(verdict);
            self.tree.end(now);
        }
    }

    /// `reporting` says whether an agent is ready for [`Self::take_spool_report`].
    pub fn wake_at(&self, reporting: bool) -> Option<Instant> {
        let report_at = (reporting && self.spooled() != self.reported).then_some(self.report_at);
        let look_at = self.gauge.as_ref().map(|gauge| gauge.due);
        [
            self.tree.wake_at(),
            look_at,
            self.timeout_at,
            self.capture.spill_at(),
            self.announce_at,
            report_at,
            Some(self.metrics.look_at()),
        ]
        .into_iter()
        .flatten()
        .min()
    }

    pub fn tend(&mut self, bench: &Bench, now: Instant) {
        if self.timeout_at.take_if(|at| *at <= now).is_some() {
            self.end_as(End::TimedOut, &bench.kernel, now);
        }
        self.tree.tend(now);
        self.metrics.tend(now);
        if let Some(gauge) = self.gauge.as_mut().filter(|gauge| gauge.due <= now) {
            gauge.look_at_descendants(rustix::process::getpid().as_raw_pid());
        }
        if self.capture.spill_at().is_some_and(|at| at <= now) && self.tree.outcome().is_none() {
            self.capture.spill(&bench.layout);
        }
    }

    /// True once, when it has run for long enough to be worth a message.
    pub fn take_announcement(&mut self, now: Instant) -> bool {
        self.announce_at.take_if(|at| *at <= now).is_some()
    }

    pub fn take_spool_report(&mut self, now: Instant) -> Option<StreamSizes> {
        let spooled = self.spooled();
        (spooled != self.reported && self.report_at <= now).then(|| {
            (self.reported, self.report_at) = (spooled, now + SPOOL_REPORT_INTERVAL);
            spooled
        })
    }

    fn spooled(&self) -> StreamSizes {
        StreamSizes { metrics: self.metrics.spooled(), ..self.capture.spooled() }
    }

    /// For a new agent.
    pub fn repeat_spool_report(&mut self) {
        self.reported = StreamSizes::default();
    }
}
