//! Tasks, their attempts, and what those left.

use std::collections::BTreeMap;

use jiff::Timestamp;
use muster_model::{Outcome, TaskIndex, TaskState};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Task {
    pub index: TaskIndex,
    pub state: TaskState,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub params: BTreeMap<String, String>,
    /// The number of the attempt whose result is the task's.
    pub result: Option<u32>,
    pub attempts: Vec<Attempt>,
    /// What its next attempt would start from. A task that has succeeded has none.
    pub checkpoint: Option<Checkpoint>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Checkpoint {
    /// The number of the attempt that saved it.
    pub attempt: u32,
    pub saved: Timestamp,
    pub files: u32,
    /// Of its tar archive.
    pub bytes: u64,
    /// The archive's, if the job has `checkpoint_to`.
    pub location: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Attempt {
    pub number: u32,
    pub node: String,
    pub outcome: Outcome,
    pub exit_code: Option<u8>,
    pub signal: Option<u8>,
    /// Whether it used up one of the task's `retries`.
    pub charged: bool,
    pub reason: Option<String>,
    pub started: Option<Timestamp>,
    pub elapsed_seconds: Option<f64>,
    pub cpu_seconds: Option<f64>,
    pub peak_memory_bytes: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct EndedTask {
    pub sequence: u64,
    pub index: TaskIndex,
    pub state: TaskState,
    /// The attempt whose result is the task's.
    pub attempt: Option<Attempt>,
    pub stdout: Captured,
    pub stderr: Captured,
    /// The size of the archive of its `outputs`; 0 if there is none.
    pub outputs_bytes: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Captured {
    pub bytes: u64,
    /// All of it, if it is small. Otherwise it is read from the task's log route.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub base64: Option<Base64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(try_from = "String", into = "String")]
#[schema(value_type = String, format = Byte)]
pub struct Base64(pub Vec<u8>);

impl TryFrom<String> for Base64 {
    type Error = base64::DecodeError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        base64::Engine::decode(&base64::prelude::BASE64_STANDARD, text).map(Self)
    }
}

impl From<Base64> for String {
    fn from(bytes: Base64) -> Self {
        base64::Engine::encode(&base64::prelude::BASE64_STANDARD, bytes.0)
    }
}
