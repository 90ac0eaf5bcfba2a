//! Ctrl-C in `run`. It has threads of its own, because the main one may be stuck writing to a pager.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::SeqCst},
        mpsc,
    },
    thread,
    time::Duration,
};

use muster_client::JobAction;
use muster_model::JobId;
use muster_protocol::api::ProblemKind;
use signal_hook::{consts::SIGINT, iterator::Signals};

use crate::{
    cluster::{self, Cluster, Location, Patience},
    failure::{Exit, Failure, Result},
    terminal,
};

/// Time for the request to get out, when the second Ctrl-C or a closed pipe follows the first at once.
const LAST_CHANCE: Duration = Duration::from_millis(500);

pub struct Interrupts {
    job: mpsc::Sender<JobId>,
    cancel: Arc<Cancel>,
}

struct Cancel {
    is_wanted: Arc<AtomicBool>,
    /// Disconnects when the server has answered.
    answered: Mutex<mpsc::Receiver<()>>,
}

impl Interrupts {
    pub fn catch(location: Location) -> Result<Self> {
        let uncaught = |error| Failure::usage(format!("cannot catch Ctrl-C: {error}"));
        let ((job, known_job), (answer, answered)) = (mpsc::channel(), mpsc::channel());
        let cancel = Arc::new(Cancel { is_wanted: Arc::default(), answered: Mutex::new(answered) });
        signal_hook::flag::register(SIGINT, cancel.is_wanted.clone()).map_err(uncaught)?;
        let mut signals = Signals::new([SIGINT]).map_err(uncaught)?;
        let pending = cancel.clone();
        thread::spawn(move || {
            let mut interrupts = signals.forever();
            interrupts.next();
            thread::spawn(move || {
                if let Ok(job) = known_job.recv() {
                    cancel_job(&location, job);
                }
                drop(answer);
            });
            interrupts.next();
            pending.let_out();
            std::process::exit(Exit::Interrupted as i32);
        });
        Ok(Self { job, cancel })
    }

    pub fn aim_at(&self, job: JobId) {
        // The receiver lives as long as the process.
        let _ = self.job.send(job);
    }
}

impl Drop for Interrupts {
    fn drop(&mut self) {
        self.cancel.let_out();
    }
}

impl Cancel {
    fn let_out(&self) {
        if let (true, Ok(answered)) = (self.is_wanted.load(SeqCst), self.answered.lock()) {
            let _ = answered.recv_timeout(LAST_CHANCE);
        }
    }
}

fn cancel_job(location: &Location, job: JobId) {
    // Standard error may be the same stuck pipe.
    thread::spawn(move || terminal::note(format!("canceling job {job}; Ctrl-C again leaves without waiting")));
    let canceled = cluster::block_on(async {
        let cluster = Cluster::connect(location, Patience::RideOut).await?.known();
        let cancel = cluster.ask(async |client| match client.change_job(job, JobAction::Cancel).await {
            Err(error) if error.refusal() == Some(ProblemKind::Conflict) => Ok(()),
            answer => answer.map(drop),
        });
        cancel.await
    });
    if let Err(failure) = canceled {
        std::process::exit(failure.report() as i32);
    }
}
