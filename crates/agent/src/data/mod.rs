//! Tasks' inputs and outputs in object stores. The bytes move on threads of their own, so no heartbeat waits for them.

mod cache;
mod inputs;
mod outputs;

use std::{
    collections::{HashMap, VecDeque},
    io,
    path::PathBuf,
    sync::Arc,
    time::Instant,
};

use muster_agent_core::{Input, Launch, Progress};
use muster_keeper::{layout::Layout, remove_tree};
use muster_model::{AssignmentId, RunSpec, Stream, data::Parcel, exit::End, template::Values};
use muster_storage::{Error, Settings, Storage};
use muster_user::User;
use tokio::{
    runtime::{Builder, Runtime},
    sync::mpsc,
};
use tokio_util::sync::{CancellationToken, DropGuard};

use self::outputs::Carrier;
pub use self::{cache::Cache, outputs::abort};
use crate::{disk::Disk, events::Events, retention::Retention, slots::Site};

/// How many callers' credentials are kept ready, on the local cluster.
const MOST_CALLERS: usize = 8;

pub struct Data {
    layout: Layout,
    events: Events,
    disk: Disk,
    /// Made on first use.
    runtime: Option<Runtime>,
    cache: Arc<Cache>,
    own: Storage,
    callers: VecDeque<Storage>,
    /// In the names of this agent's notes.
    session: String,
    attempts: HashMap<AssignmentId, Storage>,
    /// Of the attempts that run as a pool's `user`.
    users: HashMap<AssignmentId, Arc<User>>,
    /// Dropping a sender ends its carrier.
    carriers: HashMap<AssignmentId, mpsc::Sender<Instant>>,
}

impl Data {
    pub fn new(site: &Site, events: Events, retention: Retention) -> Self {
        let disk = Disk::with_threads(8);
        Self {
            cache: Arc::new(Cache::new(site.layout.objects(), &site.boot, disk.clone(), retention)),
            layout: site.layout.clone(),
            events,
            disk,
            runtime: None,
            own: Storage::new(Settings::from_environment()),
            callers: VecDeque::new(),
            session: muster_trust::random_secret()[..12].to_owned(),
            attempts: HashMap::new(),
            users: HashMap::new(),
            carriers: HashMap::new(),
        }
    }

    pub fn cache(&self) -> Arc<Cache> {
        self.cache.clone()
    }

    /// Aborts the uploads that earlier agents left unfinished.
    pub fn sweep(&self) {
        let (folder, session) = (self.layout.staged(), self.session.clone());
        let (storage, disk) = (self.own.clone(), self.disk.clone());
        tokio::spawn(async move {
            let notes = disk.run(move || outputs::notes_of_others(&folder, &session)).await;
            if !notes.is_empty() {
                let runtime = Builder::new_current_thread().enable_all().build();
                let abort = move || runtime.map(|it| it.block_on(outputs::abort(&storage, notes))).map(drop);
                drop(std::thread::Builder::new().name("agent-data".into()).spawn(abort));
            }
        });
    }

    pub fn spawn(&mut self, work: impl Future<Output = ()> + Send + 'static) -> io::Result<()> {
        let runtime = match self.runtime.take() {
            Some(runtime) => runtime,
            None => Builder::new_multi_thread().worker_threads(1).thread_name("agent-data").enable_all().build()?,
        };
        self.runtime.insert(runtime).spawn(work);
        Ok(())
    }

    /// Call it before anything is read or stored for the attempt.
    pub fn note_user(&mut self, id: AssignmentId, user: Option<Arc<User>>) {
        self.users.extend(user.map(|user| (id, user)));
    }

    /// The tasks of the local cluster have their caller's credentials. Those of a pool's `user` cannot, as the variables
    /// may name any file for root to send to any address.
    fn storage_for(&mut self, id: AssignmentId, run: &RunSpec) -> Storage {
        let callers = run.base_env.clone().filter(|_| !self.users.contains_key(&id));
        let Some(variables) = callers else { return self.storage_of(id) };
        let settings = Settings::from_variables(variables);
        self.callers.iter().find(|known| *known.settings() == settings).cloned().unwrap_or_else(|| {
            self.callers.truncate(MOST_CALLERS - 1);
            self.callers.push_front(Storage::new(settings));
            self.callers[0].clone()
        })
    }

    /// Ends when the attempt's inputs are ready for its keeper. Dropping it ends the downloads.
    pub fn prepare(&mut self, Launch { order, run, .. }: &Launch) -> impl Future<Output = Result<(), End>> + use<> {
        let id = order.id;
        let storage = self.storage_for(id, run);
        self.attempts.insert(id, storage.clone());
        let (result, mut outcome) = mpsc::channel(1);
        let mut guard: Option<DropGuard> = None;
        let begun = (!run.inputs.is_empty()).then(|| {
            let params = order.params.as_ref().map_err(|cause| End::CannotStart(cause.clone()))?;
            let inputs = run.inputs_of(&Values { index: order.task.index, params }).map_err(End::CannotStart)?;
            let gatherer = inputs::Gatherer {
                id,
                folder: self.layout.inputs(id),
                storage,
                cache: self.cache.clone(),
                disk: self.disk.clone(),
                events: self.events.clone(),
            };
            let wanted = CancellationToken::new();
            guard = Some(wanted.clone().drop_guard());
            self.spawn(async move { drop(result.send(gatherer.gather(inputs, wanted).await).await) })
                .map_err(no_threads)
        });
        async move {
            let _guard = guard;
            if begun.transpose()?.is_none() {
                return Ok(());
            }
            outcome.recv().await.unwrap_or_else(|| Err(End::NodeFault("the download of the inputs broke off".into())))
        }
    }

    pub fn storage_of(&self, id: AssignmentId) -> Storage {
        match self.users.get(&id) {
            Some(user) => self.own.clone().for_user(user.clone()),
            None => self.attempts.get(&id).unwrap_or(&self.own).clone(),
        }
    }

    /// A folder for the notes of the attempt's unfinished uploads. Any extension may be added.
    pub fn notes_of(&self, id: AssignmentId) -> PathBuf {
        self.layout.staged().join(format!("{}-{id}", self.session))
    }

    pub fn stage(&mut self, id: AssignmentId, parcel: Parcel) -> Option<Input> {
        let (sender, leaves) = mpsc::channel(1);
        self.carriers.insert(id, sender);
        let storage = self.storage_of(id);
        self.attempts.insert(id, storage.clone());
        let carrier = Carrier {
            id,
            archive: self.layout.spooled(id, Stream::Outputs),
            notes: self.notes_of(id),
            storage,
            disk: self.disk.clone(),
            events: self.events.clone(),
        };
        let error = self.spawn(carrier.carry(parcel, leaves)).err()?;
        Some(Input::Parcel(id, Progress::Ended(Err(no_threads(error)))))
    }

    pub fn publish(&self, id: AssignmentId, until: Instant) {
        // The carrier has asked for one, and waits.
        let _ = self.carriers.get(&id).map(|carrier| carrier.try_send(until));
    }

    pub fn unstage(&mut self, id: AssignmentId) {
        self.carriers.remove(&id);
    }

    /// The archive stays until now, since an agent that is restarted before the acknowledgement stores it again.
    pub fn forget(&mut self, id: AssignmentId) {
        self.users.remove(&id);
        if self.attempts.remove(&id).is_some() {
            self.discard(id);
        }
    }

    pub fn discard(&self, id: AssignmentId) {
        let paths = [self.layout.inputs(id), self.layout.spooled(id, Stream::Outputs)];
        self.disk.run_behind(move || paths.iter().for_each(|path| drop(remove_tree(path))));
    }
}

impl Drop for Data {
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

fn no_threads(error: io::Error) -> End {
    End::NodeFault(format!("cannot start a thread: {error}"))
}

/// Whose fault a refusal is, the server finds out as for any other failure.
fn blame(error: &Error, what: &str, of_the_task: fn(String) -> End) -> End {
    let cause = format!("cannot {what}: {error}");
    if matches!(error, Error::Disk(_)) { End::NodeFault(cause) } else { of_the_task(cause) }
}

fn disk_error(error: io::Error) -> Error {
    Error::Disk(error.to_string())
}
