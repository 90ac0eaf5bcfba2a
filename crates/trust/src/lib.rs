//! Tokens, and TLS that trusts the one authority that a token names.

mod pinned;
mod tls;
mod token;

pub use pinned::{PINNED_PROTOCOL, SERVER_NAME, describe, https_client};
pub use tls::{Presented, crypto_provider, install_default_crypto, tls_client};
pub use token::{BadToken, Fingerprint, Token, derived_secret, random_secret, sha256};
