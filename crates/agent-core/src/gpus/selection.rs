//! Which of the machine's GPUs this agent offers.

use std::collections::BTreeSet;

use muster_model::{Gpu, limits};

pub const VISIBLE_VARIABLE: &str = "CUDA_VISIBLE_DEVICES";

pub struct Selection {
    /// The agent's own [`VISIBLE_VARIABLE`].
    pub visible: Option<String>,
    /// `--gpus`.
    pub declared: Option<u32>,
}

impl Selection {
    pub fn needs_no_driver(&self) -> bool {
        self.declared == Some(0) || self.visible.as_ref().is_some_and(|list| list.trim().is_empty())
    }

    pub fn of(&self, found: &[Gpu]) -> Vec<Gpu> {
        let mut gpus = match self.visible {
            Some(_) => self.entries().map_while(|entry| named(found, entry)).cloned().collect(),
            None => found.to_vec(),
        };
        if let Some(count) = self.declared {
            // With no driver to ask, the listed indexes are taken on trust. The rest are nobody's.
            let trusted: Vec<u16> =
                self.entries().map_while(|entry| entry.parse().ok().filter(|_| found.is_empty())).collect();
            let unused = trusted.iter().max().map_or(found.len(), |last| usize::from(*last) + 1);
            let indexes = trusted.into_iter().map(usize::from).chain(unused..).take(count as usize * 2);
            gpus.extend(indexes.map(|index| Gpu { id: index.to_string(), ..Gpu::default() }));
        }
        let mut ids = BTreeSet::new();
        gpus.retain(|gpu| ids.insert(gpu.id.clone()));
        gpus.truncate(self.declared.unwrap_or(limits::GPUS_IN_A_NODE) as usize);
        gpus
    }

    /// As for CUDA, the list ends at the first entry that names no GPU.
    pub fn unknown_entry(&self, found: &[Gpu]) -> Option<&str> {
        self.entries().find(|entry| named(found, entry).is_none())
    }

    fn entries(&self) -> impl Iterator<Item = &str> {
        self.visible.iter().flat_map(|list| list.split_terminator(',')).map(str::trim)
    }
}

/// By its index, or by a start of its UUID that no other has.
fn named<'a>(found: &'a [Gpu], entry: &str) -> Option<&'a Gpu> {
    if let Ok(index) = entry.parse::<usize>() {
        return found.get(index);
    }
    let mut matches = found.iter().filter(|gpu| entry.starts_with("GPU-") && gpu.id.starts_with(entry));
    matches.next().filter(|_| matches.next().is_none())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_agent_offers_only_what_it_was_given() {
        let three = ["GPU-a1", "GPU-a2", "GPU-b"].map(|id| Gpu { id: id.into(), ..Gpu::default() });
        for (found, visible, declared, expected) in [
            (3, None, None, "GPU-a1 GPU-a2 GPU-b"),
            (3, None, Some(1), "GPU-a1"),
            (3, Some("2, 0,2"), None, "GPU-b GPU-a1"),
            (3, Some("GPU-b,GPU-a,0"), None, "GPU-b"),
            (3, Some("-1,0"), None, ""),
            (3, Some("0"), Some(3), "GPU-a1 3 4"),
            (0, None, Some(2), "0 1"),
            (0, Some("5,2"), Some(3), "5 2 6"),
            (0, Some("0"), None, ""),
        ] {
            let offered = Selection { visible: visible.map(Into::into), declared }.of(&three[..found]);
            let ids: Vec<_> = offered.into_iter().map(|gpu| gpu.id).collect();
            assert_eq!(ids.join(" "), expected, "{visible:?} {declared:?}");
        }
    }
}
