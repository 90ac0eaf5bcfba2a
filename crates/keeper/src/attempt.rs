//! One attempt, from its spawn to its result.

use std::{
    ffi::CString,
    fs,
    os::{fd::BorrowedFd, unix::ffi::OsStrExt},
    path::{self, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use muster_model::{
    AssignmentId, Command, RunSpec, Size, Stream,
    checkpoints::Leftover,
    data::{Location, Parcel},
    exit::{End, Exit, Status, StreamSizes, Usage},
    template::Values,
};
use muster_user::{User, acting};

use crate::{
    capture::{Capture, Pipe},
    checkpoints::{self, Witness},
    container::{Container, Plan},
    environment::{self, Inherited, MARK_VARIABLE},
    gang,
    gauge::Gauge,
    inputs,
    journal::Header,
    layout::{Layout, Slot},
    memory::Memory,
    messages::{Start, Surroundings},
    metrics::{self, Metrics},
    outputs::{self, Packed},
    program::{self, c_text, cannot_act},
    sys::{Kernel, Spawn},
    tree::Tree,
    workdir::{self, Workdir},
};

/// A task that ends sooner is reported by its result alone.
const ANNOUNCE_AFTER: Duration = Duration::from_millis(20);
const SPOOL_REPORT_INTERVAL: Duration = Duration::from_millis(200);
/// How long after the grace a minder that has not answered a stop is killed. Its own deadlines add up to less.
const MINDER_PATIENCE: Duration = Duration::from_secs(600);

/// What a keeper uses again for every task.
pub struct Bench {
    pub kernel: Kernel,
    pub layout: Layout,
    pub slot: Slot,
    /// See [`crate::lent`].
    pub lent: PathBuf,
    pub header: Header,
    pub workdir: Workdir,
    pub checkpoint: checkpoints::Folder,
    pub memory: Option<Memory>,
    pub buffer: Vec<u8>,
}

impl Bench {
    pub fn user(&self) -> Option<&User> {
        self.header.user.as_deref()
    }
}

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
    pub fn start(bench: &mut Bench, job: &Job, start: &Start) -> Result<Self, End> {
        let run = &job.run;
        let params = start.params.as_ref().map_err(|cause| End::CannotStart(cause.clone()))?;
        let values = Values { index: start.task.index, params };
        gang::check_port(start)?;
        let folder = prepare_folder(bench, run, &values)?;
        run.destination_of(&values).map_err(End::CannotStart)?;
        if !run.inputs.is_empty() {
            inputs::place(&bench.layout, start.id, &folder, bench.user())?;
        }
        bench.checkpoint.lend(start)?;
        if run.image.is_some() {
            return Self::start_container(bench, run, start, &values, folder);
        }

        let mut own = environment::own(run, start, &values, &bench.header, &folder)
            .map_err(|name| End::CannotStart(format!("the variable {name:?} holds a NUL byte")))?;
        let metrics_file = metrics::path(&bench.lent, start.id);
        own.extend(environment::metrics_file(&metrics_file));
        own.extend(environment::checkpoint_folder(bench.checkpoint.path()));
        let environment = if start.seat.is_some() { job.inherited.beneath(&own) } else { job.inherited.and(&own) };
        let argv = values.argv(&run.command);
        let program = match (&run.command, argv.first()) {
            (Command::Shell(_), _) => c"/bin/sh".to_owned(),
            (Command::List(_), Some(name)) => {
                acting(bench.user(), || program::find(name, &environment, &folder)).map_err(cannot_act)??
            }
            (Command::List(_), None) => return Err(End::CannotStart("the command is empty".to_owned())),
        };
        let argv = argv.into_iter().map(|argument| c_text("the command", argument)).collect::<Result<Vec<_>, _>>()?;

        let pipes = pipes()?;
        if let Some(user) = bench.user() {
            // Or it could not open /dev/stdout.
            let given = pipes.iter().try_for_each(|pipe| user.give(pipe.writer()));
            given
                .and_then(|()| metrics::create_for(user, &metrics_file))
                .map_err(|error| End::NodeFault(format!("cannot give the pool's user its files: {error}")))?;
        }
        let limit = start.resources.memory;
        let cgroup = bench.memory.as_mut().filter(|_| limit.0 > 0).map(|memory| memory.entrance(limit)).transpose();
        let spawn = Spawn {
            program: &program,
            argv: &argv,
            environment: &environment,
            folder: &c_text("the workdir", folder.as_os_str().as_bytes())?,
            stdout: pipes[0].writer(),
            stderr: pipes[1].writer(),
            cgroup: cgroup.map_err(|error| End::NodeFault(format!("cannot set the memory limit: {error}")))?,
            user: bench.header.user.as_deref(),
        };
        let limited = spawn.cgroup.is_some();
        let now = Instant::now();
        let first = program::spawn(&mut bench.kernel, &spawn).inspect_err(|_| drop(fs::remove_file(&metrics_file)))?;
        let tree = Tree::new(first, now, run.grace.into(), Some(Witness::new(&bench.slot, start.id)));

        Ok(Self {
            limited,
            ceiling: if limited { limit } else { Size(u64::MAX) },
            gauge: Some(Gauge::new(now)),
            variables: own,
            timeout_at: run.timeout.map(|timeout| Instant::now() + timeout.into()),
            announce_at: Some(now + ANNOUNCE_AFTER),
            ..Self::new(bench, run, start, &values, folder, tree, pipes)
        })
    }

    /// The minder sees to the limits, and says when the task has started.
    fn start_container(
        bench: &Bench,
        run: &Arc<RunSpec>,
        start: &Start,
        values: &Values,
        folder: PathBuf,
    ) -> Result<Self, End> {
        let (plan, pipes) = (Plan::new(bench, run, start, values, &folder)?, pipes()?);
        let (container, minder) = Container::start(plan, &bench.slot, (MARK_VARIABLE, &bench.header.mark), &pipes)
            .map_err(|error| End::NodeFault(format!("cannot create a process: {error}")))?;
        let tree = Tree::new(minder, Instant::now(), Duration::ZERO, None);
        Ok(Self { container: Some(container), ..Self::new(bench, run, start, values, folder, tree, pipes) })
    }

    fn new(
        bench: &Bench,
        run: &Arc<RunSpec>,
        start: &Start,
        values: &Values,
        folder: PathBuf,
        tree: Tree,
        pipes: [Pipe; 2],
    ) -> Self {
        Self {
            id: start.id,
            tree,
            container: None,
            run: run.clone(),
            capture: Capture::new(start.id, start.output_limit, pipes),
            metrics: Metrics::new(&bench.layout, &bench.lent, start.id),
            outputs: run.outputs.iter().map(|pattern| values.pattern(pattern)).collect(),
            destination: run.destination_of(values).ok().flatten(),
            folder,
            is_member: start.seat.is_some(),
            limited: false,
            ceiling: Size(u64::MAX),
            gauge: None,
            variables: Vec::new(),
            timeout_at: None,
            verdict: None,
            announce_at: None,
            reported: StreamSizes::default(),
            report_at: Instant::now(),
        }
    }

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

    pub fn finish(&mut self, bench: &mut Bench, status: Status, usage: Usage) -> Exit {
        let layout = &bench.layout;
        self.capture.drain(layout, &mut bench.buffer);
        let together = self.gauge.as_ref().map_or(Size(0), |gauge| gauge.together.min(self.ceiling));
        let usage = Usage { peak_memory: usage.peak_memory.max(together), ..usage };
        let (reported, usage, finding) = match self.container.as_mut().map(Container::finish) {
            Some(exit) => (Some(exit.end), exit.usage, exit.finding),
            None => (None, usage, None),
        };
        let has_run = reported.as_ref().is_none_or(|end| end.status().is_some());
        let is_ok = |end: &End| matches!(end, End::Finished(Status::Code(code)) if self.run.ok_codes.contains(code));
        let is_success = reported.as_ref().map_or(self.verdict.is_none() && is_ok(&End::Finished(status)), is_ok);
        let end = reported.clone().unwrap_or_else(|| self.verdict.unwrap_or(End::Finished)(status));
        let remark = |remark: &str| self.capture.remark(layout, remark);
        let checkpoint = bench.checkpoint.collect(self.id, &end, is_success, self.is_member, remark);
        let keeps_outputs = if self.destination.is_some() { is_success } else { has_run };
        let (packed, packing_failure) =
            match if keeps_outputs { self.pack(layout, bench.user()) } else { Ok(Packed::default()) } {
                Ok(packed) => (packed, None),
                Err(error) => (Packed::default(), Some(format!("cannot pack the outputs: {error}"))),
            };
        packed.remarks.iter().chain(&self.metrics.finish()).for_each(|remark| self.capture.remark(layout, remark));
        let (output, spool_failure) = self.capture.finish(
            layout,
            if self.destination.is_some() { 0 } else { packed.bytes },
            self.metrics.spooled(),
        );
        let failure = spool_failure.map(|error| format!("cannot write the task's output: {error}")).or(packing_failure);
        let parcel = self.destination.take().filter(|_| is_success && failure.is_none());
        let parcel = parcel.map(|to| Box::new(Parcel { to, bytes: packed.bytes }));

        let killed = self.limited && bench.memory.as_mut().is_some_and(Memory::take_kill);
        let succeeded = matches!(status, Status::Code(code) if self.run.ok_codes.contains(&code));
        let end = match (failure.map(End::NodeFault).or(reported), self.verdict) {
            (Some(end), _) => end,
            (None, Some(verdict)) => verdict(status),
            (None, None) if killed && !succeeded => End::OutOfMemory(status),
            (None, None) => End::Finished(status),
        };
        let checkpoint = checkpoint.map(|left| if killed { Leftover::Doubtful } else { left });
        Exit { end, usage, output, finding, parcel, checkpoint }
    }

    fn pack(&self, layout: &Layout, user: Option<&User>) -> std::io::Result<Packed> {
        // A task that has put a link in the place of the folder that it was lent does not get the link's target packed.
        let lent = self.run.workdir.is_none() || self.run.upload.is_some();
        if self.outputs.is_empty() || lent && self.folder.is_symlink() {
            return Ok(Packed::default());
        }
        let archive = layout.spooled(self.id, Stream::Outputs);
        outputs::pack(&self.folder, &self.outputs, &archive, user).inspect_err(|_| drop(fs::remove_file(&archive)))
    }
}

fn pipes() -> Result<[Pipe; 2], End> {
    let pipe = || Pipe::new().map_err(|error| End::NodeFault(format!("cannot make a pipe: {error}")));
    Ok([pipe()?, pipe()?])
}

fn prepare_folder(bench: &mut Bench, run: &RunSpec, values: &Values) -> Result<PathBuf, End> {
    if let (Some(workdir), None) = (&run.workdir, &run.upload) {
        let workdir = values.text(workdir);
        return path::absolute(&workdir)
            .map_err(|error| End::CannotStart(format!("cannot enter the workdir {workdir:?}: {error}")));
    }
    let folder =
        bench.workdir.lend().map_err(|error| End::NodeFault(format!("cannot make a working folder: {error}")))?;
    if let Some(upload) = &run.upload {
        workdir::unpack(&bench.layout.upload(upload), folder, bench.header.user.as_deref())?;
    }
    Ok(folder.to_owned())
}
