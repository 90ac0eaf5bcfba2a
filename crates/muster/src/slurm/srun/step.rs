//! The tasks of one `srun` while they run.

use std::{
    io::{self, Read},
    sync::{Arc, Mutex, PoisonError, mpsc},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow};
use signal_hook::{
    consts::{SIGKILL, SIGTERM},
    iterator::Signals,
};

use super::{output::Outlet, request::Request};
use crate::{
    slurm::{
        channel::{Channel, Half},
        pump::CHUNK_BYTES,
        steward::{Order, Report, Task},
    },
    terminal,
};

/// If a keeper sent the SIGTERM, each node has had its own by then, and passes on no second one.
const TERM_DELAY: Duration = Duration::from_secs(1);

pub struct Member {
    pub host: String,
    pub channel: Channel,
    pub task: Task,
    pub outlets: [Outlet; 2],
}

struct Orders(Vec<Mutex<Half>>);

impl Orders {
    /// A task that has ended needs none, and a lost one is reported by its reader.
    fn give(&self, order: &Order) {
        self.0.iter().for_each(|task| _ = task.lock().unwrap_or_else(PoisonError::into_inner).send(order));
    }
}

/// The highest exit code. If this process ends early, the nodes kill the tasks.
pub fn run(members: Vec<Member>, request: &Request, mut signals: Signals) -> Result<u8> {
    let (tell, ends) = mpsc::channel();
    let (mut orders, mut receipts, count) = (Vec::new(), Vec::new(), members.len());
    for (number, Member { host, mut channel, task, outlets }) in members.into_iter().enumerate() {
        channel.sending.send(&task).with_context(|| format!("lost {host}"))?;
        orders.push(Mutex::new(channel.sending));
        let ((took, receipt), tell) = (mpsc::channel(), tell.clone());
        receipts.push(receipt);
        let name = format!("task {number} on {host}");
        thread::spawn(move || tell.send((follow(channel.receiving, outlets, took), name)));
    }
    let orders = Arc::new(Orders(orders));
    let (for_input, for_signals) = (orders.clone(), orders.clone());
    thread::spawn(move || share_input(&for_input, &receipts));
    thread::spawn(move || {
        for signal in &mut signals {
            thread::sleep(if signal == SIGTERM { TERM_DELAY } else { Duration::ZERO });
            for_signals.give(&Order::Signal(signal));
        }
    });

    let (mut highest, mut deadline) = (0, None::<Instant>);
    for _ in 0..count {
        let in_time = deadline.and_then(|at| ends.recv_timeout(at.saturating_duration_since(Instant::now())).ok());
        if deadline.is_some() && in_time.is_none() {
            orders.give(&Order::Signal(SIGKILL));
        }
        let (code, name) = in_time.map_or_else(|| ends.recv(), Ok)?;
        let code = code.with_context(|| name.clone())?;
        if code != 0 {
            terminal::note(format!("srun: {name} exited with {code}"));
        }
        highest = highest.max(code);
        let wait = if code != 0 && request.kills_on_failure { Some(Duration::ZERO) } else { request.wait };
        deadline = deadline.into_iter().chain(wait.map(|wait| Instant::now() + wait)).min();
    }
    Ok(highest)
}

fn follow(mut reports: Half, mut outlets: [Outlet; 2], took: mpsc::Sender<()>) -> Result<u8> {
    loop {
        match reports.receive().context("the connection was lost")? {
            Report::Output { is_error, bytes } => {
                outlets[usize::from(is_error)].write(&bytes).context("cannot write its output")?;
            }
            Report::Took => _ = took.send(()),
            Report::CannotStart(cause) => return Err(anyhow!(cause)),
            Report::Exited(code) => {
                outlets.iter_mut().try_for_each(Outlet::finish).context("cannot write its output")?;
                return Ok(code);
            }
        }
    }
}

/// Every task gets all of standard input, at the pace of the slowest.
fn share_input(orders: &Orders, receipts: &[mpsc::Receiver<()>]) {
    let mut chunk = vec![0; CHUNK_BYTES];
    while let Ok(count @ 1..) = io::stdin().read(&mut chunk) {
        orders.give(&Order::Input(chunk[..count].to_vec().into()));
        receipts.iter().for_each(|receipt| _ = receipt.recv());
    }
    orders.give(&Order::EndOfInput);
}
