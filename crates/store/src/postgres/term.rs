//! One server's time in the lead.

use std::sync::{Arc, OnceLock};

use tokio_util::sync::CancellationToken;

#[derive(Clone, Default)]
pub struct Term {
    over: CancellationToken,
    cause: Arc<OnceLock<String>>,
}

impl Term {
    /// The first cause counts.
    pub fn end(&self, cause: String) {
        self.cause.get_or_init(|| cause);
        self.over.cancel();
    }

    pub fn cause(&self) -> Option<String> {
        self.cause.get().cloned()
    }

    pub async fn ended(&self) -> String {
        self.over.cancelled().await;
        self.cause().unwrap_or_default()
    }
}
