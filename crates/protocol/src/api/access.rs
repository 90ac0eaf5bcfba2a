//! Who the caller is, tokens and secrets.

use jiff::Timestamp;
use muster_model::Role;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Whoami {
    pub name: String,
    pub role: Role,
    pub version: String,
    pub upload_limit_bytes: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(examples(json!({"name": "vision", "role": "user"})))]
pub struct NewToken {
    #[schema(pattern = "^[A-Za-z0-9_][A-Za-z0-9_.@-]*$", max_length = 128)]
    pub name: String,
    pub role: Role,
    /// The weight of its jobs in the fair share. Only for a user or an admin.
    #[schema(minimum = 1)]
    pub share: Option<u32>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Token {
    pub name: String,
    pub role: Role,
    /// The weight of its jobs in the fair share. `None` for a role that runs none.
    pub share: Option<u32>,
    pub created: Timestamp,
    /// Only in the answer that creates it: the server keeps a hash.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
}

/// A secret, without its value, which no route gives back.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Secret {
    pub name: String,
    /// The name of the token that last set it.
    pub author: String,
    pub updated: Timestamp,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"value": "correct horse"})))]
pub struct NewSecret {
    /// Up to 64 KiB of text, with no NUL.
    #[schema(min_length = 1, max_length = 65536, write_only)]
    pub value: String,
}
