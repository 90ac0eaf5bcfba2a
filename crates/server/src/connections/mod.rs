//! Who may hold how many connections. Each kind has a bound of its own, so none can crowd out the nodes' links.

mod pace;
mod quotas;
mod socket;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Mutex},
    time::Duration,
};

use muster_model::{Size, records::Digest};
use tokio::{
    sync::Notify,
    time::{Instant, timeout},
};
use tokio_util::sync::CancellationToken;

use self::quotas::Quotas;
pub use self::{pace::Pace, socket::Socket};
use crate::vitals::lock;

/// For how long a stranger is safe from being dropped for a newcomer: before it has sent anything, and after its
/// handshake has been answered.
const GRACE_IN_SILENCE: Duration = Duration::from_secs(1);
const GRACE_TO_AUTHENTICATE: Duration = Duration::from_secs(3);
const LOOK_INTERVAL: Duration = Duration::from_millis(50);
const WARNING_INTERVAL: Duration = Duration::from_secs(60);
/// What the bodies of one holder's requests and answers may keep in memory, or count as.
const UNDER_WAY: Size = Size::mib(256);

/// Whom a connection has shown itself to belong to.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Holder {
    /// By its hash. A browser's session counts as its token.
    Token(Digest),
    /// For the ordinary requests of a node, or of a machine that boots.
    Node(Digest),
}

#[derive(Debug, thiserror::Error)]
#[error("{0} is at its limit of {1} {2}; try again later")]
pub struct Full(&'static str, String, &'static str);

pub struct Connections {
    quotas: Quotas,
    idle_timeout: Duration,
    table: Mutex<Table>,
    freed: Notify,
}

#[derive(Default)]
struct Table {
    next_id: u64,
    open: HashMap<u64, Standing>,
    /// Those for which the server waits, by the end of their grace.
    strangers: BTreeMap<(Instant, u64), CancellationToken>,
    holders: HashMap<Holder, Holdings>,
    of_tokens: usize,
    of_nodes: usize,
    links: usize,
    warned: Option<Instant>,
}

#[derive(Clone, Copy)]
enum Standing {
    Stranger {
        safe_until: Instant,
    },
    /// A stranger that waits for the server.
    InLine,
    Held(Holder),
    Link,
}

#[derive(Default)]
struct Holdings {
    connections: usize,
    bytes: u64,
}

/// One connection's place in the table, until it is dropped.
pub struct Seat {
    connections: Arc<Connections>,
    id: u64,
    dropped: CancellationToken,
}

/// Bytes that count against a holder, until it is dropped.
pub struct Charge {
    seat: Arc<Seat>,
    holder: Holder,
    bytes: u64,
}

impl Connections {
    pub fn new(most: Option<usize>, idle_timeout: Duration) -> Arc<Self> {
        Arc::new(Self { quotas: Quotas::new(most), idle_timeout, table: Mutex::default(), freed: Notify::new() })
    }

    /// Waits for a place. Meanwhile further connections wait in the kernel.
    pub async fn admit(self: &Arc<Self>) -> Arc<Seat> {
        Arc::new(self.until(|| self.try_to_admit()).await)
    }

    async fn until<T>(&self, mut attempt: impl FnMut() -> Option<T>) -> T {
        loop {
            if let Some(done) = attempt() {
                return done;
            }
            let _ = timeout(LOOK_INTERVAL, self.freed.notified()).await;
        }
    }

    fn try_to_admit(self: &Arc<Self>) -> Option<Seat> {
        let mut table = lock(&self.table);
        if table.open.len() >= self.quotas.all {
            table.drop_the_slowest(self.quotas.all, "connections");
            return None;
        }
        table.has_room_for_a_stranger(&self.quotas).then(|| {
            table.next_id += 1;
            let seat = Seat { connections: self.clone(), id: table.next_id, dropped: CancellationToken::new() };
            table.place(&seat, Some(Standing::Stranger { safe_until: Instant::now() + GRACE_IN_SILENCE }));
            seat
        })
    }
}

impl Full {
    fn of(whose: &'static str, limit: impl ToString, what: &'static str) -> Self {
        Self(whose, limit.to_string(), what)
    }
}

impl Holder {
    fn noun(self) -> &'static str {
        match self {
            Self::Token(_) => "this token",
            Self::Node(_) => "this node",
        }
    }
}

impl Table {
    /// If not, it sets about making some.
    fn has_room_for_a_stranger(&mut self, quotas: &Quotas) -> bool {
        let has_room = self.strangers.len() < quotas.strangers;
        if !has_room {
            self.drop_the_slowest(quotas.strangers, "connections that have not authenticated");
        }
        has_room
    }

    /// The stranger that is longest past its grace, if any is.
    fn drop_the_slowest(&mut self, limit: usize, what: &str) {
        if let Some((_, stranger)) = self.strangers.first_key_value().filter(|((end, _), _)| *end <= Instant::now()) {
            stranger.cancel();
            self.warn(format_args!("the server is at its limit of {limit} {what}, and drops the slowest"));
        }
    }

    /// Every count changes here.
    fn place(&mut self, seat: &Seat, standing: Option<Standing>) {
        match self.open.remove(&seat.id) {
            Some(Standing::Stranger { safe_until }) => drop(self.strangers.remove(&(safe_until, seat.id))),
            Some(Standing::Held(holder)) => {
                *self.count_of(holder) -= 1;
                self.change(holder, |holdings| holdings.connections -= 1);
            }
            Some(Standing::Link) => self.links -= 1,
            Some(Standing::InLine) | None => {}
        }
        let Some(standing) = standing else { return };
        match standing {
            Standing::Stranger { safe_until } => {
                drop(self.strangers.insert((safe_until, seat.id), seat.dropped.clone()))
            }
            Standing::Held(holder) => {
                *self.count_of(holder) += 1;
                self.change(holder, |holdings| holdings.connections += 1);
            }
            Standing::Link => self.links += 1,
            Standing::InLine => {}
        }
        self.open.insert(seat.id, standing);
    }

    fn count_of(&mut self, holder: Holder) -> &mut usize {
        match holder {
            Holder::Token(_) => &mut self.of_tokens,
            Holder::Node(_) => &mut self.of_nodes,
        }
    }

    fn change(&mut self, holder: Holder, change: impl FnOnce(&mut Holdings)) {
        let holdings = self.holders.entry(holder).or_default();
        change(holdings);
        if holdings.connections == 0 && holdings.bytes == 0 {
            self.holders.remove(&holder);
        }
    }

    fn warn(&mut self, warning: std::fmt::Arguments<'_>) {
        if self.warned.is_none_or(|at| at.elapsed() >= WARNING_INTERVAL) {
            self.warned = Some(Instant::now());
            tracing::warn!("{warning}; see --max-connections");
        }
    }
}

impl Seat {
    pub fn idle_timeout(&self) -> Duration {
        self.connections.idle_timeout
    }

    /// Does the work, unless the connection is dropped for a newcomer.
    pub fn while_kept<F: Future<Output = ()>>(self: Arc<Self>, work: F) -> impl Future<Output = ()> + use<F> {
        // Boxed, or each layer of futures around it would hold room for a copy, which is tens of kilobytes a link.
        let work = Box::pin(work);
        async move { self.dropped.run_until_cancelled(work).await.unwrap_or_default() }
    }

    /// Waits for the turn at a handshake, and then for a place among the strangers. The server's own delay is not held
    /// against a client, so a crowd of nodes that dial at once loses none.
    pub async fn in_line<T>(&self, wait: impl Future<Output = T>) -> T {
        self.move_to(Some(Standing::InLine));
        let turn = wait.await;
        let take_a_place = || {
            let (mut table, safe_until) = (lock(&self.connections.table), Instant::now() + GRACE_TO_AUTHENTICATE);
            let has_room = table.has_room_for_a_stranger(&self.connections.quotas);
            has_room.then(|| table.place(self, Some(Standing::Stranger { safe_until })))
        };
        self.connections.until(take_a_place).await;
        turn
    }

    /// Nor is the time that the server takes to look a credential up.
    pub async fn excused<T>(&self, look_up: impl Future<Output = T>) -> T {
        let (Some(Standing::Stranger { safe_until }), began) = (self.standing(), Instant::now()) else {
            return look_up.await;
        };
        // Or one that asks without end would hardly ever be there to drop.
        if safe_until <= began {
            return look_up.await;
        }
        self.move_to(Some(Standing::InLine));
        let found = look_up.await;
        self.move_to(Some(Standing::Stranger { safe_until: safe_until + began.elapsed() }));
        found
    }

    fn move_to(&self, standing: Option<Standing>) {
        lock(&self.connections.table).place(self, standing);
        self.connections.freed.notify_one();
    }

    fn standing(&self) -> Option<Standing> {
        lock(&self.connections.table).open.get(&self.id).copied()
    }

    pub fn holder(&self) -> Option<Holder> {
        if let Some(Standing::Held(holder)) = self.standing() { Some(holder) } else { None }
    }

    pub fn is_link(&self) -> bool {
        matches!(self.standing(), Some(Standing::Link))
    }

    pub fn take_for(&self, holder: Holder) -> Result<(), Full> {
        let quotas = &self.connections.quotas;
        self.promote(Standing::Held(holder), |table| {
            let (most, what) = match holder {
                Holder::Token(_) => (quotas.of_tokens, "connections of clients"),
                Holder::Node(_) => (quotas.of_nodes, "connections for the nodes' requests"),
            };
            if table.holders.get(&holder).is_some_and(|holdings| holdings.connections >= quotas.of_one_holder) {
                return Some(Full::of(holder.noun(), quotas.of_one_holder, "connections"));
            }
            (*table.count_of(holder) >= most).then(|| Full::of("the server", most, what))
        })
    }

    pub fn take_for_link(&self) -> Result<(), Full> {
        let most = self.connections.quotas.links;
        self.promote(Standing::Link, |table| (table.links >= most).then(|| Full::of("the server", most, "links")))
    }

    fn promote(&self, standing: Standing, objection: impl FnOnce(&mut Table) -> Option<Full>) -> Result<(), Full> {
        let (mut table, most) = (lock(&self.connections.table), self.connections.quotas.authenticated);
        let is_full = table.of_tokens + table.of_nodes + table.links >= most;
        let in_all = || is_full.then(|| Full::of("the server", most, "authenticated connections"));
        if let Some(full) = objection(&mut table).or_else(in_all) {
            table.warn(format_args!("refused a connection with \"{full}\""));
            return Err(full);
        }
        table.place(self, Some(standing));
        self.connections.freed.notify_one();
        Ok(())
    }

    /// `None` for a stranger, which is sent nothing that takes memory, and whose bodies are not read.
    pub fn charge(self: &Arc<Self>, bytes: u64) -> Result<Option<Charge>, Full> {
        let Some(holder) = self.holder() else { return Ok(None) };
        let mut table = lock(&self.connections.table);
        if table.holders.get(&holder).is_some_and(|holdings| holdings.bytes >= UNDER_WAY.0) {
            return Err(Full::of(holder.noun(), UNDER_WAY, "in requests and answers under way"));
        }
        table.change(holder, |holdings| holdings.bytes += bytes);
        Ok(Some(Charge { seat: self.clone(), holder, bytes }))
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.move_to(None);
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        lock(&self.seat.connections.table).change(self.holder, |holdings| holdings.bytes -= self.bytes);
    }
}
