//! The cluster that a command talks to, and how long the command waits for it.

use std::{
    cell::{Cell, RefCell},
    time::{Duration, Instant},
};

use muster_client::{
    Client, Error, Home,
    target::{Given, Target, TargetError},
};
use muster_model::Span;

use crate::{
    bridge::Trouble,
    cli::Access,
    failure::{Failure, Result},
    local::Lease,
    terminal,
};

/// The longest that one request is left waiting for news.
pub const LONG_POLL: Duration = Duration::from_secs(10);
const OUTAGE: Span = Span::minutes(10);
/// A local cluster that was just killed holds its lock for a moment longer.
const LOCAL_DYING: Duration = Duration::from_secs(2);
/// Even a command that tries once waits so long for a standby to lead.
const TAKEOVER: Duration = Duration::from_secs(20);
/// After a first dial that got no answer, for a server that is busy with a crowd of returning nodes.
const BUSY: Duration = Duration::from_secs(12);
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub enum Location {
    Remote(Target),
    Local(Home),
}

impl Access {
    pub fn given(&self) -> std::result::Result<Given, TargetError> {
        Given::read(self.server.as_deref(), self.token_file.as_deref())
    }

    pub fn target(&self) -> std::result::Result<Option<Target>, TargetError> {
        self.given()?.resolve(|| Home::find().map_or(Ok(None), |home| Target::load(&home.login_file())))
    }

    /// Contacts and starts nothing.
    pub fn locate(&self) -> Result<Location> {
        Ok(match self.target()? {
            Some(target) => Location::Remote(target),
            None => Location::Local(Home::find()?),
        })
    }

    pub async fn connect(&self, patience: Patience) -> Result<Cluster> {
        Cluster::connect(&self.locate()?, patience).await
    }

    /// Runs a command that only reads. One that `follows` rides out the server's absence, and ends with its own reader.
    pub async fn read(&self, follows: bool, print: impl AsyncFnOnce(&Cluster) -> Result) -> Result {
        if follows {
            terminal::while_read(async { print(&self.connect(Patience::RideOut).await?).await }).await
        } else {
            print(&self.connect(Patience::OneTry).await?).await
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Patience {
    OneTry,
    /// Once the server has been reached, ride out its absence. Every request must be safe to repeat.
    RideOut,
}

pub struct Cluster {
    location: Location,
    client: RefCell<Client>,
    local: Option<Lease>,
    patience: Patience,
    reached: Cell<bool>,
    told_of_outage: Cell<bool>,
    trouble: Cell<Option<Trouble>>,
}

impl Cluster {
    pub async fn connect(location: &Location, patience: Patience) -> Result<Self> {
        let (target, local) = match location {
            Location::Remote(target) => (target.clone(), None),
            Location::Local(home) => {
                let lease = Lease::take(home).await?;
                (lease.target().await?, Some(lease))
            }
        };
        let client = RefCell::new(Client::new(target)?);
        let (reached, told_of_outage, trouble) = Default::default();
        Ok(Self { location: location.clone(), client, local, patience, reached, told_of_outage, trouble })
    }

    pub fn location(&self) -> &Location {
        &self.location
    }

    /// For a second connection to a server that the first has reached.
    pub fn known(self) -> Self {
        self.reached.set(true);
        self
    }

    /// What went wrong with the last request.
    pub fn take_trouble(&self) -> Option<Trouble> {
        self.trouble.take()
    }

    pub async fn ask<T>(&self, request: impl AsyncFn(&Client) -> std::result::Result<T, Error>) -> Result<T> {
        let mut failing_since = None;
        let mut pause = FIRST_PAUSE;
        loop {
            let client = self.client.borrow().clone();
            let answer = request(&client).await;
            self.trouble.set(answer.as_ref().err().map(Trouble::of));
            if !matches!(answer, Err(Error::Unreachable { .. })) {
                self.reached.set(true);
            }
            match answer {
                Err(error) if error.is_transient() => {
                    self.bear(error, failing_since.get_or_insert_with(Instant::now).elapsed())?;
                }
                answer => return Ok(answer?),
            }
            tokio::time::sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
            if let Some(lease) = &self.local {
                let target = lease.target().await?;
                self.client.replace(Client::new(target)?);
            }
        }
    }

    /// An error if it is time to give up.
    fn bear(&self, error: Error, failing_for: Duration) -> Result<()> {
        if self.patience == Patience::RideOut && self.reached.get() {
            if failing_for > Duration::from(OUTAGE) {
                return Err(Failure::no_server(format!("{error}; gave up after {OUTAGE}, and canceled nothing")));
            }
            if !self.told_of_outage.replace(true) {
                terminal::note(format!("{error}; trying again for up to {OUTAGE}"));
            }
            return Ok(());
        }
        match &self.local {
            _ if matches!(error, Error::Unreachable { is_silent: true, .. }) && failing_for < BUSY => Ok(()),
            None if matches!(error, Error::Standby { .. }) && failing_for < TAKEOVER => Ok(()),
            Some(_) if matches!(error, Error::Unreachable { .. }) && failing_for < LOCAL_DYING => Ok(()),
            Some(lease) => Err(lease.failure(format!("the local cluster does not answer: {error}"))),
            None => Err(error.into()),
        }
    }
}

/// One thread is all that a client needs, and the quickest to start.
pub fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(|error| Failure::usage(format!("cannot start: {error}")))?;
    let result = runtime.block_on(work);
    // A name lookup that hangs must not keep the process.
    runtime.shutdown_background();
    result
}
