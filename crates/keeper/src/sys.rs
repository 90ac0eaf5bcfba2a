//! The system calls that have no safe wrapper.
//!
//! All of it rests on one fact: a keeper has one thread and no signal handler. [`Kernel::take_over`] checks the first
//! and brings about the second, and nothing else here but [`has_writer`] can be reached without it.
#![allow(unsafe_code)]

use std::{
    ffi::{CStr, CString, c_char, c_int, c_long, c_uint, c_void},
    fs, io, mem,
    os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd},
    ptr,
};

use muster_model::{Size, exit::Status};
use muster_user::{Identity, User};
use rustix::{io::Errno, process::Pid};

const CHILD_STACK_BYTES: usize = 64 << 10;

pub struct Kernel {
    child_signals: OwnedFd,
    /// Of `u128` for its alignment.
    child_stack: Vec<u128>,
}

pub struct Spawn<'a> {
    pub program: &'a CStr,
    pub argv: &'a [CString],
    pub environment: &'a [&'a CStr],
    pub folder: &'a CStr,
    pub stdout: BorrowedFd<'a>,
    pub stderr: BorrowedFd<'a>,
    /// The file through which a process enters a cgroup.
    pub cgroup: Option<BorrowedFd<'a>>,
    pub user: Option<&'a User>,
}

/// The step of a spawn that failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Process,
    Cgroup,
    User,
    Folder,
    Program,
}

pub enum Reaped {
    Child { pid: Pid, status: Status, cpu_us: u64, peak_memory: Size },
    SomeRun,
    NoChildren,
}

struct Handover<'a> {
    spawn: &'a Spawn<'a>,
    argv: *const *const c_char,
    environment: *const *const c_char,
    identity: Option<&'a Identity>,
    failure: Option<(Step, Errno)>,
}

impl Kernel {
    /// Closes the descriptors that leaked from whatever started the agent, and blocks every signal. Blocking, unlike
    /// ignoring, is undone for a task by one call. It must come before the process opens anything.
    pub fn take_over() -> io::Result<Self> {
        if fs::read_dir("/proc/self/task")?.count() != 1 {
            return Err(io::Error::other("a keeper must have a process to itself"));
        }
        let open: Vec<c_int> =
            fs::read_dir("/proc/self/fd")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect();
        // SAFETY: no value owns a descriptor above 2 yet. The signal sets are plain data that libc fills in, and
        // `signalfd` gives a new descriptor, which nothing else owns.
        let child_signals = unsafe {
            for descriptor in open.into_iter().filter(|&descriptor| descriptor > 2) {
                libc::close(descriptor);
            }
            let mut signals = mem::zeroed();
            libc::sigfillset(&mut signals);
            libc::sigprocmask(libc::SIG_SETMASK, &signals, ptr::null_mut());
            for signal in 1..=libc::SIGRTMAX() {
                libc::signal(signal, libc::SIG_DFL);
            }
            libc::sigemptyset(&mut signals);
            libc::sigaddset(&mut signals, libc::SIGCHLD);
            match libc::signalfd(-1, &signals, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) {
                -1 => return Err(io::Error::last_os_error()),
                descriptor => OwnedFd::from_raw_fd(descriptor),
            }
        };
        Ok(Self { child_signals, child_stack: vec![0; CHILD_STACK_BYTES / size_of::<u128>()] })
    }

    /// Readable once a child has ended, until [`Self::clear_child_signal`].
    pub fn child_signals(&self) -> BorrowedFd<'_> {
        self.child_signals.as_fd()
    }

    pub fn clear_child_signal(&self) {
        // The only error is that none is pending.
        let _ = rustix::io::read(&self.child_signals, &mut [0; size_of::<libc::signalfd_siginfo>()]);
    }

    /// Starts a process in a group of its own, the way `posix_spawn` does. That function cannot enter a cgroup, does not
    /// say which step failed, and spends a hundred system calls on resetting handlers that a keeper does not have.
    pub fn spawn(&mut self, spawn: &Spawn) -> Result<Pid, (Step, Errno)> {
        let argv: Vec<_> = spawn.argv.iter().map(|text| text.as_ptr()).chain([ptr::null()]).collect();
        let environment: Vec<_> = spawn.environment.iter().map(|text| text.as_ptr()).chain([ptr::null()]).collect();
        let identity = spawn.user.map(User::identity);
        let mut handover = Handover {
            spawn,
            argv: argv.as_ptr(),
            environment: environment.as_ptr(),
            identity: identity.as_ref(),
            failure: None,
        };
        let stack_top = self.child_stack.as_mut_ptr_range().end;
        let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
        // SAFETY: the child shares our memory, but our one thread sleeps until the child has called `execve` or ended.
        // So it has `handover` and its stack to itself, and all that they point to outlives its use.
        let pid = unsafe { libc::clone(child, stack_top.cast(), flags, (&raw mut handover).cast()) };
        let pid = Pid::from_raw(pid.max(0)).ok_or_else(|| (Step::Process, last_errno()))?;
        match handover.failure {
            None => Ok(pid),
            Some(failure) => {
                let _ = rustix::process::waitpid(Some(pid), rustix::process::WaitOptions::empty());
                Err(failure)
            }
        }
    }

    /// Enters a mount namespace, and covers `target` there with a copy of what is mounted at `source` here.
    pub fn graft(self, source: &CStr, namespace: BorrowedFd, target: &CStr, read_only: bool) -> io::Result<()> {
        let checked = |result: c_long| if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result as c_int) };
        let attributes = libc::mount_attr {
            attr_set: if read_only { libc::MOUNT_ATTR_RDONLY } else { 0 },
            attr_clr: 0,
            // Or what is later mounted over the copy would show on the host too.
            propagation: libc::MS_SLAVE as _,
            userns_fd: 0,
        };
        let (here, itself, deep) = (libc::AT_FDCWD, c"".as_ptr(), libc::AT_RECURSIVE as c_uint);
        // SAFETY: the calls only read the strings and `attributes`, which outlive them. The copy's descriptor closes with
        // the process, which is of no further use.
        unsafe {
            let flags = libc::OPEN_TREE_CLONE | libc::OPEN_TREE_CLOEXEC | deep;
            let copy = checked(libc::syscall(libc::SYS_open_tree, here, source.as_ptr(), flags))?;
            let (flags, size) = (libc::AT_EMPTY_PATH as c_uint | deep, size_of_val(&attributes));
            checked(libc::syscall(libc::SYS_mount_setattr, copy, itself, flags, &raw const attributes, size))?;
            checked(libc::setns(namespace.as_raw_fd(), libc::CLONE_NEWNS).into())?;
            let flags = libc::MOVE_MOUNT_F_EMPTY_PATH | libc::MOVE_MOUNT_T_SYMLINKS;
            checked(libc::syscall(libc::SYS_move_mount, copy, itself, here, target.as_ptr(), flags)).map(drop)
        }
    }

    /// Collects one child that has ended, without waiting.
    pub fn reap(&self) -> Reaped {
        let mut status = 0;
        // SAFETY: `rusage` is plain data, and both pointers are to locals.
        let (pid, usage) = unsafe {
            let mut usage: libc::rusage = mem::zeroed();
            (libc::wait4(-1, &mut status, libc::WNOHANG | libc::__WALL, &mut usage), usage)
        };
        if pid < 0 {
            return Reaped::NoChildren;
        }
        let Some(pid) = Pid::from_raw(pid) else { return Reaped::SomeRun };
        let status = match libc::WIFEXITED(status) {
            true => Status::Code(libc::WEXITSTATUS(status) as u8),
            false if libc::WIFSIGNALED(status) => Status::Signal(libc::WTERMSIG(status) as u8),
            // A child that called `PTRACE_TRACEME` reports its stops too.
            false => return Reaped::SomeRun,
        };
        let micros = |time: libc::timeval| time.tv_sec as u64 * 1_000_000 + time.tv_usec as u64;
        let cpu_us = micros(usage.ru_utime) + micros(usage.ru_stime);
        Reaped::Child { pid, status, cpu_us, peak_memory: Size(usage.ru_maxrss as u64 * 1024) }
    }
}

/// Runs in the keeper's memory, so it only makes system calls: it does not allocate, lock or panic.
extern "C" fn child(handover: *mut c_void) -> c_int {
    // SAFETY: see `Kernel::spawn`. Both arrays end in a null pointer. No handler exists that could run once the signals
    // are unblocked.
    unsafe {
        let handover = &mut *handover.cast::<Handover>();
        let spawn = handover.spawn;
        let no_signals = mem::zeroed();
        let step = if libc::setpgid(0, 0) < 0
            || libc::dup2(spawn.stdout.as_raw_fd(), 1) < 0
            || libc::dup2(spawn.stderr.as_raw_fd(), 2) < 0
        {
            Step::Process
        } else if spawn.cgroup.is_some_and(|cgroup| libc::write(cgroup.as_raw_fd(), c"0".as_ptr().cast(), 1) < 0) {
            Step::Cgroup
        } else if let Some(Err(errno)) = handover.identity.map(Identity::assume) {
            handover.failure = Some((Step::User, errno));
            libc::_exit(127)
        } else if libc::chdir(spawn.folder.as_ptr()) < 0 {
            Step::Folder
        } else {
            libc::sigprocmask(libc::SIG_SETMASK, &no_signals, ptr::null_mut());
            libc::execve(spawn.program.as_ptr(), handover.argv, handover.environment);
            Step::Program
        };
        handover.failure = Some((step, last_errno()));
        libc::_exit(127)
    }
}

/// Whether any process has the file open for writing, which is when the kernel refuses a read lease on it. `None` if the
/// file is another user's, or its file system has no leases.
pub fn has_writer(file: &fs::File) -> Option<bool> {
    const F_SETSIG: c_int = 10;
    // SAFETY: these commands take an integer, and touch no memory.
    let control = |command, argument: c_int| unsafe { libc::fcntl(file.as_raw_fd(), command, argument) } == 0;
    // A writer that comes while the lease is held would otherwise end this process with SIGIO.
    if control(F_SETSIG, libc::SIGURG) && control(libc::F_SETLEASE, libc::F_RDLCK) {
        control(libc::F_SETLEASE, libc::F_UNLCK);
        return Some(false);
    }
    (last_errno() == Errno::AGAIN).then_some(true)
}

fn last_errno() -> Errno {
    Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO)
}
