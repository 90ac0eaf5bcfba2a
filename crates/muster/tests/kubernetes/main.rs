//! The provider `kubernetes` and the server's manifests, against a real API server and scheduler on loopback.

#[macro_use]
#[path = "../clouds/mod.rs"]
mod clouds;

mod calls;
mod control_plane;
mod credentials;
mod kubelet;
mod namespace;

stories!(namespace::Namespace);
