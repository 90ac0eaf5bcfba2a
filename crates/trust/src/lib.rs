//! Tokens, and TLS that trusts the one authority that a token names.

mod pinned;
mod token;

pub use pinned::{PINNED_PROTOCOL, SERVER_NAME, crypto_provider, describe, https_client};
pub use token::{BadToken, Fingerprint, Token, derived_secret, random_secret, sha256};
