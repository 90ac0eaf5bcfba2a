//! The lines that a task appends to `MUSTER_METRICS_FILE`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::{json_tokens, wording::quoted};

pub const VARIABLE: &str = "MUSTER_METRICS_FILE";
/// These two keep a point, as JSON, under 32 KiB: the least that an agent ships at once.
pub const MOST_NAMES: usize = 200;
const LONGEST_JSON: usize = 80;
const DEEPEST: usize = 8;

/// Values by name. Those of a nested object have names like `train.loss`.
pub type Point = BTreeMap<String, Metric>;

/// JSON as it was written, so that no digit is lost. A number that is not finite is a string, such as `"NaN"`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Metric(Box<RawValue>);

impl Metric {
    /// Also of a string that holds one.
    pub fn number(&self) -> Option<f64> {
        self.0.get().trim_matches('"').trim().parse().ok()
    }

    pub fn text(&self) -> String {
        json_tokens::text(self.0.get()).unwrap_or_else(|_| self.0.get().to_owned())
    }
}

/// Brings the latest value of each name up to date. A name past [`MOST_NAMES`] is left out.
pub fn merge(latest: &mut Point, newer: Point) {
    for (name, value) in newer {
        if latest.len() < MOST_NAMES || latest.contains_key(&name) {
            latest.insert(name, value);
        }
    }
}

/// The points of lines that a keeper has written.
pub fn stored(lines: &[u8]) -> impl Iterator<Item = Point> {
    lines.split(|byte| *byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok())
}

/// What could be read of one line of a task's.
#[derive(Debug, Default)]
pub struct Line {
    /// More than one if the task left out the line breaks.
    pub points: Vec<Point>,
    /// Why the rest was left out.
    pub flaw: Option<String>,
}

impl Line {
    pub fn read(bytes: &[u8]) -> Self {
        let mut line = Self::default();
        let text = String::from_utf8_lossy(bytes);
        let text = with_json_numbers(text.trim_start_matches('\u{feff}'));
        for object in serde_json::Deserializer::from_str(&text).into_iter() {
            let mut point = Point::new();
            match object {
                Ok(object) => line.flatten("", object, 1, &mut point),
                Err(error) if error.is_data() => line.flaw = Some(r#"not an object like {"loss": 0.5}"#.to_owned()),
                Err(error) => line.flaw = Some(json_tokens::cause(&error)),
            }
            line.points.extend((!point.is_empty()).then_some(point));
        }
        line
    }

    fn flatten(&mut self, prefix: &str, object: Point, depth: usize, point: &mut Point) {
        for (name, value) in object {
            let (name, json) = (format!("{prefix}{name}"), value.0.get());
            let name_bytes = serde_json::Value::from(name.as_str()).to_string().len();
            if name_bytes > LONGEST_JSON || depth > DEEPEST {
                self.flaw =
                    Some(format!("the name {} is over {LONGEST_JSON} bytes, or nested too deep", quoted(&name)));
            } else if json.starts_with('{') {
                self.flatten(&format!("{name}."), serde_json::from_str(json).unwrap_or_default(), depth + 1, point);
            } else if json.len() > LONGEST_JSON {
                self.flaw = Some(format!("the value of {} is over {LONGEST_JSON} bytes", quoted(&name)));
            } else if json != "null" {
                point.insert(name, value);
            }
        }
    }
}

/// Rewrites the numbers that programs print and JSON lacks: `NaN` and `Infinity` of Python, `inf` of C, `.5` of `bc`.
fn with_json_numbers(mut rest: &str) -> String {
    let is_of_a_word = |c: char| c.is_ascii_alphanumeric() || "+-.".contains(c);
    let mut json = String::with_capacity(rest.len());
    while let Some(first) = rest.chars().next() {
        let length = match first {
            '"' => string_length(rest),
            _ => rest.find(|c| !is_of_a_word(c)).unwrap_or(rest.len()).max(first.len_utf8()),
        };
        let (token, after) = rest.split_at(length);
        match token.parse::<f64>() {
            Ok(number) if number.is_nan() => json.push_str(r#""NaN""#),
            Ok(f64::INFINITY) => json.push_str(r#""Infinity""#),
            Ok(f64::NEG_INFINITY) => json.push_str(r#""-Infinity""#),
            Ok(number) if json_tokens::Tokens::new(token).is_err() => json.push_str(&number.to_string()),
            _ => json.push_str(token),
        }
        rest = after;
    }
    json
}

/// With both quotes, or to the end if the second is missing.
fn string_length(text: &str) -> usize {
    let mut is_escaped = true;
    let end = text.bytes().position(|byte| {
        let is_end = byte == b'"' && !is_escaped;
        is_escaped = byte == b'\\' && !is_escaped;
        is_end
    });
    end.map_or(text.len(), |end| end + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> (String, Option<String>) {
        let line = Line::read(text.as_bytes());
        (serde_json::to_string(&line.points).unwrap(), line.flaw)
    }

    #[test]
    fn lines_are_read_as_programs_write_them() {
        for (written, points) in [
            (r#"{"a": 0.30000000000000004, "b": 1.10}"#, r#"[{"a":0.30000000000000004,"b":1.10}]"#),
            (r#"{"a": NaN, "b": -Infinity, "c": 1e999}"#, r#"[{"a":"NaN","b":"-Infinity","c":"Infinity"}]"#),
            (r#"{"a": -nan, "b": .5, "c": 007}"#, r#"[{"a":"NaN","b":0.5,"c":7}]"#),
            (r#"{"é\" NaN\\": "inf .5", "n": null}"#, r#"[{"é\" NaN\\":"inf .5"}]"#),
            ("\u{feff}{\"train\": {\"loss\": 1}}{\"ok\": true}", r#"[{"train.loss":1},{"ok":true}]"#),
            ("  ", "[]"),
        ] {
            assert_eq!(read(written), (points.to_owned(), None), "{written}");
        }
    }

    #[test]
    fn what_cannot_be_read_is_named_and_the_rest_is_kept() {
        for (written, points, cause) in [
            (r#"{"a": 1}{"a": "#.to_owned(), r#"[{"a":1}]"#, "not valid JSON"),
            ("{'a': 1}".to_owned(), "[]", "not valid JSON"),
            ("0.5".to_owned(), "[]", "not an object"),
            (format!(r#"{{"a": 1, "b": "{}"}}"#, "x".repeat(99)), r#"[{"a":1}]"#, r#"the value of "b""#),
            (format!("{}1{}", r#"{"a":"#.repeat(9000), "}".repeat(9000)), "[]", "nested too deep"),
        ] {
            let (found, flaw) = read(&written);
            assert!(found == points && flaw.as_ref().is_some_and(|flaw| flaw.contains(cause)), "{found} {flaw:?}");
        }
    }
}
