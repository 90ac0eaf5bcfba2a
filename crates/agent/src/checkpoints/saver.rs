//! Follows one attempt's checkpoint folder, and saves it whenever it is complete, and once more when the task has ended.

use std::{
    collections::HashMap,
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use muster_agent_core::{
    Input,
    checkpoints::{Due, Hiccups, LastSave, Next, Pace, Seen, Setback},
};
use muster_keeper::{
    checkpoints::{
        listing::{Listing, Root, Stamp, changes, is_log},
        parked,
    },
    layout::create_private_folder,
};
use muster_model::{Size, Uptime, checkpoints::Leftover};
use muster_protocol::checkpoints::Terms;
use muster_storage::Backoff;
use tokio::{sync::oneshot, time::sleep};
use tokio_util::sync::CancellationToken;

use super::{
    archive::{Copier, Outcome},
    depot::{Depot, Parcel},
    doubt::{self, Doubt},
    union::Origins,
};
use crate::events::Event;

/// Longer than a tick of the clock that stamps files, so that no write shares its stamp with one before the listing.
const BREATH: Duration = Duration::from_millis(20);
const COMPLAIN_EVERY: Duration = Duration::from_secs(1800);

pub struct Saver {
    depot: Depot,
    origins: Arc<Origins>,
    terms: Option<Terms>,
    /// The attempt's own files, as they were last restored or copied.
    settled: Arc<Listing>,
    last_look: Arc<Listing>,
    pace: Pace,
    /// The newest copy, until it is the task's checkpoint.
    parcel: Option<Parcel>,
    /// A newer copy, which waits until the task has shown that it lives on.
    held: Option<(Parcel, Doubt)>,
    began: Instant,
    complaints: HashMap<Topic, Instant>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Topic {
    Busy,
    Size,
    Link,
    Doubt,
    Failure,
    Last,
}

impl Saver {
    pub fn new(depot: Depot) -> Self {
        let (origins, settled, last_look, pace, complaints) = Default::default();
        let began = Instant::now();
        Self { depot, origins, terms: None, settled, last_look, pace, parcel: None, held: None, began, complaints }
    }

    fn now(&self) -> Uptime {
        Uptime(0) + self.began.elapsed().into()
    }

    /// `folder` is the task's for as long as it is `running`. Without a leftover, nothing more is saved.
    pub async fn run(mut self, folder: Option<PathBuf>, running: CancellationToken, left: oneshot::Receiver<Leftover>) {
        let spool = self.depot.folder();
        self.origins = Arc::new(self.depot.means.disk.run(move || Origins::read(&spool)).await);
        self.settled = Arc::new(self.origins.restored());
        if let Some(folder) = folder {
            running.run_until_cancelled(self.follow(&folder, &running)).await;
        }
        if let Ok(leftover) = left.await {
            self.finish(leftover).await;
            self.depot.means.events.tell(Input::Saved(self.depot.id)).await;
        }
    }

    async fn follow(&mut self, folder: &Path, running: &CancellationToken) {
        let (mut backoff, mut hiccups) = (Backoff::default(), Hiccups::default());
        loop {
            let began = self.now();
            let looked = self.look(folder, running).await;
            let pause = Pace::pause_after(self.now() - began);
            match self.deliver().await.and(looked) {
                Ok(()) => (backoff, hiccups) = Default::default(),
                Err(setback) => {
                    if let Some(cause) = hiccups.after(setback) {
                        self.complain(Topic::Failure, format!("cannot save the checkpoint: {cause}")).await;
                    }
                    backoff.pause().await;
                }
            }
            sleep(pause.into()).await;
        }
    }

    async fn look(&mut self, folder: &Path, running: &CancellationToken) -> Result<(), Setback> {
        let listing = self.list_if_new(folder).await?;
        self.release(listing.as_deref(), SystemTime::now());
        let seen = listing.as_ref().map_or(Seen::Nothing, |listing| self.compare(listing));
        let due = self.pace.look(self.now(), seen);
        let Some(listing) = listing.filter(|_| due != Due::NotYet) else { return Ok(()) };
        sleep(BREATH).await;
        let obstacle = match self.doubt(folder, &listing, SystemTime::now()).await? {
            Some(doubt) if doubt.is_cut => Some(format!("{:?} lacks its end", doubt.path)),
            doubt => self.copy(folder, listing, doubt, Some(running)).await?,
        };
        if let Some(obstacle) = obstacle.filter(|_| due == Due::LongSince) {
            let advice = "write under a name that ends in .tmp and then rename, and end a log's name in .log";
            self.complain(Topic::Busy, format!("the checkpoint is not being saved, as {obstacle}; {advice}")).await;
        }
        Ok(())
    }

    fn compare(&mut self, listing: &Arc<Listing>) -> Seen {
        let last_look = std::mem::replace(&mut self.last_look, listing.clone());
        match changes(&self.settled, listing).take(2).count() {
            0 => Seen::Logs { bytes: size(listing), is_last_copy_held: self.held.is_some() },
            count => Seen::Files {
                are_several: count > 1,
                differ_from_last_look: changes(&last_look, listing).next().is_some(),
            },
        }
    }

    /// Lets the held copy go if the task was `alive` for long enough, or has gone on to its next save.
    fn release(&mut self, listing: Option<&Listing>, alive: SystemTime) {
        let has_gone_on = listing.is_some_and(|listing| changes(&self.settled, listing).any(|path| !is_log(path)));
        if let Some((parcel, _)) = self.held.take_if(|(_, doubt)| has_gone_on || doubt.until <= alive) {
            self.parcel = Some(parcel);
        }
    }

    async fn doubt(&self, folder: &Path, listing: &Arc<Listing>, at: SystemTime) -> io::Result<Option<Doubt>> {
        let (folder, settled, listing) = (folder.to_owned(), self.settled.clone(), listing.clone());
        let find = move || Root::open(&folder).map(|root| doubt::find(&root, &settled, &listing, at));
        self.depot.means.disk.run(find).await
    }

    fn settle(&mut self, listing: Arc<Listing>) {
        self.settled = listing;
        self.pace.settled(self.now());
    }

    /// A folder without files is no checkpoint, nor is one that has lost all but its logs: the task may be making room
    /// for its next.
    async fn list_if_new(&self, folder: &Path) -> Result<Option<Arc<Listing>>, Setback> {
        let (folder, origins, settled) = (folder.to_owned(), self.origins.clone(), self.settled.clone());
        let list = move || match Root::open(&folder).and_then(|root| root.list()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            listing => {
                let listing = origins.own(listing?);
                let has_state = |it: &Listing| it.iter().any(|(path, stamp)| *stamp != Stamp::Folder && !is_log(path));
                let has_files = listing.values().any(|stamp| *stamp != Stamp::Folder);
                let is_new = listing != *settled && has_files && (has_state(&listing) || !has_state(&settled));
                Ok(is_new.then(|| Arc::new(listing)))
            }
        };
        self.depot.means.disk.run(list).await
    }

    /// Gives what was in the way, if the folder was being written.
    async fn copy(
        &mut self,
        folder: &Path,
        listing: Arc<Listing>,
        doubt: Option<Doubt>,
        running: Option<&CancellationToken>,
    ) -> Result<Option<String>, Setback> {
        let terms = match self.terms.clone() {
            Some(terms) => terms,
            None => self.terms.insert(self.depot.terms().await?).clone(),
        };
        if !self.fits(size(&listing), &terms).await {
            self.settle(listing);
            return Ok(None);
        }
        let id = crate::home::number_from(&muster_trust::random_secret());
        let (file, spool, wanted) = (self.depot.scratch(id), self.depot.folder(), running.cloned().unwrap_or_default());
        let copier = Copier { id, folder: folder.to_owned(), to: file.path.clone(), attempt: terms.attempt, wanted };
        let (make, origins, listed) =
            (if running.is_some() { Copier::make } else { Copier::make_last }, self.origins.clone(), listing.clone());
        let made = move || create_private_folder(&spool).and_then(|()| make(&copier, &listed, &origins));
        let outcome = self.depot.means.copies.run(made).await;
        if running.is_some_and(CancellationToken::is_cancelled) {
            return Ok(None);
        }
        let (archive, left_out) = match outcome? {
            Outcome::Copied(archive, left_out) => (archive, left_out),
            Outcome::Open(path) => return Ok(Some(format!("{path:?} is always open for writing"))),
            Outcome::Changed => return Ok(Some("its folder keeps changing while it is copied".to_owned())),
        };
        if self.fits(archive.bytes, &terms).await {
            let parcel = Parcel::new(archive, file);
            // A copy that is still held has a file in common with this one, which the doubt is about.
            match doubt.or(self.held.take().map(|(_, doubt)| doubt)) {
                Some(doubt) => self.held = Some((parcel, doubt)),
                None => self.parcel = Some(parcel),
            }
        }
        self.settle(listing);
        if let Some(link) = left_out {
            self.complain(Topic::Link, format!("the checkpoint lacks the link {link:?}, which leads out of it")).await;
        }
        Ok(None)
    }

    async fn fits(&mut self, bytes: u64, terms: &Terms) -> bool {
        let Some(limit) = terms.limit.filter(|limit| bytes > limit.0) else { return true };
        let message = format!(
            "the checkpoint is not saved: its {} are over the server's limit of {limit}; remove old files from it, \
             set checkpoint_to, or raise the server's --checkpoint-limit",
            Size(bytes)
        );
        self.complain(Topic::Size, message).await;
        false
    }

    async fn deliver(&mut self) -> Result<(), Setback> {
        if let Some(parcel) = &mut self.parcel {
            self.depot.deliver(parcel).await?;
            self.parcel = None;
        }
        Ok(())
    }

    async fn finish(&mut self, leftover: Leftover) {
        let (mut backoff, mut is_copied, mut save) = (Backoff::default(), false, LastSave::default());
        let cause = loop {
            let copied = if is_copied { Ok(()) } else { self.copy_last(leftover).await };
            let outcome = match copied {
                Ok(()) => {
                    is_copied = true;
                    self.deliver().await
                }
                // An earlier copy may still be on its way.
                Err(Setback::Refused(cause)) => {
                    is_copied = true;
                    self.complain(Topic::Failure, format!("cannot save the checkpoint: {cause}")).await;
                    continue;
                }
                setback => setback,
            };
            match outcome.map_err(|setback| save.after(self.now(), setback)) {
                Ok(()) | Err(Next::Leave) => return,
                Err(Next::TryAgain) => backoff.pause().await,
                Err(Next::GiveUp(cause)) => break cause,
            }
        };
        self.complain(Topic::Last, format!("the attempt has ended, and its newest checkpoint is lost: {cause}")).await;
    }

    async fn copy_last(&mut self, leftover: Leftover) -> Result<(), Setback> {
        if leftover == Leftover::Doubtful && self.held.is_none() {
            return Ok(());
        }
        let folder = parked(&self.depot.means.layout, self.depot.id);
        // The keeper moved it there when the task ended, which may be long ago.
        let path = folder.clone();
        let ended = self.depot.means.disk.run(move || path.metadata().map(|found| doubt::touched(&found))).await;
        let ended = ended.unwrap_or_else(|_| SystemTime::now());
        let listing = self.list_if_new(&folder).await?;
        self.release(listing.as_deref(), ended);
        let mut doubt = match self.held.take() {
            Some((parcel, _)) if leftover == Leftover::Whole => {
                self.parcel = Some(parcel);
                None
            }
            held => held.map(|(_, doubt)| doubt),
        };
        if let Some(listing) = listing.filter(|_| doubt.is_none() && leftover != Leftover::Doubtful) {
            doubt = self.doubt(&folder, &listing, ended).await?.filter(|it| it.is_cut || leftover == Leftover::Failed);
            if doubt.is_none() {
                return self.copy(&folder, listing, None, None).await?.map_or(Ok(()), |it| Err(Setback::Refused(it)));
            }
        }
        if let Some(Doubt { path, .. }) = doubt {
            let message = format!(
                "{path:?} was written in place just before the task ended and may be incomplete, so the checkpoint \
                 before it stays; write under a name that ends in .tmp and then rename"
            );
            self.complain(Topic::Doubt, message).await;
        }
        Ok(())
    }

    /// In the node's log, the job's events, and the standard error of a task that still runs.
    async fn complain(&mut self, topic: Topic, message: String) {
        if self.complaints.get(&topic).is_none_or(|at| at.elapsed() >= COMPLAIN_EVERY) {
            tracing::warn!("assignment {}: {message}", self.depot.id);
            self.depot.report(&message).await;
            self.complaints.insert(topic, Instant::now());
            self.depot.means.events.send(Event::Remark(self.depot.id, message)).await;
        }
    }
}

fn size(listing: &Listing) -> u64 {
    listing.values().map(Stamp::bytes).fold(0, u64::saturating_add)
}
