//! A node's GPUs, and how much of each has been given out.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};

use crate::Size;

/// Thousandths of a GPU. A task asks for whole ones, or for a part of one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Gpus(pub u64);

impl Gpus {
    pub const NONE: Self = Self(0);
    pub const ONE: Self = Self::whole(1);

    pub const fn whole(count: u64) -> Self {
        Self(count * 1000)
    }

    pub fn is_none(&self) -> bool {
        *self == Self::NONE
    }

    pub fn as_f64(self) -> f64 {
        self.0 as f64 / 1000.0
    }

    /// How many a task that asks for this much gets to see.
    pub fn devices(self) -> usize {
        self.0.div_ceil(Self::ONE.0) as usize
    }

    /// How much of each of them it takes.
    pub fn of_each(self) -> u64 {
        self.min(Self::ONE).0
    }
}

impl fmt::Display for Gpus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_f64().fmt(f)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gpu {
    /// What `CUDA_VISIBLE_DEVICES` calls it: its UUID, or an index for one that was only declared.
    pub id: String,
    /// The driver's name for it. Empty if it was only declared.
    pub model: String,
    pub memory: Size,
    /// The hardware error for which it is withdrawn.
    pub fault: Option<String>,
}

impl Gpu {
    /// By whole words, so that `A10` is not taken for the start of `A100`.
    pub fn is_a(&self, model: &str) -> bool {
        words(model).all(|wanted| words(&self.model).any(|word| word.eq_ignore_ascii_case(wanted)))
    }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty())
}

/// It is only shown, and never stored.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GpuReading {
    pub id: String,
    pub busy_percent: Option<u8>,
    pub memory_used: Option<Size>,
}

/// By [`Gpu::id`].
#[derive(Clone, Debug, Default)]
pub struct GpuUse(BTreeMap<String, u64>);

impl GpuUse {
    pub fn add(&mut self, ids: &[String], gpus: Gpus) {
        ids.iter().for_each(|id| *self.0.entry(id.clone()).or_default() += gpus.of_each());
    }

    pub fn remove(&mut self, ids: &[String], gpus: Gpus) {
        for id in ids {
            self.0.get_mut(id).into_iter().for_each(|used| *used = used.saturating_sub(gpus.of_each()));
        }
    }

    pub fn add_all(&mut self, other: &Self) {
        other.0.iter().for_each(|(id, used)| *self.0.entry(id.clone()).or_default() += used);
    }

    pub fn of(&self, id: &str) -> Gpus {
        Gpus(self.0.get(id).copied().unwrap_or(0))
    }

    /// How many tasks that ask for this much could still have a part in it.
    pub fn room_on(&self, id: &str, gpus: Gpus) -> u64 {
        Gpus::ONE.0.saturating_sub(self.of(id).0) / gpus.of_each().max(1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_model_is_matched_by_whole_words() {
        let gpu = Gpu { model: "NVIDIA A100-SXM4-80GB".to_owned(), ..Gpu::default() };
        let matches = ["A100", "a100 80gb", "A10", "A100-40GB", "H100"].map(|model| gpu.is_a(model));
        assert_eq!(matches, [true, true, false, false, false]);
    }
}
