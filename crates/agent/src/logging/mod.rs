//! The process's log: one line an event, to standard error and to the server. Neither can make the caller wait.

mod backlog;
mod courier;
mod json;

use std::{
    io::{self, Write},
    str::FromStr,
    sync::{Condvar, Mutex, OnceLock, PoisonError},
    thread,
    time::Duration,
};

use muster_agent_core::Severity;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::{
    Layer,
    field::MakeExt,
    filter::Targets,
    fmt::format,
    layer::{Context, SubscriberExt},
};

use self::backlog::{Backlog, lock};
pub use self::courier::drain;
pub(crate) use self::courier::ship;

const LONGEST_LINE_CHARS: usize = 4000;
const FLUSH_DEADLINE: Duration = Duration::from_secs(1);

static FORMAT: OnceLock<LogFormat> = OnceLock::new();
static FOR_STDERR: Mutex<Backlog> = Mutex::new(Backlog::new());
static STDERR_CHANGED: Condvar = Condvar::new();

/// Of standard error.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

impl FromStr for LogFormat {
    type Err = &'static str;

    fn from_str(word: &str) -> Result<Self, Self::Err> {
        match word {
            "text" => Ok(Self::Text),
            "json" => Ok(Self::Json),
            _ => Err("write text or json"),
        }
    }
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
        name if json::SUBJECTS.contains(&name) => Ok(()),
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
            to_stderr(json::of_event(event));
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
        courier::push(line);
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_event_is_one_line_that_is_safe_on_a_terminal() {
        assert_eq!(one_line("a\nb\x1b[2Jc\n"), "a b [2Jc\n");
    }
}
