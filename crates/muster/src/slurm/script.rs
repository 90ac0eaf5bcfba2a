//! The script while it runs on rank 0: its interpreter, its files and its warning signal.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, Write},
    os::{
        fd::{AsFd, BorrowedFd},
        unix::process::CommandExt,
    },
    path::Path,
    process::{Child, Command, Stdio},
    sync::atomic::{AtomicBool, Ordering::SeqCst},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use muster_import::slurm::{PROTECTED_VARIABLE, SCRIPT_VARIABLE, restore};
use muster_model::{Stream, gangs};
use rustix::process::{Pid, Signal, kill_process};

use super::{
    allocation::{self, Allocation},
    channel,
    claims::Claims,
    file_names::{self, Names},
    flags::Flags,
    pump,
    steward::Steward,
    variable,
};
use crate::terminal;

const TICK: Duration = Duration::from_millis(20);
/// A login shell's profile may replace `PATH`. Bash reads the file that `BASH_ENV` names after it.
const AFTER_THE_PROFILE: &str = r#"BASH_ENV=$MUSTER_SLURM_BASH_ENV
if [ -n "$BASH_ENV" ]; then . "$BASH_ENV"; fi
PATH=$MUSTER_SLURM_DIR/bin:$PATH
"#;
/// For a script that replaces `PATH`. Bash calls it in the process that it forked for the command, so `$!` is `srun`
/// itself, as it would not be under a function of that name.
const NOT_FOUND: (&str, &str) = (
    "BASH_FUNC_command_not_found_handle%%",
    concat!(
        r#"() { case $1 in srun|scontrol) exec "$MUSTER_SLURM_DIR/bin/$1" "${@:2}";; esac; "#,
        r#"echo "${BASH_SOURCE[1]:-$0}: line ${BASH_LINENO[0]}: $1: command not found" >&2; return 127; }"#
    ),
);

pub fn run(flags: &Flags, allocation: &Allocation, steward: &Steward, started: Instant) -> Result<u8> {
    let protected = variable::<String>(PROTECTED_VARIABLE).unwrap_or_default();
    let mut variables: BTreeMap<&str, _> = allocation.variables().into_iter().collect();
    for name in protected.split_terminator(',') {
        let value = variables.remove(name).or_else(|| variable(name));
        variables.extend(value.map(|value| (name, restore(&value))));
    }
    let look_up = |name: &str| variables.get(name).cloned().or_else(|| variable(name));
    let names = Names { variable: &look_up, node: &allocation.nodes[0].name };
    let output = names.expand(flags.output(variables.contains_key("SLURM_ARRAY_JOB_ID")));
    let error = flags.error.as_ref().map(|pattern| names.expand(pattern)).filter(|error| *error != output);
    // An attempt that Muster repeats must not wipe out what the last one wrote.
    let appends = flags.open_mode.as_ref().map_or(allocation::restarts() > 0, |mode| mode == "append");

    let mut command = command(&steward.folder)?;
    command.args(&flags.arguments).envs(&variables).stdin(Stdio::null()).process_group(0);
    if let Some(name) = flags.input.as_ref().map(|pattern| names.expand(pattern)) {
        command.stdin(File::open(&name).with_context(|| format!("cannot read {name:?}"))?);
    }
    // Only one pipe keeps the order of two streams that share a file.
    let (pipe, writer) = io::pipe()?;
    command.stdout(writer.try_clone()?).stderr(writer);
    let mut copies = vec![(pipe, outlet(&output, Stream::Stdout, appends)?, output)];
    if let Some(error) = error {
        let (pipe, writer) = io::pipe()?;
        command.stderr(writer);
        copies.push((pipe, outlet(&error, Stream::Stderr, appends)?, error));
    }
    let program = command.get_program().to_owned();
    let mut script = command.spawn().with_context(|| format!("cannot run the interpreter {program:?}"))?;
    drop(command);

    let has_exited = AtomicBool::new(false);
    // The children of a shell that SIGTERM has ended may still be saving their work, and a closed pipe would kill them.
    let is_over = || has_exited.load(SeqCst) && !steward.is_stopping.load(SeqCst);
    let code = thread::scope(|scope| {
        for (pipe, (stream, mut file), name) in copies {
            scope.spawn(move || pump::run(pipe, is_over, |bytes| copy(bytes, stream, &mut file, &name)));
        }
        let code = wait(&mut script, flags, &steward.folder, started);
        has_exited.store(true, SeqCst);
        code
    });
    while steward.is_stopping.load(SeqCst) && !steward.is_done() {
        thread::sleep(TICK);
    }
    code
}

/// The stream of the task's log, and the file. A name such as `/dev/stdout` is that log, which gets each line once.
fn outlet(name: &str, usual: Stream, appends: bool) -> Result<(Stream, Option<File>)> {
    let is = |own: BorrowedFd| {
        let both = rustix::fs::stat(name).ok().zip(rustix::fs::fstat(own).ok());
        both.is_some_and(|(named, own)| (named.st_dev, named.st_ino) == (own.st_dev, own.st_ino))
    };
    Ok(match (is(io::stdout().as_fd()), is(io::stderr().as_fd())) {
        (true, true) => (usual, None),
        (true, false) => (Stream::Stdout, None),
        (false, true) => (Stream::Stderr, None),
        (false, false) => (usual, Some(file_names::create(name, appends)?)),
    })
}

fn copy(bytes: &[u8], stream: Stream, file: &mut Option<File>, name: &str) {
    if let Some(Err(error)) = file.as_mut().map(|file| file.write_all(bytes)) {
        terminal::note(format!("cannot write to {name:?}: {error}; the rest is only in `muster logs`"));
        *file = None;
    }
    _ = terminal::write(stream, bytes);
}

/// The program and its option, read from the `#!` line as the kernel does.
pub fn interpreter(script: &str) -> Option<(&str, Option<&str>)> {
    let line = script.lines().next()?.strip_prefix("#!")?.trim();
    Some(line.split_once([' ', '\t']).map_or((line, None), |(program, rest)| (program, Some(rest.trim()))))
}

/// It names the interpreter, as the kernel would refuse a script in a `/tmp` that is mounted `noexec`.
fn command(folder: &Path) -> Result<Command> {
    let script = variable::<String>(SCRIPT_VARIABLE).with_context(|| format!("{SCRIPT_VARIABLE} holds no script"))?;
    let script = restore(&script);
    let (program, option) = interpreter(&script).context("it has no #! line")?;
    fs::write(folder.join("script"), &script)?;
    let mut command = Command::new(program);
    command.args(option).arg(folder.join("script")).env_remove(SCRIPT_VARIABLE).env_remove(PROTECTED_VARIABLE);
    // The agent may itself have been started by Slurm's `srun`.
    command.env_remove("SLURM_STEP_ID");
    command.envs(allocation::folder_variables(folder, std::env::var_os("PATH"))).envs([NOT_FOUND]);
    let is_bash = [program].into_iter().chain(option).any(|word| word.contains("bash"));
    if is_bash && option.is_some_and(|option| option.contains('-') && option.contains('l')) {
        fs::write(folder.join("path.sh"), AFTER_THE_PROFILE)?;
        command.env("MUSTER_SLURM_BASH_ENV", std::env::var_os("BASH_ENV").unwrap_or_default());
        command.env("BASH_ENV", folder.join("path.sh"));
    }
    // They would be the defaults of a `torchrun` that the script means for one node.
    if variable::<u32>("MUSTER_NODES").is_some() {
        for name in gangs::TORCH_VARIABLES.iter().chain(&["PET_NPROC_PER_NODE"]).filter(|name| name.starts_with("PET_"))
        {
            command.env_remove(name);
        }
    }
    Ok(command)
}

fn wait(script: &mut Child, flags: &Flags, folder: &Path, started: Instant) -> Result<u8> {
    if let Some((warning, limit)) = flags.signal.zip(flags.timeout) {
        let due = Duration::from(limit).saturating_sub(Duration::from_secs(warning.seconds_before.into()));
        while started.elapsed() < due && script.try_wait()?.is_none() {
            thread::sleep(channel::PAUSE);
        }
        if let (None, Some(signal)) = (script.try_wait()?, Signal::from_named_raw(warning.signal)) {
            let steps = || Claims::lock(folder).map(|claims| claims.live.iter().map(|claim| claim.pid).collect());
            let pids = if warning.is_for_the_shell { vec![script.id()] } else { steps().unwrap_or_default() };
            pids.into_iter().filter_map(|pid| Pid::from_raw(pid as i32)).for_each(|pid| _ = kill_process(pid, signal));
        }
    }
    Ok(super::code_of(script.wait()?))
}
