//! Saves what tasks put in their checkpoint folders, and brings it back for their next attempts. `docs/checkpoints.md`
//! gives the rules.

mod archive;
mod depot;
mod doubt;
mod restorer;
mod saver;
mod union;

use std::{collections::HashMap, fs, path::PathBuf, sync::Arc, time::Duration};

use muster_agent_core::Input;
use muster_keeper::{
    layout::{Layout, Slot},
    remove_tree,
};
use muster_model::{AssignmentId, checkpoints::Leftover, exit::End};
use muster_protocol::link::Order;
use tokio::{
    sync::{Semaphore, oneshot},
    task::AbortHandle,
    time::sleep,
};
use tokio_util::sync::{CancellationToken, DropGuard};

use self::{depot::Depot, saver::Saver};
use crate::{
    data::Data,
    disk::Disk,
    events::{Event, Events},
    remote::Remote,
};

const LOOK_INTERVAL: Duration = Duration::from_millis(500);
/// Each holds a chunk in memory.
const REQUESTS_AT_ONCE: usize = 4;

pub struct Checkpoints {
    means: Means,
    /// Of running attempts whose folders are still empty.
    lookouts: HashMap<AssignmentId, AbortHandle>,
    /// Every attempt that has files of a checkpoint in the spool.
    users: HashMap<AssignmentId, Option<Controls>>,
}

/// What all attempts share.
#[derive(Clone)]
struct Means {
    layout: Layout,
    remote: Remote,
    events: Events,
    requests: Arc<Semaphore>,
    disk: Disk,
    /// For work that takes as long as a checkpoint is large.
    copies: Disk,
}

/// Dropping it ends its saver.
struct Controls {
    /// While it is held, the slot's folder is this attempt's.
    running: Option<DropGuard>,
    leftover: Option<oneshot::Sender<Leftover>>,
}

impl Checkpoints {
    pub fn new(layout: Layout, remote: Remote, events: Events) -> Self {
        let requests = Arc::new(Semaphore::new(REQUESTS_AT_ONCE));
        let means =
            Means { layout, remote, events, requests, disk: Disk::with_threads(4), copies: Disk::with_threads(4) };
        Self { means, lookouts: HashMap::new(), users: HashMap::new() }
    }

    /// Ends when the attempt's folder is ready for its keeper. Dropping it ends the download.
    pub fn restore(&mut self, order: &Order, data: &mut Data) -> impl Future<Output = Result<(), End>> + use<> {
        self.users.insert(order.id, None);
        let (depot, task) = (Depot::new(order.id, self.means.clone(), data), order.task);
        let (mut answer, answered) = oneshot::channel();
        // If there is no thread, the sender is dropped.
        let _ = data.spawn(async move {
            tokio::select! {
                result = restorer::restore(&depot, task) => drop(answer.send(result)),
                () = answer.closed() => {}
            }
        });
        async {
            answered.await.unwrap_or_else(|_| Err(End::NodeFault("the download of the checkpoint broke off".into())))
        }
    }

    /// Ends in [`Event::Written`], if the task ever uses its folder.
    pub fn look_out(&mut self, id: AssignmentId, slot: &Slot) {
        let slot = slot.clone();
        let Means { disk, events, .. } = self.means.clone();
        let lookout = tokio::spawn(async move {
            loop {
                sleep(LOOK_INTERVAL).await;
                let slot = slot.clone();
                let is_used = |folder: &PathBuf| fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_some());
                if let Some(folder) = disk.run(move || Some(slot.checkpoint()).filter(is_used)).await {
                    return events.send(Event::Written(id, folder)).await;
                }
            }
        });
        self.lookouts.insert(id, lookout.abort_handle()).inspect(AbortHandle::abort);
    }

    pub fn written(&mut self, id: AssignmentId, folder: PathBuf, data: &mut Data) {
        if self.lookouts.remove(&id).is_some() {
            self.begin(id, Some(folder), data);
        }
    }

    fn begin(&mut self, id: AssignmentId, folder: Option<PathBuf>, data: &mut Data) {
        let (running, (leftover, left)) = (CancellationToken::new(), oneshot::channel());
        let saver = Saver::new(Depot::new(id, self.means.clone(), data));
        if let Err(error) = data.spawn(saver.run(folder, running.clone(), left)) {
            tracing::warn!("cannot save the checkpoint of assignment {id}: cannot start a thread: {error}");
        }
        self.users.insert(id, Some(Controls { running: Some(running.drop_guard()), leftover: Some(leftover) }));
    }

    /// Call it before the attempt's keeper gets another task.
    pub fn exited(&mut self, id: AssignmentId, leftover: Option<Leftover>) {
        self.lookouts.remove(&id).inspect(AbortHandle::abort);
        if let Some(controls) = self.users.get_mut(&id) {
            *controls = controls.take().filter(|_| leftover.is_some());
            controls.iter_mut().for_each(|controls| controls.running = None);
        }
    }

    /// Ends in [`Input::Saved`].
    pub fn save(&mut self, id: AssignmentId, leftover: Leftover, data: &mut Data) -> Option<Input> {
        if !matches!(self.users.get(&id), Some(Some(_))) {
            self.begin(id, None, data);
        }
        let sender = self.users.get_mut(&id).and_then(|controls| controls.as_mut()?.leftover.take());
        sender.is_none_or(|sender| sender.send(leftover).is_err()).then_some(Input::Saved(id))
    }

    pub fn forget(&mut self, id: AssignmentId) {
        if self.users.remove(&id).is_some() {
            self.discard(id);
        }
    }

    /// For files that the survey found no record of.
    pub fn discard(&self, id: AssignmentId) {
        let path = self.means.layout.checkpoint(id);
        // What stays is swept by the next agent.
        self.means.copies.run_behind(move || drop(remove_tree(&path)));
    }
}
