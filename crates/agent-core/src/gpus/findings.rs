//! Turns the driver's reports into the core's inputs.

use muster_model::{Gpu, GpuReading, Size};

use super::{
    Report, Roster, Selection, Sighting, VISIBLE_VARIABLE,
    xid::{self, Meaning},
};
use crate::{Input, Severity};

/// A reading is sent again once it differs by this much.
const BUSY_STEP_PERCENT: u64 = 10;
const MEMORY_STEP: Size = Size::mib(256);

pub struct Findings {
    selection: Selection,
    roster: Roster,
    driver: Driver,
    offered: Vec<Gpu>,
    readings: Vec<GpuReading>,
    news: Vec<News>,
}

#[derive(Debug)]
pub enum News {
    Log(Severity, String),
    Input(Input),
}

#[derive(PartialEq)]
enum Driver {
    Awaited,
    Absent,
    Unusable(String),
    Working,
}

impl Findings {
    pub fn new(selection: Selection, roster: Roster) -> Self {
        let driver = if selection.needs_no_driver() { Driver::Absent } else { Driver::Awaited };
        let mut findings = Self { selection, roster, driver, offered: vec![], readings: vec![], news: vec![] };
        findings.offered = findings.offer();
        findings
    }

    pub fn roster(&self) -> &Roster {
        &self.roster
    }

    /// Until the driver has answered, declared GPUs wait too: a task on `0` could share its GPU with one on a UUID.
    pub fn offer(&self) -> Vec<Gpu> {
        if self.is_awaited() { Vec::new() } else { self.selection.of(&self.roster.gpus()) }
    }

    /// A machine that shows no sign of a driver is still searched, but joins meanwhile.
    pub fn is_worth_waiting_for(&self, has_sign_of_a_driver: bool) -> bool {
        self.is_awaited() && (self.selection.declared.is_some() || has_sign_of_a_driver)
    }

    fn is_awaited(&self) -> bool {
        self.driver == Driver::Awaited && self.roster.is_empty()
    }

    pub fn needs_no_driver(&self) -> bool {
        self.selection.needs_no_driver()
    }

    pub fn forgive(&mut self) {
        self.roster.forgive();
    }

    pub fn repeat_readings(&mut self) {
        self.readings.clear();
    }

    /// The shell saves the roster before it passes these on.
    pub fn hear(&mut self, report: &Report) -> Vec<News> {
        match report {
            Report::NoLibrary if self.roster.is_empty() => self.driver = Driver::Absent,
            Report::NoLibrary => self.note_unusable("its library can no longer be loaded"),
            Report::Loaded if self.driver == Driver::Absent => self.driver = Driver::Awaited,
            Report::Loaded => {}
            Report::Unusable(cause) => self.note_unusable(cause),
            Report::Xid(id, code) => self.note_xid(id, *code),
            Report::Survey(survey) => self.note_survey(survey),
        }
        self.pass_in_offer();
        if let Report::Survey(survey) = report {
            self.pass_in_readings(survey);
        }
        std::mem::take(&mut self.news)
    }

    fn note_unusable(&mut self, cause: &str) {
        let unusable = Driver::Unusable(cause.to_owned());
        if self.driver != unusable {
            let line = format!("the NVIDIA driver cannot be asked about GPUs: {cause}; see what `nvidia-smi` says");
            self.news.push(News::Log(Severity::Warning, line));
            self.driver = unusable;
        }
    }

    fn note_xid(&mut self, id: &str, code: u64) {
        let is_offered = self.offered.iter().any(|gpu| gpu.id == id);
        match xid::meaning(code) {
            Meaning::BreaksGpu(cause) => self.roster.withdraw(id, cause),
            _ if !is_offered => {}
            Meaning::Nothing => {
                let line = format!("GPU {id} reported Xid {code}, which is not held against it");
                self.news.push(News::Log(Severity::Info, line));
            }
            Meaning::SpoilsTasks(cause) => {
                let line =
                    format!("GPU {id} reported {cause}; it works on, and a task that fails of it is not charged");
                self.news.push(News::Log(Severity::Warning, line));
                self.news.push(News::Input(Input::GpuSpoiled(id.to_owned(), cause)));
            }
        }
    }

    fn note_survey(&mut self, survey: &[Sighting]) {
        self.roster.follow(survey);
        if std::mem::replace(&mut self.driver, Driver::Working) != Driver::Working
            && let Some(entry) = self.selection.unknown_entry(&self.roster.gpus())
        {
            let line =
                format!("{entry:?} in {VISIBLE_VARIABLE} names no GPU, so it and those after it are not offered");
            self.news.push(News::Log(Severity::Warning, line));
        }
    }

    fn pass_in_offer(&mut self) {
        let offer = self.offer();
        if offer == self.offered {
            return;
        }
        self.news.extend(offer.iter().filter(|gpu| !self.offered.contains(gpu)).map(announcement));
        self.offered = offer.clone();
        self.news.push(News::Input(Input::Gpus(offer)));
    }

    fn pass_in_readings(&mut self, survey: &[Sighting]) {
        let reading = |gpu: &Gpu| {
            let seen = survey.iter().find(|sighting| sighting.uuid.as_ref() == Some(&gpu.id))?;
            Some(GpuReading { id: gpu.id.clone(), busy_percent: seen.busy_percent, memory_used: seen.memory_used })
        };
        let readings: Vec<_> = self.offered.iter().filter_map(reading).collect();
        if readings.len() != self.readings.len() || readings.iter().zip(&self.readings).any(is_news) {
            self.readings = readings.clone();
            self.news.push(News::Input(Input::GpuReadings(readings)));
        }
    }
}

fn announcement(Gpu { id, model, memory, fault }: &Gpu) -> News {
    match fault {
        Some(fault) => {
            News::Log(Severity::Warning, format!("GPU {id} is withdrawn until `muster node resume`, for {fault}"))
        }
        None if model.is_empty() => News::Log(Severity::Info, format!("GPU {id} is offered, of an unknown model")),
        None => News::Log(Severity::Info, format!("GPU {id} is offered: {model} with {memory}")),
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

    fn survey(uuids: &[&str]) -> Report {
        Report::Survey(uuids.iter().map(|&uuid| Sighting { uuid: Some(uuid.into()), ..Sighting::default() }).collect())
    }

    /// What the core hears of a report, readings aside. A withdrawn GPU has a `!`.
    fn told(findings: &mut Findings, report: Report) -> String {
        let word = |gpu: Gpu| gpu.id + if gpu.fault.is_some() { "!" } else { "" };
        let words = findings.hear(&report).into_iter().flat_map(|news| match news {
            News::Input(Input::Gpus(gpus)) => gpus.into_iter().map(word).collect(),
            News::Input(Input::GpuSpoiled(gpu, _)) => vec![format!("spoiled {gpu}")],
            _ => Vec::new(),
        });
        words.collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn only_a_hardware_error_withdraws_a_gpu_and_only_an_operator_brings_it_back() {
        let findings = &mut Findings::new(Selection { visible: Some("0,1".into()), declared: None }, Roster::new(1));
        assert_eq!(told(findings, survey(&["a", "b", "c"])), "a b");

        let xids = [("a", 13), ("a", 94), ("c", 94), ("c", 79), ("b", 79)];
        assert_eq!(
            xids.map(|(gpu, code)| told(findings, Report::Xid(gpu.into(), code))),
            ["", "spoiled a", "", "", "a b!"]
        );
        assert_eq!(told(findings, survey(&["a", "b", "c"])), "");

        findings.forgive();
        assert_eq!(told(findings, survey(&["a", "b", "c"])), "a b");
    }

    #[test]
    fn declared_gpus_wait_for_the_drivers_answer() {
        let findings = &mut Findings::new(Selection { visible: None, declared: Some(2) }, Roster::new(1));
        assert!(findings.offer().is_empty() && findings.is_worth_waiting_for(false));
        assert_eq!(told(findings, Report::NoLibrary), "0 1");
    }

    #[test]
    fn a_small_change_is_no_news_unless_it_is_to_or_from_idle() {
        let reading = |busy, mib| GpuReading { id: "a".into(), busy_percent: busy, memory_used: Some(Size::mib(mib)) };
        let before = reading(Some(5), 1000);
        let later = [(Some(14), 1200), (Some(15), 1000), (Some(0), 1000), (None, 1000), (Some(5), 700)];
        assert_eq!(later.map(|(busy, mib)| is_news((&reading(busy, mib), &before))), [false, true, true, true, true]);
    }
}
