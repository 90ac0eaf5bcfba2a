//! The time and the memory that tasks used.

use std::time::Duration;

use muster_protocol::api::{ByteSpread, JobUsage, Spread};

use super::{Table, cell, text};

pub fn seconds(seconds: f64) -> String {
    text::duration(Duration::try_from_secs_f64(seconds).unwrap_or_default())
}

/// Rounded up, so that it can be given to `--memory`.
pub fn memory(bytes: u64) -> String {
    let (name, bits) =
        [("TiB", 40), ("GiB", 30)].into_iter().find(|(_, bits)| bytes >> bits > 0).unwrap_or(("MiB", 20));
    let amount = bytes as f64 / (1_u64 << bits) as f64;
    if amount < 10.0 {
        format!("{:.1}{name}", (amount * 10.0).ceil() / 10.0)
    } else {
        format!("{}{name}", amount.ceil())
    }
}

pub fn table(usage: &JobUsage) -> String {
    let four = |Spread { min, median, p95, max }| [min, median, p95, max];
    let bytes = |ByteSpread { min, median, p95, max }| [min, median, p95, max].map(memory);
    let rows = [
        ("time", Some(four(usage.elapsed_seconds).map(seconds))),
        ("cpu time", usage.cpu_seconds.map(|spread| four(spread).map(seconds))),
        ("cpus", usage.cpus.map(|spread| four(spread).map(|cpus| format!("{cpus:.2}")))),
        ("peak memory", usage.peak_memory_bytes.map(bytes)),
    ];
    let rows =
        rows.into_iter().filter_map(|(name, values)| Some([cell(name)].into_iter().chain(values?.map(cell)).collect()));
    Table::new(&["A SUCCESS", "MIN", "MEDIAN", "P95", "MAX"]).page(rows)
}

#[cfg(test)]
mod tests {
    use muster_model::Size;

    use super::*;

    #[test]
    fn memory_is_shown_as_a_request_that_is_large_enough() {
        let sizes = [1, 5 << 20, (300 << 20) + 1, (3 << 29) + 1, 1 << 41];
        assert_eq!(sizes.map(memory), ["0.1MiB", "5.0MiB", "301MiB", "1.6GiB", "2.0TiB"]);
        assert!(sizes.iter().all(|bytes| memory(*bytes).parse::<Size>().unwrap() >= Size(*bytes)));
    }
}
