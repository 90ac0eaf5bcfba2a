//! The process's log: one line an event, to standard error and to the server. Neither can make the caller wait.

use std::{
    collections::VecDeque,
    io::{self, Write},
    sync::{Condvar, Mutex, MutexGuard, OnceLock, PoisonError},
    thread,
    time::Duration,
};

use muster_agent_core::Severity;
use muster_protocol::wire;
use reqwest::Method;
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::{
    Layer,
    field::MakeExt,
    filter::Targets,
    fmt::format,
    layer::{Context, SubscriberExt},
};

use crate::{
    log_format::{self, LogFormat},
    remote::{Remote, Retry},
};

const MOST_UNDELIVERED_BYTES: usize = 256 << 10;
const LONGEST_LINE_CHARS: usize = 4000;
const BATCH_BYTES: usize = 32 << 10;
const FLUSH_DEADLINE: Duration = Duration::from_secs(1);
const REQUEST_DEADLINE: Duration = Duration::from_secs(10);
/// Lines gather for this long after a request.
const SHIP_INTERVAL: Duration = Duration::from_millis(100);

/// Of standard error. The server is always sent text, for `muster node logs`.
static FORMAT: OnceLock<LogFormat> = OnceLock::new();
static FOR_STDERR: Mutex<Backlog> = Mutex::new(Backlog::new());
static STDERR_CHANGED: Condvar = Condvar::new();
static FOR_SERVER: Mutex<Backlog> = Mutex::new(Backlog::new());
static SERVER_CHANGED: Notify = Notify::const_new();

/// Lines on their way to one reader. The oldest are dropped when it falls behind.
struct Backlog {
    lines: VecDeque<String>,
    bytes: usize,
    dropped: u64,
    has_reader: bool,
    in_transit: bool,
}

impl Backlog {
    const fn new() -> Self {
        Self { lines: VecDeque::new(), bytes: 0, dropped: 0, has_reader: false, in_transit: false }
    }

    fn push(&mut self, line: String) {
        self.bytes += line.len();
        self.lines.push_back(line);
        while let Some(oldest) = self.lines.pop_front_if(|_| self.bytes > MOST_UNDELIVERED_BYTES) {
            self.bytes -= oldest.len();
            self.dropped += 1;
        }
    }

    /// The reader calls it again when it has delivered the batch.
    fn next_batch(&mut self, format: LogFormat) -> Option<String> {
        let note = |dropped| format!("{dropped} lines of this log were dropped, as they could not be delivered");
        let mut batch = match (std::mem::take(&mut self.dropped), format) {
            (0, _) => String::new(),
            (dropped, LogFormat::Text) => format!("[{}]\n", note(dropped)),
            (dropped, LogFormat::Json) => log_format::of_warning(note(dropped)),
        };
        while let Some(line) = self.lines.pop_front_if(|_| batch.len() < BATCH_BYTES) {
            self.bytes -= line.len();
            batch.push_str(&line);
        }
        (self.has_reader, self.in_transit) = (true, !batch.is_empty());
        self.in_transit.then_some(batch)
    }

    fn is_delivered(&self) -> bool {
        self.lines.is_empty() && !self.in_transit
    }
}

fn lock(backlog: &Mutex<Backlog>) -> MutexGuard<'_, Backlog> {
    backlog.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Flushes standard error when it is dropped, but does not wait long for it.
#[must_use]
pub struct Guard(());

impl Drop for Guard {
    fn drop(&mut self) {
        drop(STDERR_CHANGED.wait_timeout_while(lock(&FOR_STDERR), FLUSH_DEADLINE, |backlog| !backlog.is_delivered()));
    }
}

/// Before [`init`].
pub fn set_format(format: LogFormat) {
    FORMAT.get_or_init(|| format);
}

fn chosen_format() -> LogFormat {
    FORMAT.get().copied().unwrap_or_default()
}

pub fn init() -> Guard {
    let fields = format::debug_fn(|line, field, value| match field.name() {
        "message" => write!(line, "{value:?}"),
        name if log_format::SUBJECTS.contains(&name) => Ok(()),
        name => write!(line, "{name}={value:?}"),
    });
    let text = tracing_subscriber::fmt::layer().with_target(false).fmt_fields(fields.delimited(" "));
    let lines = text.with_writer(|| Sink).and_then(JsonLines);
    let wanted = Targets::new().with_target("muster", Level::INFO).with_default(Level::WARN);
    if tracing::subscriber::set_global_default(tracing_subscriber::registry().with(lines).with(wanted)).is_ok()
        && let Err(error) = thread::Builder::new().name("log".into()).spawn(write_to_stderr)
    {
        let _ = writeln!(io::stderr(), "there will be no log, as its thread cannot start: {error}");
    }
    Guard(())
}

pub(crate) fn log(severity: Severity, line: &str) {
    match severity {
        Severity::Info => tracing::info!("{line}"),
        Severity::Warning => tracing::warn!("{line}"),
    }
}

struct JsonLines;

impl<S: Subscriber> Layer<S> for JsonLines {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        if chosen_format() == LogFormat::Json {
            to_stderr(log_format::of_event(event));
        }
    }
}

fn to_stderr(line: String) {
    lock(&FOR_STDERR).push(line);
    STDERR_CHANGED.notify_all();
}

/// Gets each event in one write, as text.
struct Sink;

impl Write for Sink {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let line = one_line(&String::from_utf8_lossy(event));
        if chosen_format() == LogFormat::Text {
            to_stderr(line.clone());
        }
        lock(&FOR_SERVER).push(line);
        SERVER_CHANGED.notify_waiters();
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn one_line(event: &str) -> String {
    let printable = event.trim_end().chars().map(|c| if c.is_control() { ' ' } else { c });
    printable.take(LONGEST_LINE_CHARS).chain(['\n']).collect()
}

fn write_to_stderr() {
    let mut backlog = lock(&FOR_STDERR);
    loop {
        match backlog.next_batch(chosen_format()) {
            Some(batch) => {
                drop(backlog);
                // A closed standard error is no reason to stop.
                let _ = io::stderr().write_all(batch.as_bytes());
                backlog = lock(&FOR_STDERR);
            }
            None => {
                STDERR_CHANGED.notify_all();
                backlog = STDERR_CHANGED.wait(backlog).unwrap_or_else(PoisonError::into_inner);
            }
        }
    }
}

/// Never returns. Its failures are not logged, as that would feed it.
pub(crate) async fn ship(remote: Remote) {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reader_that_falls_behind_gets_the_newest_lines_and_a_count_of_the_rest() {
        let mut backlog = Backlog::new();
        (0..100_000).for_each(|number| backlog.push(format!("line {number}\n")));

        let delivered: String = std::iter::from_fn(|| backlog.next_batch(LogFormat::Text)).collect();

        let kept = delivered.lines().count() - 1;
        assert!(delivered.starts_with(&format!("[{} lines", 100_000 - kept)));
        assert!(delivered.ends_with("line 99999\n") && delivered.len() < MOST_UNDELIVERED_BYTES + 100);
        assert!(backlog.is_delivered());
    }

    #[test]
    fn an_event_is_one_line_that_is_safe_on_a_terminal() {
        assert_eq!(one_line("a\nb\x1b[2Jc\n"), "a b [2Jc\n");
    }
}
