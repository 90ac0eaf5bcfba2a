//! What a node offers and what a task asks for.

use std::{
    collections::BTreeMap,
    fmt,
    ops::{Add, AddAssign, SubAssign},
};

use serde::{Deserialize, Serialize};

use crate::Gpus;

pub type Labels = BTreeMap<String, String>;

/// Thousandths of a CPU, so that fractions add up exactly.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Cpus(pub u64);

impl Cpus {
    pub const fn whole(count: u64) -> Self {
        Self(count * 1000)
    }

    pub fn as_f64(self) -> f64 {
        self.0 as f64 / 1000.0
    }
}

impl fmt::Display for Cpus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_f64().fmt(f)
    }
}

/// Bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Size(pub u64);

impl Size {
    pub const fn mib(count: u64) -> Self {
        Self(count << 20)
    }

    pub const fn gib(count: u64) -> Self {
        Self(count << 30)
    }

    /// Text that reads back to the very same size, which the rounded `Display` does not.
    pub fn exact(self) -> String {
        let (unit, shift) = Self::largest_unit(|shift| self.0.trailing_zeros() >= shift);
        format!("{}{unit}", self.0 >> shift)
    }

    /// With its power of two.
    fn largest_unit(fits: impl Fn(u32) -> bool) -> (&'static str, u32) {
        let units = [("TiB", 40), ("GiB", 30), ("MiB", 20), ("KiB", 10)];
        units.into_iter().find(|(_, shift)| fits(*shift)).unwrap_or(("B", 0))
    }
}

/// For people: rounded to a tenth of the largest binary unit.
impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (unit, shift) = Self::largest_unit(|shift| self.0 >> shift > 0);
        write!(f, "{} {unit}", (self.0 as f64 / (1u64 << shift) as f64 * 10.0).round() / 10.0)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Resources {
    pub cpus: Cpus,
    /// For a task, zero means that it reserves none and has no limit.
    pub memory: Size,
    /// A node's include those that are withdrawn.
    #[serde(default, skip_serializing_if = "Gpus::is_none")]
    pub gpus: Gpus,
}

impl Resources {
    pub const fn new(cpus: Cpus, memory: Size) -> Self {
        Self { cpus, memory, gpus: Gpus::NONE }
    }

    pub fn fits_in(self, room: Self) -> bool {
        self.cpus <= room.cpus && self.memory <= room.memory && self.gpus <= room.gpus
    }

    pub fn times(self, factor: u64) -> Self {
        Self {
            cpus: Cpus(self.cpus.0.saturating_mul(factor)),
            memory: Size(self.memory.0.saturating_mul(factor)),
            gpus: Gpus(self.gpus.0.saturating_mul(factor)),
        }
    }
}

impl Add for Resources {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            cpus: Cpus(self.cpus.0.saturating_add(other.cpus.0)),
            memory: Size(self.memory.0.saturating_add(other.memory.0)),
            gpus: Gpus(self.gpus.0.saturating_add(other.gpus.0)),
        }
    }
}

impl AddAssign for Resources {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl SubAssign for Resources {
    fn sub_assign(&mut self, other: Self) {
        self.cpus.0 = self.cpus.0.saturating_sub(other.cpus.0);
        self.memory.0 = self.memory.0.saturating_sub(other.memory.0);
        self.gpus.0 = self.gpus.0.saturating_sub(other.gpus.0);
    }
}

impl fmt::Display for Resources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} CPU{}", self.cpus, if self.cpus == Cpus::whole(1) { "" } else { "s" })?;
        if !self.gpus.is_none() {
            let joint = if self.memory.0 > 0 { "," } else { " and" };
            write!(f, "{joint} {} GPU{}", self.gpus, if self.gpus == Gpus::ONE { "" } else { "s" })?;
        }
        if self.memory.0 > 0 {
            write!(f, " and {}", self.memory)?;
        }
        Ok(())
    }
}

/// Everything about a job that decides where its tasks can run.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Needs {
    pub resources: Resources,
    pub pool: Option<String>,
    pub labels: Labels,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpu_model: Option<String>,
    /// An agent that can give a task its secrets.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub secrets: bool,
}

impl Default for Needs {
    fn default() -> Self {
        Self {
            resources: Resources::new(Cpus::whole(1), Size(0)),
            pool: None,
            labels: Labels::new(),
            gpu_model: None,
            secrets: false,
        }
    }
}
