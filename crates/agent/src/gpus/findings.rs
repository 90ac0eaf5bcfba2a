//! Turns the watcher's reports into the core's inputs.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use muster_agent_core::Input;
use muster_model::{Gpu, GpuReading, Size};
use tokio::time::timeout;

use super::{
    roster::Roster,
    selection::{Selection, VISIBLE_VARIABLE},
    watcher::{Report, Sighting},
    xid::{self, Meaning},
};
use crate::{disk::Disk, shell::Events};

/// The second is WSL's.
const DRIVER_SIGNS: [&str; 2] = ["/proc/driver/nvidia", "/dev/dxg"];
/// A hung disk must not keep a broken GPU in use.
const SAVE_PATIENCE: Duration = Duration::from_secs(1);
/// A reading is sent again once it differs by this much.
const BUSY_STEP_PERCENT: u64 = 10;
const MEMORY_STEP: Size = Size::mib(256);

pub struct Findings {
    selection: Selection,
    roster: Roster,
    driver: Driver,
    path: PathBuf,
    disk: Disk,
    saved: Roster,
    offered: Vec<Gpu>,
    readings: Vec<GpuReading>,
}

#[derive(PartialEq)]
enum Driver {
    Awaited,
    Absent,
    Unusable(String),
    Working,
}

impl Findings {
    /// For the agent's start.
    pub fn open(folder: &Path, boot: u64, declared: Option<u32>) -> Self {
        let visible = std::env::var_os(VISIBLE_VARIABLE).map(|list| list.to_string_lossy().into_owned());
        let (selection, path) = (Selection { visible, declared }, folder.join("gpus.json"));
        let roster = Roster::read(&path, boot);
        let driver = if selection.needs_no_driver() { Driver::Absent } else { Driver::Awaited };
        let (saved, disk) = (roster.clone(), Disk::with_threads(1));
        let mut findings = Self { selection, roster, driver, path, disk, saved, offered: vec![], readings: vec![] };
        findings.offered = findings.offer();
        findings
    }

    /// Until the driver has answered, declared GPUs wait too: a task on `0` could share its GPU with one on a UUID.
    pub fn offer(&self) -> Vec<Gpu> {
        if self.is_awaited() { Vec::new() } else { self.selection.of(&self.roster.gpus()) }
    }

    /// A machine that shows no sign of a driver is still searched, but joins meanwhile.
    pub(super) fn is_worth_waiting_for(&self) -> bool {
        let has_sign = || DRIVER_SIGNS.iter().any(|path| Path::new(path).exists());
        // A driver that is installed in a folder of its own may be loaded only by the first call.
        let may_be_elsewhere = std::env::var_os("LD_LIBRARY_PATH").is_some();
        self.is_awaited() && (self.selection.declared.is_some() || may_be_elsewhere || has_sign())
    }

    fn is_awaited(&self) -> bool {
        self.driver == Driver::Awaited && self.roster.is_empty()
    }

    pub(super) fn needs_no_driver(&self) -> bool {
        self.selection.needs_no_driver()
    }

    pub(super) fn forgive(&mut self) {
        self.roster.forgive();
    }

    pub(super) fn repeat_readings(&mut self) {
        self.readings.clear();
    }

    pub(super) async fn hear(&mut self, report: &Report, events: &Events) {
        match report {
            Report::NoLibrary if self.roster.is_empty() => self.driver = Driver::Absent,
            Report::NoLibrary => self.note_unusable("its library can no longer be loaded"),
            Report::Loaded if self.driver == Driver::Absent => self.driver = Driver::Awaited,
            Report::Loaded => {}
            Report::Unusable(cause) => self.note_unusable(cause),
            Report::Xid(id, code) => self.note_xid(id, *code, events).await,
            Report::Survey(survey) => self.note_survey(survey),
        }
        self.save().await;
        self.pass_in_offer(events).await;
        if let Report::Survey(survey) = report {
            self.pass_in_readings(survey, events).await;
        }
    }

    fn note_unusable(&mut self, cause: &str) {
        let unusable = Driver::Unusable(cause.to_owned());
        if self.driver != unusable {
            tracing::warn!("the NVIDIA driver cannot be asked about GPUs: {cause}; see what `nvidia-smi` says");
            self.driver = unusable;
        }
    }

    async fn note_xid(&mut self, id: &str, code: u64, events: &Events) {
        let is_offered = self.offered.iter().any(|gpu| gpu.id == id);
        match xid::meaning(code) {
            Meaning::BreaksGpu(cause) => self.roster.withdraw(id, cause),
            _ if !is_offered => {}
            Meaning::Nothing => tracing::info!("GPU {id} reported Xid {code}, which is not held against it"),
            Meaning::SpoilsTasks(cause) => {
                tracing::warn!("GPU {id} reported {cause}; it works on, and a task that fails of it is not charged");
                events.tell(Input::GpuSpoiled(id.to_owned(), cause)).await;
            }
        }
    }

    fn note_survey(&mut self, survey: &[Sighting]) {
        self.roster.follow(survey);
        if std::mem::replace(&mut self.driver, Driver::Working) != Driver::Working
            && let Some(entry) = self.selection.unknown_entry(&self.roster.gpus())
        {
            tracing::warn!("{entry:?} in {VISIBLE_VARIABLE} names no GPU, so it and those after it are not offered");
        }
    }

    async fn save(&mut self) {
        if self.saved == self.roster {
            return;
        }
        self.saved = self.roster.clone();
        let (roster, path, disk) = (self.roster.clone(), self.path.clone(), self.disk.clone());
        let save = move || {
            if let Err(error) = roster.save(&path) {
                tracing::warn!("cannot save {path:?}: {error}; the next agent may use a withdrawn GPU again");
            }
        };
        let _ = timeout(SAVE_PATIENCE, tokio::spawn(async move { disk.run(save).await })).await;
    }

    async fn pass_in_offer(&mut self, events: &Events) {
        let offer = self.offer();
        if offer == self.offered {
            return;
        }
        for Gpu { id, model, memory, fault } in offer.iter().filter(|gpu| !self.offered.contains(gpu)) {
            match fault {
                Some(fault) => tracing::warn!("GPU {id} is withdrawn until `muster node resume`, for {fault}"),
                None if model.is_empty() => tracing::info!("GPU {id} is offered, of an unknown model"),
                None => tracing::info!("GPU {id} is offered: {model} with {memory}"),
            }
        }
        self.offered = offer.clone();
        events.tell(Input::Gpus(offer)).await;
    }

    async fn pass_in_readings(&mut self, survey: &[Sighting], events: &Events) {
        let reading = |gpu: &Gpu| {
            let seen = survey.iter().find(|sighting| sighting.uuid.as_ref() == Some(&gpu.id))?;
            Some(GpuReading { id: gpu.id.clone(), busy_percent: seen.busy_percent, memory_used: seen.memory_used })
        };
        let readings: Vec<_> = self.offered.iter().filter_map(reading).collect();
        if readings.len() != self.readings.len() || readings.iter().zip(&self.readings).any(is_news) {
            self.readings = readings.clone();
            events.tell(Input::GpuReadings(readings)).await;
        }
    }
}

fn is_news((now, before): (&GpuReading, &GpuReading)) -> bool {
    let differs = |values: [Option<u64>; 2], step| match values {
        [Some(now @ 1..), Some(before @ 1..)] => now.abs_diff(before) >= step,
        [now, before] => now != before,
    };
    now.id != before.id
        || differs([now, before].map(|it| it.busy_percent.map(u64::from)), BUSY_STEP_PERCENT)
        || differs([now, before].map(|it| it.memory_used.map(|used| used.0)), MEMORY_STEP.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_small_change_is_no_news_unless_it_is_to_or_from_idle() {
        let reading = |busy, mib| GpuReading { id: "a".into(), busy_percent: busy, memory_used: Some(Size::mib(mib)) };
        let before = reading(Some(5), 1000);
        let later = [(Some(14), 1200), (Some(15), 1000), (Some(0), 1000), (None, 1000), (Some(5), 700)];
        assert_eq!(later.map(|(busy, mib)| is_news((&reading(busy, mib), &before))), [false, true, true, true, true]);
    }
}
