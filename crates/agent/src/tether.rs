//! One task for each keeper, from its start or discovery to its end. A keeper that hangs holds up only its own.

use std::{
    io::{self, Write},
    os::unix::{net::UnixStream, process::ExitStatusExt},
    process::{Child, ExitStatus},
    sync::Arc,
    time::Duration,
};

use muster_keeper::{
    layout::Slot,
    messages::{self, FromKeeper},
    remains::{self, Remains},
};
use rustix::process::Signal;
use tokio::{io::AsyncReadExt, net::unix::pipe, sync::mpsc, time::sleep};

use crate::{
    disk::Disk,
    events::{Event, Events},
    keepers::KeeperId,
    remote::Retry,
    slots::Site,
};

/// A keeper that has lost its socket makes a new one within a second.
const RECONNECT_PAUSE: Duration = Duration::from_millis(100);

pub enum News {
    Said(FromKeeper),
    /// No keeper came to be, and its slot is gone.
    Unborn(io::Error),
    /// Its task's tree has been ended. Only a keeper's own agent learns the status.
    Gone(Box<Remains>, Option<ExitStatus>),
}

/// Encoded orders. Bounded by the assignments, their sessions and their rare remarks. Closing it retires the keeper.
pub type Orders = mpsc::UnboundedReceiver<Vec<u8>>;

pub struct Tether {
    pub id: KeeperId,
    pub slot: Slot,
    pub site: Arc<Site>,
    pub disk: Disk,
    pub events: Events,
}

impl Tether {
    pub async fn start(self, tenant: Option<crate::tenants::Tenant>, orders: Orders) {
        match self.on_disk(move |site, slot| site.start_keeper(slot, tenant.as_ref())).await {
            Ok((child, socket)) => {
                self.converse(socket, orders).await;
                self.see_off(Some(child)).await;
            }
            Err(error) => self.report(News::Unborn(error)).await,
        }
    }

    pub async fn find(self, orders: Orders) {
        loop {
            match self.on_disk(|_, slot| slot.connect().map_err(|_| slot.is_occupied())).await {
                Ok(socket) => break self.converse(socket, orders).await,
                Err(true) => sleep(RECONNECT_PAUSE).await,
                Err(false) => break,
            }
        }
        self.see_off(None).await;
    }

    /// A keeper that is alive after its connection has ended finishes its task and leaves, so this only has to wait.
    async fn see_off(&self, child: Option<Child>) {
        let mut retry = Retry::default();
        while self.on_disk(|_, slot| slot.is_occupied()).await {
            retry.pause().await;
        }
        let gone = self.on_disk(|site, slot| {
            let remains = remains::examine(slot, &site.boot, &site.cgroups, child.is_some());
            News::Gone(Box::new(remains), child.and_then(|mut child| child.wait().ok()))
        });
        self.report(gone.await).await;
    }

    async fn converse(&self, socket: UnixStream, orders: Orders) {
        // Watched as if it were a pipe. Tokio watches a socket for room to write as well, which would wake this thread
        // each time that the keeper reads.
        let reader = socket.set_nonblocking(true).and_then(|()| socket.try_clone());
        let hearing = match reader.and_then(|reader| pipe::Receiver::from_owned_fd_unchecked(reader.into())) {
            Ok(reader) => self.hear(reader),
            Err(error) => return tracing::warn!("cannot listen to keeper {}: {error}", self.slot.name),
        };
        tokio::pin!(hearing);
        tokio::select! {
            _ = &mut hearing => {}
            _ = speak(&socket, orders) => {
                // The keeper leaves when it sees this, and only its close shows that it has read all that it will.
                let _ = socket.shutdown(std::net::Shutdown::Write);
                let _ = hearing.await;
            }
        }
    }

    async fn hear(&self, mut reader: pipe::Receiver) -> io::Result<()> {
        let mut received = Vec::with_capacity(8 << 10);
        loop {
            if reader.read_buf(&mut received).await? == 0 {
                return Ok(());
            }
            for message in messages::decode(&mut received) {
                if matches!(message, FromKeeper::Greeting { version, .. } if version > messages::VERSION) {
                    tracing::warn!("keeper {} is from a newer release; waiting for it to finish", self.slot.name);
                    return Ok(());
                }
                self.report(News::Said(message)).await;
            }
        }
    }

    async fn report(&self, news: News) {
        self.events.send(Event::Keeper(self.id, news)).await;
    }

    async fn on_disk<T: Send + 'static>(&self, work: impl FnOnce(&Site, &Slot) -> T + Send + 'static) -> T {
        let (site, slot) = (self.site.clone(), self.slot.clone());
        self.disk.run(move || work(&site, &slot)).await
    }
}

async fn speak(mut socket: &UnixStream, mut orders: Orders) -> io::Result<()> {
    while let Some(bytes) = orders.recv().await {
        let mut rest = &bytes[..];
        while !rest.is_empty() {
            match socket.write(rest) {
                Ok(count) => rest = &rest[count..],
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    pipe::Sender::from_owned_fd_unchecked(socket.try_clone()?.into())?.writable().await?;
                }
                Err(error) => return Err(error),
            }
        }
    }
    Ok(())
}

/// Whether somebody ended it, as opposed to a failure of its own.
pub fn was_killed(status: ExitStatus) -> bool {
    [Signal::KILL, Signal::TERM, Signal::INT, Signal::HUP].iter().any(|signal| status.signal() == Some(signal.as_raw()))
}

pub fn cause_of_exit(remains: &Remains, status: Option<ExitStatus>) -> String {
    match status.and_then(|status| status.signal()) {
        Some(signal) => {
            let name = signal_hook::low_level::signal_name(signal).unwrap_or("unknown");
            format!("it was killed by signal {signal} ({name}) {}", remains.last_words).trim_end().to_owned()
        }
        None if !remains.last_words.is_empty() => remains.last_words.clone(),
        None => {
            status.map_or_else(|| "it gave no cause, so it was killed".to_owned(), |it| format!("it ended with {it}"))
        }
    }
}
