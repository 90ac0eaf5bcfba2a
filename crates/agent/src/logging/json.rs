//! An event of the log as one line of JSON.

use std::fmt;

use serde_json::{Map, Value};
use tracing::{
    Event, Level,
    field::{Field, Visit},
};

/// What a line is about. Its message says so too, so only JSON has them.
pub const SUBJECTS: [&str; 4] = ["kind", "job", "node", "pool"];
const LONGEST_VALUE_CHARS: usize = 4000;

struct Fields(Map<String, Value>);

impl Visit for Fields {
    fn record_u64(&mut self, field: &Field, value: u64) {
        self.0.insert(field.name().to_owned(), value.into());
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.0.insert(field.name().to_owned(), value.chars().take(LONGEST_VALUE_CHARS).collect::<String>().into());
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}

pub fn of_event(event: &Event<'_>) -> String {
    let mut fields = Fields(Map::new());
    event.record(&mut fields);
    line(*event.metadata().level(), fields.0)
}

pub fn of_warning(message: String) -> String {
    line(Level::WARN, Map::from_iter([("message".to_owned(), message.into())]))
}

fn line(level: Level, mut fields: Map<String, Value>) -> String {
    fields.insert("time".to_owned(), jiff::Timestamp::now().to_string().into());
    fields.insert("level".to_owned(), level.as_str().to_lowercase().into());
    format!("{}\n", Value::Object(fields))
}
