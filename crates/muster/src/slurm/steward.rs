//! Starts a task on this node for each connection from `srun`, and carries its input, output and signals.

use std::{
    ffi::OsString,
    io::{self, Write},
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{Child, ChildStdin, Command, Stdio},
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
        mpsc,
    },
    thread::{self, Builder},
};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::{
    allocation,
    channel::{Channel, Half},
    pump,
};

#[derive(Serialize, Deserialize)]
pub struct Task {
    pub argv: Vec<OsString>,
    pub env: Vec<(OsString, OsString)>,
    /// If it is relative, from the node's working folder.
    pub folder: OsString,
    /// Positions among the node's GPUs. `None` is all of them.
    pub gpus: Option<Vec<u32>>,
}

#[derive(Serialize, Deserialize)]
pub enum Order {
    /// The next comes after [`Report::Took`].
    Input(ByteBuf),
    EndOfInput,
    Signal(i32),
}

#[derive(Serialize, Deserialize)]
pub enum Report {
    Output { is_error: bool, bytes: ByteBuf },
    Took,
    CannotStart(String),
    Exited(u8),
}

pub struct Steward {
    pub folder: PathBuf,
    /// The keeper has sent SIGTERM to every process, and will end them itself.
    pub is_stopping: Arc<AtomicBool>,
    pub running: AtomicUsize,
}

impl Steward {
    pub fn is_done(&self) -> bool {
        self.is_stopping.load(SeqCst) && self.running.load(SeqCst) == 0
    }

    pub fn serve(self: &Arc<Self>, mut channel: Channel) {
        let Ok(task) = channel.receiving.receive::<Task>() else { return };
        self.running.fetch_add(1, SeqCst);
        match self.start(&task) {
            Ok(child) => self.attend(child, channel),
            Err(cause) => _ = channel.sending.send(&Report::CannotStart(cause)),
        }
        self.running.fetch_sub(1, SeqCst);
    }

    fn start(&self, task: &Task) -> Result<Child, String> {
        let (program, arguments) = task.argv.split_first().ok_or("there is no command")?;
        let folder = std::path::absolute(PathBuf::from(".").join(&task.folder)).map_err(|error| error.to_string())?;
        if !folder.is_dir() {
            return Err(format!("there is no folder {folder:?}"));
        }
        let is_the_nodes = |(name, _): &(OsString, OsString)| name.as_encoded_bytes().starts_with(b"MUSTER_");
        let path = task.env.iter().find(|(name, _)| name == "PATH").map(|(_, path)| path.clone());
        let mut gpus = allocation::gpus();
        if let Some(positions) = &task.gpus {
            gpus = positions.iter().filter_map(|position| gpus.get(*position as usize).cloned()).collect();
        }
        let mut command = Command::new(program);
        command.args(arguments).current_dir(&folder).env_clear().envs(task.env.iter().cloned());
        command.envs(std::env::vars_os().filter(is_the_nodes)).env_remove(muster_import::slurm::SCRIPT_VARIABLE);
        command.envs(allocation::folder_variables(&self.folder, path));
        command.env("CUDA_VISIBLE_DEVICES", gpus.join(",")).env("PWD", PathBuf::from_iter(folder.components()));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
        command.spawn().map_err(|error| format!("cannot run {program:?}: {error}"))
    }

    fn attend(self: &Arc<Self>, mut child: Child, Channel { sending, receiving }: Channel) {
        let sending = Arc::new(Mutex::new(sending));
        let report = move |report: Report| _ = sending.lock().unwrap_or_else(PoisonError::into_inner).send(&report);
        // Emptied before the child is reaped, after which the number can be a stranger's.
        let group = Arc::new(Mutex::new(Some(Pid::from_child(&child))));
        let (input, inputs) = mpsc::channel();
        let (stdin, took, steward, its_group) = (child.stdin.take(), report.clone(), self.clone(), group.clone());
        let has_exited = AtomicBool::new(false);
        let is_over = || has_exited.load(SeqCst) && !self.is_stopping.load(SeqCst);
        let pass_on = |is_error, bytes: &[u8]| report(Report::Output { is_error, bytes: bytes.to_vec().into() });
        let (stdout, stderr, pid) = (child.stdout.take(), child.stderr.take(), Pid::from_child(&child));
        let attended = thread::scope(|scope| {
            let start_threads = || {
                Builder::new().spawn(move || feed(stdin, inputs, took))?;
                Builder::new().spawn(move || steward.obey(receiving, input, &its_group))?;
                let output = move || stdout.map(|pipe| pump::run(pipe, is_over, |bytes| pass_on(false, bytes)));
                let errors = move || stderr.map(|pipe| pump::run(pipe, is_over, |bytes| pass_on(true, bytes)));
                Builder::new().spawn_scoped(scope, output)?;
                Builder::new().spawn_scoped(scope, errors).map(drop)
            };
            let attended = start_threads().inspect_err(|_| _ = kill_process_group(pid, Signal::KILL));
            _ = rustix::io::retry_on_intr(|| waitid(WaitId::Pid(pid), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT));
            has_exited.store(true, SeqCst);
            attended
        });
        self.signal(&group, Signal::KILL);
        group.lock().unwrap_or_else(PoisonError::into_inner).take();
        let code = child.wait().map_or(1, super::code_of);
        report(match attended {
            Ok(()) => Report::Exited(code),
            Err(error) => Report::CannotStart(format!("the node cannot start a thread for it: {error}")),
        });
    }

    fn obey(&self, mut orders: Half, input: mpsc::Sender<ByteBuf>, group: &Mutex<Option<Pid>>) {
        let mut input = Some(input);
        while let Ok(order) = orders.receive() {
            match order {
                Order::Input(bytes) => _ = input.as_ref().map(|input| input.send(bytes)),
                Order::EndOfInput => input = None,
                Order::Signal(number) => _ = Signal::from_named_raw(number).map(|signal| self.signal(group, signal)),
            }
        }
        self.signal(group, Signal::KILL);
    }

    /// A task that is being stopped keeps its whole grace, and gets no second SIGTERM.
    fn signal(&self, group: &Mutex<Option<Pid>>, signal: Signal) {
        let group = group.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(group) = group.filter(|_| !self.is_stopping.load(SeqCst)) {
            _ = kill_process_group(group, signal);
        }
    }
}

fn feed(stdin: Option<ChildStdin>, inputs: mpsc::Receiver<ByteBuf>, report: impl Fn(Report)) {
    let Some(mut stdin) = stdin else { return };
    for bytes in inputs {
        // One task that has closed its input must not hold up the others'.
        let _: io::Result<()> = stdin.write_all(&bytes);
        report(Report::Took);
    }
}
