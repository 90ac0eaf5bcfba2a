//! How the server's descriptors are divided among the kinds of connections.

use rustix::process::{Resource, getrlimit};

const MOST_BY_DEFAULT: usize = 1 << 17;
/// For the database, packs, uploads and providers.
const MOST_FOR_FILES: usize = 1024;

#[derive(Debug)]
pub struct Quotas {
    pub all: usize,
    /// Less than all, so that a newcomer can always be told why it is refused.
    pub authenticated: usize,
    /// Less again, so that an admin can always get in.
    pub links: usize,
    pub of_nodes: usize,
    pub of_tokens: usize,
    pub of_one_holder: usize,
    pub strangers: usize,
}

impl Quotas {
    pub fn new(wanted: Option<usize>) -> Self {
        let files = getrlimit(Resource::Nofile).current.and_then(|files| files.try_into().ok()).unwrap_or(usize::MAX);
        let quotas = Self::within(wanted.unwrap_or(MOST_BY_DEFAULT), files);
        if wanted.is_some_and(|wanted| wanted > quotas.all) {
            tracing::warn!("--max-connections: the limit of {files} open files allows only {}", quotas.all);
        }
        quotas
    }

    pub(super) fn within(wanted: usize, files: usize) -> Self {
        let all = wanted.min(files - MOST_FOR_FILES.min(files / 4));
        let part = |parts: usize| (all / parts).max(1);
        Self {
            all,
            authenticated: all.saturating_sub(part(16)),
            links: all.saturating_sub(part(8)),
            of_nodes: part(4),
            of_tokens: part(8),
            of_one_holder: part(16).min(4096),
            strangers: part(2).min(8192),
        }
    }
}
