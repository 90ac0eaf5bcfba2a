//! Values in the words of people.

use std::time::Duration;

use jiff::{Timestamp, tz::TimeZone};
use muster_model::TaskCounts;
pub use muster_model::{counted as count, number, quoting::word as shell_word};
use muster_protocol::api::Job;
use serde_json::Value;

/// Names and reasons come from other users and from tasks, and must not steer the reader's terminal.
pub fn clean(text: &str) -> String {
    let shown = |character: char| match character {
        '\n' | '\r' | '\t' => ' ',
        // The marks that reverse the direction of text.
        '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => char::REPLACEMENT_CHARACTER,
        _ if character.is_control() => char::REPLACEMENT_CHARACTER,
        _ => character,
    };
    text.chars().map(shown).collect()
}

/// Such as `3 running, 1 failed`. Zeros are left out.
pub fn tally<'a>(counts: impl IntoIterator<Item = (&'a str, u64)>) -> String {
    let parts = counts.into_iter().filter(|(_, count)| *count > 0);
    let parts: Vec<_> = parts.map(|(word, count)| format!("{} {word}", number(count))).collect();
    if parts.is_empty() { "none".to_owned() } else { parts.join(", ") }
}

pub fn tasks(counts: &TaskCounts) -> String {
    let TaskCounts { pending, running, succeeded, failed, canceled } = *counts;
    let words = [
        ("succeeded", succeeded),
        ("failed", failed),
        ("canceled", canceled),
        ("running", running),
        ("pending", pending),
    ];
    tally(words.map(|(word, count)| (word, count.into())))
}

/// Rounded to what matters at its size.
pub fn duration(duration: Duration) -> String {
    match duration.as_secs() {
        0 => format!("{}ms", duration.as_millis()),
        1..10 => format!("{:.1}s", duration.as_secs_f64()),
        seconds @ 10..60 => format!("{seconds}s"),
        seconds @ 60..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds @ 3600..86_400 => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
        seconds => format!("{}d{:02}h", seconds / 86_400, seconds / 3600 % 24),
    }
}

pub fn rate(per_second: f64) -> String {
    let (value, unit) = match per_second {
        1.0.. => (per_second, "s"),
        _ if per_second * 60.0 >= 1.0 => (per_second * 60.0, "min"),
        _ => (per_second * 3600.0, "h"),
    };
    let value = if value < 10.0 { format!("{value:.1}") } else { number(value.round() as u64) };
    format!("{value} tasks/{unit}")
}

/// In the currency of the pool's prices, which Muster does not know.
pub fn money(amount: f64) -> String {
    format!("{amount:.*}", if amount > 0.0 && amount < 0.1 { 4 } else { 2 })
}

pub fn time(time: Timestamp) -> String {
    time.to_zoned_datetime(TimeZone::system()).strftime("%Y-%m-%d %H:%M:%S").to_string()
}

/// From the start of its first task, to its end or until now.
pub fn run_time(job: &Job) -> Option<Duration> {
    Some(job.ended.unwrap_or_else(Timestamp::now).duration_since(job.started?).try_into().unwrap_or_default())
}

/// A value of a job or pool file, much as it would be typed after a flag.
pub fn plain(value: &Value) -> String {
    let word = |value: &Value| match value {
        Value::Array(_) => format!("[{}]", plain(value)),
        Value::Object(_) => format!("{{{}}}", plain(value)),
        _ => shell_word(&plain(value)).into_owned(),
    };
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(word).collect::<Vec<_>>().join(" "),
        Value::Object(entries) => {
            entries.iter().map(|(name, value)| format!("{name}={}", word(value))).collect::<Vec<_>>().join(" ")
        }
        other => other.to_string().trim_end_matches(".0").to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_control_character_survives() {
        assert_eq!(clean("a\x1b[2J\nb\u{9b}é"), "a\u{fffd}[2J b\u{fffd}é");
    }

    #[test]
    fn numbers_read_well_at_every_size() {
        assert_eq!([count(1u8, "task"), count(1_234_567u32, "task")], ["1 task", "1,234,567 tasks"]);
        assert_eq!([2500.4, 0.5, 0.001].map(rate), ["2,500 tasks/s", "30 tasks/min", "3.6 tasks/h"]);
        let durations = [40, 2500, 61_000, 3_720_000, 90_000_000].map(Duration::from_millis);
        assert_eq!(durations.map(duration), ["40ms", "2.5s", "1m01s", "1h02m", "1d01h"]);
    }
}
