//! Reading one stream of one attempt, whether it came with the result or lies in a pack.

use muster_model::{JobId, Stream, exit::Output};
use muster_store::{Attempt, StreamId, View};

use super::{Problem, Result};
use crate::output::{Packs, tail};

const PAGE_BYTES: u64 = 4 << 20;

#[derive(Clone)]
pub enum Source {
    Inline(Vec<u8>),
    Packed { id: StreamId, length: u64 },
}

impl Source {
    pub fn of(view: &View<'_>, job: JobId, attempt: Option<&Attempt>, stream: Stream) -> Result<Self> {
        let Some(Attempt { record, .. }) = attempt else { return Ok(Self::Inline(Vec::new())) };
        Ok(match (&record.output, stream) {
            (Some(Output::Inline { stdout, .. }), Stream::Stdout) => Self::Inline(stdout.clone()),
            (Some(Output::Inline { stderr, .. }), Stream::Stderr) => Self::Inline(stderr.clone()),
            (Some(Output::Inline { .. }), Stream::Outputs | Stream::Metrics) => Self::Inline(Vec::new()),
            // An attempt's record does not keep the size of its metrics.
            (Some(Output::Spooled(sizes)), _) if sizes.of(stream) == 0 && stream != Stream::Metrics => {
                Self::Inline(Vec::new())
            }
            // A part of an archive is of no use.
            (None, Stream::Outputs) => Self::Inline(Vec::new()),
            (Some(Output::Spooled(_)) | None, _) => {
                let id = StreamId { job, assignment: record.assignment, stream };
                Self::Packed { id, length: view.stream_length(id)? }
            }
        })
    }

    pub fn length(&self) -> u64 {
        match self {
            Self::Inline(bytes) => bytes.len() as u64,
            Self::Packed { length, .. } => *length,
        }
    }

    pub fn page(&self, view: &View<'_>, packs: &Packs, offset: u64) -> Result<Vec<u8>> {
        let start = offset.min(self.length());
        match self {
            Self::Inline(bytes) => Ok(bytes[start as usize..].to_vec()),
            Self::Packed { id, length } => {
                let end = (start + PAGE_BYTES).min(*length);
                // Whoever reads so little counts on all of it.
                let most = if end - start <= tail::BYTES { usize::MAX } else { packs.chunks_at_once() };
                let chunks = view.chunks(*id, start, end, most)?;
                let page = packs.read(id.job, &chunks);
                page.map_err(|error| Problem::unreadable(&format!("the output of job {}", id.job), &error))
            }
        }
    }
}
