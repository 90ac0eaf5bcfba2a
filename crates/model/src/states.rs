//! The words that users see for states, outcomes and roles.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

#[derive(Debug, thiserror::Error)]
#[error("{} is not one of {}", crate::wording::quoted(given), known.join(", "))]
pub struct UnknownWord {
    given: String,
    known: &'static [&'static str],
}

/// An enum with one word for each value. Its `code` is stored, so new values go at the end.
macro_rules! words {
    ($(#[$doc:meta])* $name:ident { $($value:ident = $word:literal),+ $(,)? }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub enum $name {
            $(#[serde(rename = $word)] $value),+
        }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$value),+];
            pub const WORDS: &[&str] = &[$($word),+];

            pub fn word(self) -> &'static str {
                Self::WORDS[self as usize]
            }

            pub fn code(self) -> u8 {
                self as u8
            }

            pub fn from_code(code: u8) -> Option<Self> {
                Self::ALL.get(usize::from(code)).copied()
            }
        }

        // The derive does not see a `rename` that comes through a macro.
        impl utoipa::PartialSchema for $name {
            fn schema() -> utoipa::openapi::RefOr<utoipa::openapi::Schema> {
                let text = utoipa::openapi::ObjectBuilder::new().schema_type(utoipa::openapi::Type::String);
                text.enum_values(Some(Self::WORDS.iter().copied())).into()
            }
        }

        impl utoipa::ToSchema for $name {}

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.word())
            }
        }

        impl FromStr for $name {
            type Err = UnknownWord;

            fn from_str(text: &str) -> Result<Self, UnknownWord> {
                let found = Self::ALL.iter().copied().find(|value| value.word() == text);
                found.ok_or_else(|| UnknownWord { given: text.to_owned(), known: Self::WORDS })
            }
        }
    };
}

words! {
    JobState {
        Pending = "pending",
        Running = "running",
        Paused = "paused",
        Held = "held",
        Succeeded = "succeeded",
        Failed = "failed",
        Canceled = "canceled",
    }
}

impl JobState {
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed | Self::Canceled)
    }
}

words! {
    TaskState {
        Pending = "pending",
        Running = "running",
        Succeeded = "succeeded",
        Failed = "failed",
        Canceled = "canceled",
    }
}

words! {
    /// How an attempt went.
    Outcome {
        Running = "running",
        Succeeded = "succeeded",
        Failed = "failed",
        TimedOut = "timed_out",
        OutOfMemory = "out_of_memory",
        Canceled = "canceled",
        NodeFault = "node_fault",
        Lost = "lost",
        Preempted = "preempted",
        Superseded = "superseded",
        StoppedEarly = "stopped_early",
    }
}

impl Outcome {
    /// A failure of the task's own, which uses up one of its `retries`.
    pub fn is_own_failure(self) -> bool {
        matches!(self, Self::Failed | Self::TimedOut | Self::OutOfMemory)
    }
}

words! {
    NodeState {
        Provisioning = "provisioning",
        Preparing = "preparing",
        Ready = "ready",
        Quarantined = "quarantined",
        Draining = "draining",
        Drained = "drained",
        Unreachable = "unreachable",
        Lost = "lost",
        Terminating = "terminating",
    }
}

words! {
    /// Why a provider refused a call. Only `throttled` is tried again as it was.
    RefusalKind { Capacity = "capacity", Quota = "quota", Throttled = "throttled", Auth = "auth", Invalid = "invalid" }
}

words! {
    /// Whose success is a gang's: that of all members, or that of rank 0, whereupon the others are stopped.
    EndsWith { All = "all", Leader = "leader" }
}

words! {
    /// Which end of a metric is the better one.
    Goal { Min = "min", Max = "max" }
}

words! {
    /// What a provider rents machines from.
    Platform { Kubernetes = "kubernetes", Ec2 = "ec2", Gce = "gce", Azure = "azure" }
}

words! {
    Role { Admin = "admin", User = "user", Viewer = "viewer", Join = "join" }
}

words! {
    /// The bytes that an attempt leaves. `Outputs` is a tar archive of the files that `outputs` names.
    Stream { Stdout = "stdout", Stderr = "stderr", Outputs = "outputs", Metrics = "metrics" }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct TaskCounts {
    pub pending: u32,
    pub running: u32,
    pub succeeded: u32,
    pub failed: u32,
    pub canceled: u32,
}

impl TaskCounts {
    pub fn ended(&self) -> u32 {
        self.succeeded + self.failed + self.canceled
    }

    pub fn total(&self) -> u32 {
        self.pending + self.running + self.ended()
    }

    pub fn shift(&mut self, count: u32, from: TaskState, to: TaskState) {
        *self.of(from) -= count;
        *self.of(to) += count;
    }

    fn of(&mut self, state: TaskState) -> &mut u32 {
        match state {
            TaskState::Pending => &mut self.pending,
            TaskState::Running => &mut self.running,
            TaskState::Succeeded => &mut self.succeeded,
            TaskState::Failed => &mut self.failed,
            TaskState::Canceled => &mut self.canceled,
        }
    }
}
