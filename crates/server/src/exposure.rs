//! The settings of the port.

use muster_model::Span;

use crate::OwnCertificate;

/// It outlasts the 90 s for which common clients keep an idle connection.
pub const DEFAULT_IDLE_TIMEOUT: Span = Span::seconds(100);

#[derive(Clone, Debug)]
pub struct Exposure {
    /// Shown to every client but Muster's own.
    pub own_certificate: Option<OwnCertificate>,
    /// Without it, what the limit on open files allows.
    pub max_connections: Option<usize>,
    /// How long the server waits for a client to send or to read.
    pub idle_timeout: Span,
}

impl Default for Exposure {
    fn default() -> Self {
        Self { own_certificate: None, max_connections: None, idle_timeout: DEFAULT_IDLE_TIMEOUT }
    }
}
