//! Every GPU that the machine has shown in this boot, and which of them are withdrawn.
//!
//! None ever leaves it or changes its place, so an index means the same GPU after another has vanished. It is saved for
//! the next agent of the same boot, since the driver tells of an Xid only once.

use muster_model::Gpu;
use serde::{Deserialize, Serialize};

use super::Sighting;

const VERSION: u32 = 1;
const MISSING: &str = "a loss of contact (the driver no longer lists it)";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Roster {
    version: u32,
    boot: u64,
    entries: Vec<Entry>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Entry {
    gpu: Gpu,
    /// The counters, as far as they have been accounted for.
    uncorrected_errors: u64,
    has_failed_to_remap: bool,
    /// An operator trusts it again, and the next survey decides.
    is_forgiven: bool,
}

impl Roster {
    pub fn new(boot: u64) -> Self {
        Self { version: VERSION, boot, entries: Vec::new() }
    }

    /// Whether a saved one still counts.
    pub fn is_of(&self, boot: u64) -> bool {
        self.version == VERSION && self.boot == boot
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn gpus(&self) -> Vec<Gpu> {
        self.entries.iter().map(|entry| entry.gpu.clone()).collect()
    }

    /// The first error stays, since the rest tend to follow from it.
    pub fn withdraw(&mut self, id: &str, cause: String) {
        if let Some(entry) = self.entries.iter_mut().find(|entry| entry.gpu.id == id)
            && (std::mem::take(&mut entry.is_forgiven) || entry.gpu.fault.is_none())
        {
            entry.gpu.fault = Some(cause);
        }
    }

    pub fn forgive(&mut self) {
        self.entries.iter_mut().for_each(|entry| entry.is_forgiven = entry.gpu.fault.is_some());
    }

    pub fn follow(&mut self, survey: &[Sighting]) {
        survey.iter().enumerate().for_each(|(index, sighting)| self.enrol(index, sighting));
        for (index, entry) in self.entries.iter_mut().enumerate() {
            let was_forgiven = std::mem::take(&mut entry.is_forgiven);
            let fault = match survey.iter().find(|sighting| sighting.uuid.as_ref() == Some(&entry.gpu.id)) {
                Some(sighting) => {
                    let counted = entry.update(sighting).filter(|_| !was_forgiven);
                    sighting.fault.clone().or(counted)
                }
                None => {
                    let nameless = survey.get(index).filter(|sighting| sighting.uuid.is_none());
                    nameless.and_then(|sighting| sighting.fault.clone()).or_else(|| Some(MISSING.to_owned()))
                }
            };
            entry.gpu.fault = entry.gpu.fault.take().filter(|_| !was_forgiven).or(fault);
        }
    }

    /// One that has never told its UUID goes by its index until it does.
    fn enrol(&mut self, index: usize, sighting: &Sighting) {
        let entry = |id| Entry { gpu: Gpu { id, ..Gpu::default() }, ..Entry::default() };
        match (&sighting.uuid, self.entries.get(index)) {
            (Some(uuid), _) if self.entries.iter().any(|entry| entry.gpu.id == *uuid) => {}
            (Some(uuid), Some(nameless)) if nameless.gpu.id == index.to_string() => {
                self.entries[index] = entry(uuid.clone())
            }
            (Some(uuid), _) => self.entries.push(entry(uuid.clone())),
            (None, None) => self.entries.push(entry(index.to_string())),
            (None, Some(_)) => {}
        }
    }
}

impl Entry {
    /// Gives the error that the counters show. A contained error is counted too, so while Xids are heard, they decide.
    fn update(&mut self, sighting: &Sighting) -> Option<String> {
        self.gpu.model = sighting.model.as_ref().unwrap_or(&self.gpu.model).clone();
        self.gpu.memory = sighting.memory.unwrap_or(self.gpu.memory);
        let errors = sighting.uncorrected_errors.unwrap_or(self.uncorrected_errors);
        let has_failed = sighting.has_failed_to_remap.unwrap_or(self.has_failed_to_remap);
        let has_more_errors = std::mem::replace(&mut self.uncorrected_errors, errors) < errors;
        if !std::mem::replace(&mut self.has_failed_to_remap, has_failed) && has_failed {
            return Some("a failure to remap bad memory".to_owned());
        }
        (has_more_errors && !sighting.was_watched)
            .then(|| format!("uncorrected memory errors ({errors} since the driver was loaded)"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seen(uuid: &str) -> Sighting {
        Sighting { uuid: Some(uuid.to_owned()), ..Sighting::default() }
    }

    fn summary(roster: &Roster) -> String {
        let word = |gpu: Gpu| gpu.id + if gpu.fault.is_some() { "!" } else { "" };
        roster.gpus().into_iter().map(word).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn a_gpu_keeps_its_place_whether_it_is_nameless_or_gone() {
        let mut roster = Roster::new(1);
        roster.follow(&[seen("a"), Sighting { fault: Some("lost".into()), ..Sighting::default() }, seen("c")]);
        assert_eq!(summary(&roster), "a 1! c");
        roster.follow(&[seen("a"), seen("b"), seen("c")]);
        roster.follow(&[seen("b"), seen("c")]);
        assert_eq!(summary(&roster), "a! b c");

        roster.forgive();
        roster.follow(&[seen("b"), seen("c")]);
        roster.follow(&[seen("a"), seen("b"), seen("c")]);
        assert_eq!(summary(&roster), "a! b c");
        roster.forgive();
        roster.follow(&[seen("a"), seen("b"), seen("c")]);
        assert_eq!(summary(&roster), "a b c");
    }
}
