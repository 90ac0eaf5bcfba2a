//! What one check has found.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct Finding {
    pub check: String,
    pub status: Status,
    pub found: String,
    /// Every warning and failure has some.
    pub advice: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Ok,
    /// There is nothing to check, or an earlier failure is in the way.
    Skipped,
    /// Muster works, with something missing or at risk.
    Warning,
    Failed,
}

impl Status {
    pub const ALL: [Self; 4] = [Self::Failed, Self::Warning, Self::Ok, Self::Skipped];

    pub fn word(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Skipped => "skipped",
            Self::Warning => "warning",
            Self::Failed => "failed",
        }
    }
}

impl Finding {
    pub fn has_failed(&self) -> bool {
        self.status == Status::Failed
    }
}

/// A check's name, on which scripts rely.
#[derive(Clone, Copy)]
pub struct Check(pub &'static str);

impl Check {
    pub fn ok(self, found: impl Display) -> Finding {
        Finding { check: self.0.to_owned(), status: Status::Ok, found: found.to_string(), advice: None }
    }

    pub fn skipped(self, found: impl Display) -> Finding {
        Finding { status: Status::Skipped, ..self.ok(found) }
    }

    pub fn warning(self, found: impl Display, advice: impl Display) -> Finding {
        Finding { status: Status::Warning, advice: Some(advice.to_string()), ..self.ok(found) }
    }

    pub fn failed(self, found: impl Display, advice: impl Display) -> Finding {
        Finding { status: Status::Failed, ..self.warning(found, advice) }
    }
}
