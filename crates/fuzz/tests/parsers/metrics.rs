//! The lines of `MUSTER_METRICS_FILE`.

use muster_fuzz::{assert_one_short_line, cases};
use muster_model::metrics::{self, Line, MOST_NAMES, Point};

use crate::with_numbers;

const LINES: &[&str] = &[
    r#"{"loss": 0.30000000000000004, "epoch": 3, "ok": true, "none": null}"#,
    r#"{"a": NaN, "b": -Infinity, "c": .5, "list": [1, 2]}{"a": 1e-7}"#,
    r#"{"train": {"loss": 1, "by": {"class": "é\" \\"}}, "\u00e9": "\ud83d\udca5"}"#,
];

#[test]
fn any_line_gives_points_that_survive_the_spool() {
    let words =
        with_numbers(&["{", "}", "[", "]", "\"", "\\", ":", ",", " ", "{\"a\":", "\\u0000", "\\ud800", "NaN", "-"]);
    cases(2000, |case| {
        let line = case.pick(LINES);
        let mut bytes = case.mutated(line.as_bytes(), &words);
        // The keeper cuts lines there.
        bytes.retain(|byte| !b"\r\n".contains(byte));
        let line = case.parse(&bytes, (1 << 20, 400), || Line::read(&bytes));
        line.flaw.iter().for_each(assert_one_short_line);

        let mut latest = Point::new();
        for point in line.points {
            let spooled = serde_json::to_vec(&point).unwrap();
            let stored: Vec<_> = metrics::stored(&spooled).map(|point| serde_json::to_vec(&point).unwrap()).collect();
            assert_eq!(stored, [spooled]);
            assert!(point.values().all(|value| value.text().len() <= 80));
            metrics::merge(&mut latest, point);
        }
        assert!(latest.len() <= MOST_NAMES && serde_json::to_vec(&latest).unwrap().len() < 32 << 10);
    });
}

#[test]
fn a_number_keeps_every_bit() {
    cases(1000, |case| {
        let number = f64::from_bits(case.u64(..) >> case.u8(..2) << case.u8(..60));
        let line = format!("{{\"x\": {number:?}}}");
        case.show(&line);
        let read = Line::read(line.as_bytes()).points[0]["x"].number().unwrap();
        assert!(read.to_bits() == number.to_bits() || (read.is_nan() && number.is_nan()), "{read:?}");
    });
}
