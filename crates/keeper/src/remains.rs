//! What the agent does about a keeper that is no more: read its journal, end its task's tree, and remove its cgroups
//! and its container.

use std::{
    collections::HashSet,
    fs, io,
    path::PathBuf,
    thread,
    time::{Duration, Instant},
};

use muster_model::{
    AssignmentId, Stream,
    exit::{End, Exit, Output, StreamSizes},
};
use rustix::process::Signal;

use crate::{
    cgroups::{self, Cgroups},
    environment::MARK_VARIABLE,
    journal::{Attempt, Contents, Flaw},
    layout::{Layout, Slot},
    leftovers, lent,
    processes::{self, Entry, Process},
};

/// A process that outlasts this is stuck in the kernel, and will run no more code of its own.
const KILL_PATIENCE: Duration = Duration::from_secs(10);
const KILL_PAUSE: Duration = Duration::from_millis(10);
const FREEZE_ROUNDS: usize = 20;

#[derive(Debug)]
pub struct Remains {
    /// Each has its `exit`.
    pub attempts: Vec<Attempt>,
    pub records: Records,
    /// What the keeper said as it left. It says nothing if it is killed.
    pub last_words: String,
}

#[derive(Debug, PartialEq)]
pub enum Records {
    /// What is not in them never started there.
    Whole,
    OfAnotherBoot,
    /// They were copied here, and their keeper may be alive and well.
    OfAnotherFolder,
    Flawed(Flaw),
}

/// The slot must not be occupied. `unreaped` says that the keeper is the caller's child and has not been waited for, so that
/// its pid cannot be another session's. `cgroups` are looked in if the journal does not name the keeper's own.
pub fn examine(slot: &Slot, boot: &str, cgroups: &Cgroups, unreaped: bool) -> Remains {
    let remains = read_and_end(slot, boot, cgroups, unreaped);
    if !matches!(remains.records, Records::Flawed(Flaw::Newer(_))) {
        // If Docker is away, that is left to the agent's sweep.
        let _ = leftovers::clear(slot);
        // It is tried again when the slot is removed, which gives the cause.
        let _ = lent::remove(slot);
    }
    remains
}

fn read_and_end(slot: &Slot, boot: &str, cgroups: &Cgroups, unreaped: bool) -> Remains {
    let log = fs::read(slot.log()).unwrap_or_default();
    let last_words =
        String::from_utf8_lossy(&log[..log.len().min(500)]).split_whitespace().collect::<Vec<_>>().join(" ");
    let only = |records| Remains { attempts: Vec::new(), records, last_words: last_words.clone() };

    let (Contents { header, mut attempts }, flaw) = Contents::read(&slot.journal());
    let mark = match (slot.mark(), &header, &flaw) {
        (_, _, Some(flaw @ Flaw::Newer(_))) => return only(Records::Flawed(flaw.clone())),
        (Err(error), ..) => return only(Records::Flawed(Flaw::Unreadable(error.to_string()))),
        (_, Some(header), _) if header.boot != boot => return only(Records::OfAnotherBoot),
        (Ok(mark), Some(header), _) if header.mark != mark => return only(Records::OfAnotherFolder),
        (Ok(mark), ..) => mark,
    };

    let cgroups = header.as_ref().map_or(cgroups, |header| &header.cgroups);
    let cgroups: Vec<_> = cgroups.tree(&mark).into_iter().chain(cgroups.limited(&mark).map(|(_, path)| path)).collect();
    let unfinished: Vec<_> = attempts.values_mut().filter(|attempt| attempt.exit.is_none()).collect();
    if flaw.is_some() || !unfinished.is_empty() {
        let known = unfinished.iter().filter_map(|attempt| attempt.first).collect();
        let keeper = header.as_ref().and_then(|header| header.keeper);
        let variable = format!("{MARK_VARIABLE}={mark}");
        Orphans { known, keeper, unreaped, variable, cgroups: &cgroups }.end();
    }
    for cgroup in &cgroups {
        // A dying keeper frees its slot a moment before its cgroup. One that stays busy is left to a later sweep.
        let mut retries = 0..20;
        while fs::remove_dir(cgroup).is_err_and(|it| it.kind() == io::ErrorKind::ResourceBusy)
            && retries.next().is_some()
        {
            thread::sleep(KILL_PAUSE);
        }
    }
    for attempt in unfinished {
        attempt.exit = Some(interrupted(&slot.layout, attempt.id));
    }
    Remains { attempts: attempts.into_values().collect(), ..only(flaw.map_or(Records::Whole, Records::Flawed)) }
}

/// Keeps the output that had reached the spool.
fn interrupted(layout: &Layout, id: AssignmentId) -> Exit {
    let size = |stream| fs::metadata(layout.spooled(id, stream)).map_or(0, |file| file.len());
    let sizes = StreamSizes {
        stdout: size(Stream::Stdout),
        stderr: size(Stream::Stderr),
        outputs: 0,
        metrics: size(Stream::Metrics),
    };
    // It may be cut short.
    let _ = fs::remove_file(layout.spooled(id, Stream::Outputs));
    Exit {
        output: if sizes.total() > 0 { Output::Spooled(sizes) } else { Output::default() },
        ..End::KeeperDied.into()
    }
}

/// The processes of a task whose keeper was killed.
struct Orphans<'a> {
    known: HashSet<Process>,
    keeper: Option<Process>,
    unreaped: bool,
    variable: String,
    cgroups: &'a [PathBuf],
}

impl Orphans<'_> {
    fn end(mut self) {
        // All are stopped before any is killed, because a parent's death cuts the only trail to some children.
        let mut stopped = HashSet::new();
        for _ in 0..FREEZE_ROUNDS {
            let found: Vec<_> = self.find().into_iter().filter(|&process| stopped.insert(process)).collect();
            if found.is_empty() {
                break;
            }
            found.iter().for_each(|process| process.signal(Signal::STOP));
            self.known.extend(found);
        }
        for cgroup in self.cgroups {
            // Version 1 and old kernels lack the file.
            let _ = cgroups::set(cgroup, "cgroup.kill", 1);
        }
        self.known.iter().for_each(|process| process.signal(Signal::KILL));
        let give_up_at = Instant::now() + KILL_PATIENCE;
        let is_populated = |cgroup: &PathBuf| !cgroups::get(cgroup, "cgroup.procs").is_empty();
        while Instant::now() < give_up_at
            && (self.known.iter().any(|process| process.is_alive()) || self.cgroups.iter().any(is_populated))
        {
            thread::sleep(KILL_PAUSE);
        }
    }

    fn find(&self) -> Vec<Process> {
        let entries = processes::others();
        let listed: String = self.cgroups.iter().map(|cgroup| cgroups::get(cgroup, "cgroup.procs")).collect();
        let listed: HashSet<i32> = listed.lines().filter_map(|pid| pid.parse().ok()).collect();
        let is_certain = |Entry { process, .. }: &&Entry| {
            self.known.contains(process)
                || listed.contains(&process.pid)
                || self.keeper.is_none_or(|keeper| process.start >= keeper.start)
                    && process.has_variable(self.variable.as_bytes())
        };
        let certain: Vec<_> = entries.iter().filter(is_certain).collect();
        // A session's number is not given out again while it has a member, so one certain member vouches for the rest.
        let session = self.keeper.filter(|keeper| {
            let reused = entries.iter().any(|entry| entry.process.pid == keeper.pid && entry.process != *keeper);
            !reused && (self.unreaped || certain.iter().any(|entry| entry.session == keeper.pid))
        });
        let certain: HashSet<_> = certain.iter().map(|entry| entry.process).collect();
        let is_root =
            |entry: &Entry| certain.contains(&entry.process) || session.is_some_and(|it| it.pid == entry.session);
        processes::family(&entries, is_root).iter().map(|entry| entry.process).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::{
        os::unix::process::ExitStatusExt,
        process::{Child, Command},
    };

    use muster_model::Resources;

    use super::*;
    use crate::{
        journal::{Header, Journal, Record},
        layout::create_private_folder,
    };

    /// A slot whose keeper died under a task that still runs.
    fn orphaned(layout: &Layout) -> (Slot, Child) {
        let slot = layout.slot("a");
        create_private_folder(&slot.path).unwrap();
        let mark = slot.mark().unwrap();
        let task = Command::new("sleep").arg("60").env(MARK_VARIABLE, &mark).spawn().unwrap();
        let mut journal =
            Journal::create(slot.journal(), Header { boot: "boot".into(), mark, ..Header::default() }).unwrap();
        let (resources, first) = (Resources::default(), Process::with_pid(task.id() as i32));
        journal.note(Record::Started(Attempt {
            id: AssignmentId(1),
            resources,
            gpus: Vec::new(),
            ok_codes: vec![0],
            paths: Vec::new(),
            user: None,
            first,
            exit: None,
        }));
        journal.flush().unwrap();
        (slot, task)
    }

    fn ending_signal(mut task: Child) -> Option<i32> {
        Process::with_pid(task.id() as i32).unwrap().signal(Signal::TERM);
        task.wait().unwrap().signal()
    }

    #[test]
    fn a_dead_keepers_task_is_ended() {
        let folder = tempfile::tempdir().unwrap();
        let (slot, task) = orphaned(&Layout(folder.path().to_owned()));

        let remains = examine(&slot, "boot", &Cgroups::default(), false);

        assert_eq!(ending_signal(task), Some(libc::SIGKILL));
        assert_eq!(remains.records, Records::Whole);
        assert_eq!(remains.attempts[0].exit, Some(End::KeeperDied.into()));
    }

    #[test]
    fn records_of_another_boot_or_a_copy_lead_to_no_signal() {
        let folder = tempfile::tempdir().unwrap();
        let (slot, task) = orphaned(&Layout(folder.path().join("original")));
        let copy = Layout(folder.path().join("copy")).slot("a");
        create_private_folder(&copy.path).unwrap();
        fs::copy(slot.journal(), copy.journal()).unwrap();

        let rebooted = examine(&slot, "next boot", &Cgroups::default(), false);
        let copied = examine(&copy, "boot", &Cgroups::default(), false);
        fs::write(copy.journal(), "not a journal at all").unwrap();
        let damaged_copy = examine(&copy, "boot", &Cgroups::default(), false);

        assert_eq!(ending_signal(task), Some(libc::SIGTERM));
        assert_eq!((rebooted.records, rebooted.attempts), (Records::OfAnotherBoot, vec![]));
        assert_eq!((copied.records, copied.attempts), (Records::OfAnotherFolder, vec![]));
        assert_eq!(damaged_copy.records, Records::Flawed(Flaw::Damaged(0)));
    }
}
