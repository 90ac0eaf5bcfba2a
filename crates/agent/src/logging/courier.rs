//! Sends the log to the server, always as text, for `muster node logs`.

use std::{sync::Mutex, time::Duration};

use muster_protocol::wire;
use reqwest::Method;
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};

use super::{
    LogFormat,
    backlog::{Backlog, lock},
};
use crate::remote::{Remote, Retry};

const REQUEST_DEADLINE: Duration = Duration::from_secs(10);
/// Lines gather for this long after a request.
const SHIP_INTERVAL: Duration = Duration::from_millis(100);

static FOR_SERVER: Mutex<Backlog> = Mutex::new(Backlog::new());
static SERVER_CHANGED: Notify = Notify::const_new();

pub fn push(line: String) {
    lock(&FOR_SERVER).push(line);
    SERVER_CHANGED.notify_waiters();
}

/// Never returns. Its failures are not logged, as that would feed it.
pub async fn ship(remote: Remote) {
    loop {
        let changed = SERVER_CHANGED.notified();
        let Some(batch) = lock(&FOR_SERVER).next_batch(LogFormat::Text) else {
            changed.await;
            continue;
        };
        let mut retry = Retry::default();
        let post = || remote.request(Method::POST, wire::AGENT_LOG_PATH).body(batch.clone()).timeout(REQUEST_DEADLINE);
        while !post().send().await.is_ok_and(|response| response.status().is_success()) {
            retry.pause().await;
        }
        lock(&FOR_SERVER).in_transit = false;
        SERVER_CHANGED.notify_waiters();
        sleep(SHIP_INTERVAL).await;
    }
}

/// Waits until the last lines have reached the server. It returns at once in a process that runs no agent.
pub async fn drain(limit: Duration) {
    let is_pending = || Some(lock(&FOR_SERVER)).is_some_and(|backlog| backlog.has_reader && !backlog.is_delivered());
    let delivered = async {
        loop {
            let changed = SERVER_CHANGED.notified();
            if !is_pending() {
                return;
            }
            changed.await;
        }
    };
    // Past the limit, the lines are in standard error only.
    let _ = timeout(limit, delivered).await;
}
