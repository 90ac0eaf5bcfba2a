//! One look at the machine's GPUs, for `muster doctor`.

use std::io;

use muster_agent_core::gpus::{Report, Roster, Sighting};
use muster_model::Gpu;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use super::vigil;

pub enum Glance {
    NoDriver,
    Seen {
        found: usize,
        offered: Vec<Gpu>,
        /// One sentence for each GPU that an agent would withdraw.
        faults: Vec<String>,
        /// In `CUDA_VISIBLE_DEVICES`.
        unknown_entry: Option<String>,
    },
}

impl Glance {
    /// It takes as long as the driver does. Dropping it ends the watcher, by closing its input.
    pub async fn take() -> io::Result<Self> {
        let mut watcher = vigil::spawn()?;
        let pipes = watcher.stdin.take().zip(watcher.stdout.take());
        let (mut questions, reports) = pipes.expect("a watcher is started with both pipes");
        // One that has ended may have left a report.
        let _ = questions.write_all(b"\n").await;
        let mut reports = BufReader::new(reports).split(b'\n');
        while let Some(line) = reports.next_segment().await? {
            match serde_json::from_slice(&line) {
                Ok(Report::NoLibrary) => return Ok(Self::NoDriver),
                Ok(Report::Unusable(cause)) => return Err(io::Error::other(cause)),
                Ok(Report::Survey(survey)) => return Ok(Self::of(&survey)),
                Ok(Report::Loaded | Report::Xid(..)) | Err(_) => {}
            }
        }
        Err(io::Error::other(format!("the process that asked it ended with {}", watcher.wait().await?)))
    }

    fn of(survey: &[Sighting]) -> Self {
        let (selection, mut roster) = (super::selection(None), Roster::new(0));
        roster.follow(survey);
        let all = roster.gpus();
        let fault =
            |(index, gpu): (usize, &Gpu)| Some(format!("GPU {index} would be withdrawn, for {}", gpu.fault.as_ref()?));
        Self::Seen {
            found: survey.len(),
            offered: selection.of(&all),
            faults: all.iter().enumerate().filter_map(fault).collect(),
            unknown_entry: selection.unknown_entry(&all).map(str::to_owned),
        }
    }
}
