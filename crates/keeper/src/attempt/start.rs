//! From an order to a process, or to a container's minder.

use std::{
    fs,
    os::unix::ffi::OsStrExt,
    path::{self, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use muster_model::{
    Command, RunSpec, Size,
    exit::{End, StreamSizes},
    template::Values,
};
use muster_user::acting;

use super::{Job, Running};
use crate::{
    bench::Bench,
    capture::{Capture, Pipe},
    checkpoints::Witness,
    container::{Container, Plan},
    environment::{self, MARK_VARIABLE},
    gang,
    gauge::Gauge,
    inputs,
    messages::Start,
    metrics::{self, Metrics},
    program::{self, c_text, cannot_act},
    sys::Spawn,
    tree::Tree,
    workdir,
};

/// A task that ends sooner is reported by its result alone.
const ANNOUNCE_AFTER: Duration = Duration::from_millis(20);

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
}

fn pipes() -> Result<[Pipe; 2], End> {
    let pipe = || Pipe::new().map_err(|error| End::NodeFault(format!("cannot make a pipe: {error}")));
    Ok([pipe()?, pipe()?])
}

fn prepare_folder(bench: &mut Bench, run: &RunSpec, values: &Values) -> Result<PathBuf, End> {
    if let Some(workdir) = workdir::named_by(run) {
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
