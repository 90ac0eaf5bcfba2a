//! The minder's life: it makes one container, sees it to its end, and removes it.

use std::{
    io::{self, Read, Write},
    os::{fd::AsFd, unix::net::UnixStream},
    sync::mpsc::{self, Receiver, SyncSender},
    thread,
};

use muster_docker::{Engine, Error};
use muster_model::exit::{End, Exit, Finding, Status};
use rustix::process::Signal;

use super::{
    FromMinder, Plan, ToMinder, folders, leftovers,
    remounts::Remounts,
    watch::{News, Watch},
};
use crate::{layout::Slot, messages, sys::Kernel};

const MOST_NEWS: usize = 64;
/// What Docker says when the image or the job's paths are why a container does not start.
const JOB_MISTAKES: [&str; 7] = [
    "unable to find user",
    "unable to find group",
    "no matching entries",
    "not a directory",
    "is a directory",
    "chdir to cwd",
    "argument list too long",
];

struct Minder {
    plan: Plan,
    slot: Slot,
    line: UnixStream,
    post: SyncSender<News>,
    inbox: Receiver<News>,
}

/// The line to the keeper is standard input.
pub fn main() -> io::Result<()> {
    // Like a keeper, it is not ended by a signal that was meant for the agent.
    drop(Kernel::take_over()?);
    rustix::thread::set_name(c"muster-minder")?;
    let line = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut orders = orders(line.try_clone()?);
    let Some(ToMinder::Run(plan)) = orders.next() else { return Err(io::Error::other("the keeper gave no plan")) };
    let slot = Slot::at(plan.slot.clone()).ok_or_else(|| io::Error::other("the plan names no slot"))?;
    let (post, inbox) = mpsc::sync_channel(MOST_NEWS);
    let forward = post.clone();
    thread::Builder::new()
        .spawn(move || orders.map(|_| News::Stop).chain([News::KeeperGone]).try_for_each(|news| forward.send(news)))?;

    let minder = Minder { plan: *plan, slot, line, post, inbox };
    let (Ok(exit) | Err(exit)) = minder.run();
    minder.report(&FromMinder::Ended(exit));
    Ok(())
}

fn orders(mut line: UnixStream) -> impl Iterator<Item = ToMinder> {
    let (mut received, mut buffer) = (Vec::new(), vec![0; 64 << 10]);
    std::iter::from_fn(move || {
        let count = line.read(&mut buffer).ok().filter(|count| *count > 0)?;
        received.extend(&buffer[..count]);
        Some(messages::decode(&mut received))
    })
    .flatten()
}

fn unstarted(end: End) -> Box<Exit> {
    Box::new(end.into())
}

fn fault(error: Error) -> Box<Exit> {
    unstarted(End::NodeFault(match error {
        Error::Away(cause) => cause,
        Error::Refused { message, .. } => format!("Docker refused the container: {message}"),
    }))
}

impl Minder {
    fn report(&self, report: &FromMinder) {
        let mut bytes = Vec::new();
        messages::encode(report, &mut bytes);
        // The reading thread tells of a keeper that is gone.
        let _ = (&self.line).write_all(&bytes);
    }

    fn run(&self) -> Result<Box<Exit>, Box<Exit>> {
        let plan = &self.plan;
        let sources = folders::resolve(plan)?;
        folders::share(plan)
            .map_err(|error| unstarted(End::NodeFault(format!("cannot share the working folder: {error}"))))?;
        let engine = Engine::connect().map_err(fault)?;
        let has_live_restore = engine.has_live_restore().map_err(fault)?;

        let labels = leftovers::mark(&self.slot, plan)
            .map_err(|error| unstarted(End::NodeFault(format!("cannot record the container: {error}"))))?;
        let name = self.slot.container_name(plan.id);
        let id = engine.create(&name, &plan.config(&sources, labels)).map_err(|error| {
            if error.status().is_some() {
                leftovers::unmark(&self.slot);
            }
            let is_the_jobs = error.status() == Some(400);
            self.explain(error, is_the_jobs)
        })?;

        let remounts = Remounts::new(plan, sources);
        let (Ok(mut exit) | Err(mut exit)) = self.start(&engine, &id).map(|watch| {
            let (end, usage) = watch.follow(has_live_restore, remounts.clone());
            Box::new(Exit { usage, ..end.into() })
        });
        exit.finding = exit.finding.take().or_else(|| self.examine(&exit.end, &remounts));
        // If this fails the slot stays marked, and the agent sees to it.
        let _ = leftovers::clear(&self.slot);
        Ok(exit)
    }

    /// A volume that died under a task may have been mounted again by the time that the agent checks it.
    fn examine(&self, end: &End, remounts: &Remounts) -> Option<Finding> {
        match end {
            End::Finished(Status::Code(code)) if self.plan.ok_codes.contains(code) => return None,
            End::Finished(_) | End::TimedOut(_) | End::CannotStart(_) => {}
            _ => return None,
        }
        // In this order, a repair cannot slip between the two looks.
        let dead = folders::resolve(&self.plan).err().and_then(|exit| exit.finding);
        let replaced = |path| Finding::Mount(format!("the path {path:?} was unmounted or mounted again while it ran"));
        dead.or_else(|| remounts.replaced().map(replaced))
    }

    fn start<'a>(&'a self, engine: &Engine, id: &'a str) -> Result<Watch<'a>, Box<Exit>> {
        if self.inbox.try_recv().is_ok() {
            return Err(unstarted(End::Stopped(Status::Signal(Signal::TERM.as_raw() as u8))));
        }
        // Before the start, so that it misses nothing.
        let watch = Watch::new(&self.plan, engine, id, &self.post, &self.inbox).map_err(fault)?;
        engine.start(id).map_err(|error| self.explain(error, false))?;
        self.report(&FromMinder::Started);
        Ok(watch)
    }

    /// Docker's status says little, so the job's paths are looked at again: one may have died a moment ago.
    fn explain(&self, error: Error, is_the_jobs: bool) -> Box<Exit> {
        let Error::Refused { message, .. } = &error else { return fault(error) };
        let says = |phrase: &str| message.contains(phrase);
        let is_in_volume = self
            .plan
            .volumes
            .iter()
            .any(|volume| says(&format!("{:?}", volume.host)) || says(&format!("\\\"{}\\\"", volume.host)));
        match folders::resolve(&self.plan) {
            Err(exit) => exit,
            Ok(_) if says("no space left") || self.plan.is_lent && says(&self.plan.folder.host) => fault(error),
            Ok(_) if is_the_jobs || is_in_volume || JOB_MISTAKES.into_iter().any(says) => {
                unstarted(End::CannotStart(format!("Docker refused the container: {message}")))
            }
            Ok(_) => fault(error),
        }
    }
}
