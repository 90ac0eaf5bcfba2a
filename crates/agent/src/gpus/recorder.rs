//! Keeps what is known of the GPUs for the next agent, and passes it on to the core.

use std::{
    env, fs, io,
    path::{Path, PathBuf},
    time::Duration,
};

use muster_agent_core::gpus::{Findings, News, Report, Roster};
use muster_keeper::layout::replace_private_file;
use tokio::time::timeout;

use crate::{disk::Disk, events::Events, logging};

/// The second is WSL's.
const DRIVER_SIGNS: [&str; 2] = ["/proc/driver/nvidia", "/dev/dxg"];
/// A hung disk must not keep a broken GPU in use.
const SAVE_PATIENCE: Duration = Duration::from_secs(1);

pub struct Recorder {
    pub findings: Findings,
    path: PathBuf,
    disk: Disk,
    saved: Roster,
}

impl Recorder {
    /// For the agent's start.
    pub fn open(folder: &Path, boot: u64, declared: Option<u32>) -> Self {
        let path = folder.join("gpus.json");
        let saved = read(&path, boot);
        Self {
            findings: Findings::new(super::selection(declared), saved.clone()),
            path,
            disk: Disk::with_threads(1),
            saved,
        }
    }

    pub(super) fn is_worth_waiting_for(&self) -> bool {
        // A driver that is installed in a folder of its own may be loaded only by the first call.
        let may_be_elsewhere = env::var_os("LD_LIBRARY_PATH").is_some();
        self.findings.is_worth_waiting_for(may_be_elsewhere || DRIVER_SIGNS.iter().any(|path| Path::new(path).exists()))
    }

    pub(super) async fn hear(&mut self, report: &Report, events: &Events) {
        let news = self.findings.hear(report);
        self.save().await;
        for news in news {
            match news {
                News::Log(severity, line) => logging::log(severity, &line),
                News::Input(input) => events.tell(input).await,
            }
        }
    }

    async fn save(&mut self) {
        if self.saved == *self.findings.roster() {
            return;
        }
        self.saved = self.findings.roster().clone();
        let (roster, path, disk) = (self.saved.clone(), self.path.clone(), self.disk.clone());
        let save = move || {
            if let Err(error) = write(&path, &roster) {
                tracing::warn!("cannot save {path:?}: {error}; the next agent may use a withdrawn GPU again");
            }
        };
        let _ = timeout(SAVE_PATIENCE, tokio::spawn(async move { disk.run(save).await })).await;
    }
}

fn read(path: &Path, boot: u64) -> Roster {
    let saved = fs::read(path).ok().and_then(|bytes| serde_json::from_slice::<Roster>(&bytes).ok());
    saved.filter(|saved| saved.is_of(boot)).unwrap_or(Roster::new(boot))
}

fn write(path: &Path, roster: &Roster) -> io::Result<()> {
    replace_private_file(path, &serde_json::to_vec(roster)?).map(drop)
}

#[cfg(test)]
mod tests {
    use muster_agent_core::gpus::Sighting;

    use super::*;

    #[test]
    fn a_saved_roster_counts_only_whole_and_in_its_own_boot() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("gpus.json");
        let mut roster = read(&path, 1);
        roster.follow(&[Sighting { uuid: Some("a".into()), ..Sighting::default() }]);
        roster.withdraw("a", "Xid 79".into());
        write(&path, &roster).unwrap();

        assert_eq!([1, 2].map(|boot| read(&path, boot).gpus()), [roster.gpus(), Vec::new()]);
        fs::write(&path, b"\xff{").unwrap();
        assert!(read(&path, 1).is_empty());
    }
}
