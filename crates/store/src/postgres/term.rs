//! One server's time in the lead.

use std::sync::Arc;

use tokio::sync::SetOnce;

/// Once it is over, it holds the cause.
#[derive(Clone, Default)]
pub struct Term(Arc<SetOnce<String>>);

impl Term {
    /// The first cause counts.
    pub fn end(&self, cause: String) {
        let _ = self.0.set(cause);
    }

    pub fn cause(&self) -> Option<String> {
        self.0.get().cloned()
    }

    pub async fn ended(&self) -> String {
        self.0.wait().await.clone()
    }
}
