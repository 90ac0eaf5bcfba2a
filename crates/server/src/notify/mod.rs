//! Tells webhooks what the core has stored for them. Nothing waits for this.

mod body;
mod post;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

use muster_model::{
    counted,
    notify::{About, Notification, Webhook},
    records::Event,
};
use muster_store::Unsent;
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep},
};

use self::post::{Miss, Poster};
use crate::{
    Parts, events,
    news::{self, Topic},
    vitals::lock,
};

/// Which take a little over an hour.
const TRIES: u32 = 16;
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(600);
/// For the others of a group.
const GATHER: Duration = Duration::from_secs(3);
const MOST_WAITING: usize = 10_000;
const CALLS_AT_ONCE: usize = 64;
/// So that a host which hangs keeps only its own notifications waiting.
const CALLS_TO_A_HOST: usize = 4;
const PAGE: usize = 100;
const AFTER_STORE_ERROR: Duration = Duration::from_secs(10);

struct Courier {
    parts: Arc<Parts>,
    poster: Poster,
    calls: Semaphore,
    hosts: Mutex<HashMap<String, Weak<Semaphore>>>,
}

/// `operator` is the server's own webhook.
pub async fn run(parts: Arc<Parts>, operator: Option<Webhook>) {
    let mut news = parts.news.subscribe(Topic::Notifications);
    let (calls, room) = (Semaphore::new(CALLS_AT_ONCE), Arc::new(Semaphore::new(MOST_WAITING)));
    let courier = Arc::new(Courier { parts: parts.clone(), poster: Poster::default(), calls, hosts: Mutex::default() });
    let mut last = 0;
    loop {
        let page = parts.records.read(move |view| view.unsent(last, PAGE)).await;
        match &page {
            Ok(page) if page.is_empty() => news.changed().await,
            Ok(_) => {}
            Err(error) => {
                tracing::warn!("cannot read the notifications for now: {error}");
                news::wait([&mut news], Instant::now() + AFTER_STORE_ERROR).await;
            }
        }
        for unsent in page.unwrap_or_default() {
            last = unsent.number;
            let Some(webhook) = unsent.notification.to.clone().or(operator.clone()) else {
                courier.end(unsent.number, None).await;
                continue;
            };
            let Ok(place) = room.clone().try_acquire_owned() else {
                courier.give_up(&unsent, format!("{MOST_WAITING} others are waiting")).await;
                continue;
            };
            // A local cluster stays for it.
            let (courier, busy) = (courier.clone(), parts.activity.busy());
            parts.vitals.spawn_minor(async move {
                let waiting = &courier.parts.vitals.meters.notifications_waiting;
                waiting.inc();
                courier.deliver(unsent, &webhook).await;
                waiting.dec();
                drop((place, busy));
            });
        }
    }
}

impl Courier {
    async fn deliver(&self, mut unsent: Unsent, webhook: &Webhook) {
        if unsent.notification.group().is_some() {
            sleep(GATHER).await;
        }
        let (host, number) = (self.turns_at(post::host(webhook)), unsent.number);
        loop {
            let turns = (host.acquire().await, self.calls.acquire().await);
            // A store that cannot count the try is no reason to keep the news back.
            match self.parts.records.write(move |store| store.try_notification(number)).await {
                Ok(Some(stored)) => unsent = Unsent { tries: stored.tries.max(unsent.tries + 1), ..stored },
                Ok(None) | Err(_) => unsent.tries += 1,
            }
            let answer = self.poster.post(webhook, &unsent.id, &body::of(&unsent)).await;
            drop(turns);
            let Err(Miss { cause, again }) = answer else {
                self.parts.vitals.meters.count_notification("delivered");
                return self.end(number, None).await;
            };
            match again.and_then(|asked| pause(unsent.tries, asked)) {
                Some(pause) => {
                    if unsent.tries == 1 {
                        tracing::warn!("cannot tell {} for now: {cause}", whom(&unsent.notification));
                    }
                    sleep(pause).await;
                }
                None => {
                    return self.give_up(&unsent, format!("{cause}, after {}", counted(unsent.tries, "call"))).await;
                }
            }
        }
    }

    fn turns_at(&self, host: String) -> Arc<Semaphore> {
        let mut hosts = lock(&self.hosts);
        hosts.get(&host).and_then(Weak::upgrade).unwrap_or_else(|| {
            hosts.retain(|_, turns| turns.strong_count() > 0);
            let turns = Arc::new(Semaphore::new(CALLS_TO_A_HOST));
            hosts.insert(host, Arc::downgrade(&turns));
            turns
        })
    }

    async fn give_up(&self, Unsent { number, notification, .. }: &Unsent, cause: String) {
        let (job, pool) = match &notification.about {
            About::Job { id, .. } => (Some(*id), None),
            About::Nodes { pool, .. } => (None, Some(pool.clone())),
        };
        let message = format!("gave up telling {}: {cause}", whom(notification));
        self.parts.vitals.meters.count_notification("given_up");
        let event = Event { job, pool, ..events::now("notify_failed", None, message) };
        self.end(*number, Some(event)).await;
    }

    async fn end(&self, number: u64, event: Option<Event>) {
        let ended = self
            .parts
            .records
            .write(move |store| store.end_notification(number, event.as_slice()).map(|committed| (event, committed)));
        match ended.await {
            Ok((event, committed)) => {
                self.parts.vitals.meters.count_events(event.as_slice());
                self.parts.news.publish(event.as_ref().map(|_| Topic::Events));
                events::log(event.as_slice(), &committed);
            }
            Err(error) => tracing::warn!("a notification will be sent again at the next start: {error}"),
        }
    }
}

fn whom(Notification { to, kind, about, .. }: &Notification) -> String {
    let whose = if to.is_some() { "the job's" } else { "the server's" };
    match about {
        About::Job { id, state, .. } => format!("{whose} webhook of job {id} ({state})"),
        About::Nodes { pool, .. } => format!("{whose} webhook of {kind} in pool {pool:?}"),
    }
}

/// Before the next try, if there is to be one.
fn pause(tries: u32, asked: Duration) -> Option<Duration> {
    (tries < TRIES).then(|| (FIRST_PAUSE * 2u32.pow(tries.saturating_sub(1))).max(asked).min(LONGEST_PAUSE))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_and_end_and_a_receiver_can_lengthen_them_only_so_far() {
        let pauses: Vec<_> = (1..100).map_while(|tries| pause(tries, Duration::ZERO)).map(|it| it.as_secs()).collect();
        assert_eq!(pauses, [1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 600, 600, 600, 600, 600]);
        assert_eq!(pause(1, Duration::from_secs(30)), Some(Duration::from_secs(30)));
        assert_eq!(pause(1, Duration::MAX), Some(LONGEST_PAUSE));
    }
}
