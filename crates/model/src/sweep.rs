//! The parameters of a `grid` and of `random`. They are computed from a task's index, and stored nowhere.
//!
//! **Invariant:** a seed gives the same values for ever, on any platform. So a draw uses no library's generator, and of
//! floating point only what IEEE 754 rounds exactly: neither `exp` nor `ln`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Params, TaskIndex};

/// Every sample, crossed with the whole grid.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sweep {
    /// No list is empty. The last name changes from each task to the next.
    pub grid: BTreeMap<String, Vec<String>>,
    pub random: Option<Random>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Random {
    pub samples: u32,
    pub seed: u64,
    pub ranges: BTreeMap<String, Range>,
}

/// Both ends are included. Fractions are kept as text, which passes through JSON without being rounded.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Range {
    Uniform([String; 2]),
    LogUniform([String; 2]),
    Integer([i64; 2]),
    Choice(Vec<String>),
}

impl Sweep {
    /// It saturates.
    pub fn tasks(&self) -> u64 {
        let samples = self.random.as_ref().map_or(1, |random| random.samples.into());
        self.grid.values().fold(samples, |product, values| product.saturating_mul(values.len() as u64))
    }

    pub fn names(&self) -> Vec<String> {
        self.grid.keys().chain(self.random.iter().flat_map(|random| random.ranges.keys())).cloned().collect()
    }

    /// In the order of [`Self::names`].
    pub fn params(&self, index: TaskIndex) -> Params {
        let (mut params, mut rest) = (Params::new(), index.0 as usize);
        for (name, values) in self.grid.iter().rev() {
            params.push((name.clone(), values[rest % values.len()].clone()));
            rest /= values.len();
        }
        params.reverse();
        if let Some(Random { seed, ranges, .. }) = &self.random {
            params.extend(ranges.iter().map(|(name, range)| (name.clone(), range.at(draw(*seed, name, rest as u64)))));
        }
        params
    }
}

/// A step of SplitMix64.
fn mix(state: u64) -> u64 {
    let bits = state.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ bits >> 31
}

/// Neither another parameter nor more samples change it.
fn draw(seed: u64, name: &str, sample: u64) -> u64 {
    let stream = name.bytes().fold(mix(seed), |state, byte| mix(state ^ u64::from(byte)));
    mix(stream ^ mix(sample))
}

impl Range {
    fn at(&self, bits: u64) -> String {
        let below = |count: u128| (u128::from(bits) * count) >> 64;
        let read = |ends: &[String; 2]| ends.each_ref().map(|end| end.parse::<f64>().unwrap_or_default());
        match self {
            Self::Choice(values) => values[below(values.len() as u128) as usize].clone(),
            Self::Integer([low, high]) => {
                (i128::from(*low) + below(u128::from(high.abs_diff(*low)) + 1) as i128).to_string()
            }
            Self::Uniform(ends) => {
                let ([low, high], part) = (read(ends), (bits >> 11) as f64 / (1u64 << 53) as f64);
                rounded(low * (1.0 - part) + high * part, low, high)
            }
            Self::LogUniform(ends) => {
                // Each bit keeps one half of the range, which is split at its geometric mean.
                let halve = |[low, high]: [f64; 2], bit: u32| {
                    let middle = low.sqrt() * high.sqrt();
                    if bits << bit >> 63 == 1 { [middle, high] } else { [low, middle] }
                };
                let [low, high] = read(ends);
                rounded((0..48).fold([low, high], halve)[0], low, high)
            }
        }
    }
}

/// To six digits, or to as many more as a narrow range needs.
fn rounded(value: f64, low: f64, high: f64) -> String {
    let value = value.max(low).min(high);
    let mut candidates = (5..17).filter_map(|decimals| format!("{value:.decimals$e}").parse::<f64>().ok());
    let is_close = |near: &f64| (low..=high).contains(near) && (near - value).abs() <= (high - low) / 1e4;
    candidates.find(is_close).unwrap_or(value).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ends(low: &str, high: &str) -> [String; 2] {
        [low.to_owned(), high.to_owned()]
    }

    fn draws(range: Range, samples: u64) -> Vec<String> {
        (0..samples).map(|sample| range.at(draw(7, "x", sample))).collect()
    }

    /// These figures are a promise to users, and must never be brought up to date.
    #[test]
    fn a_seed_gives_the_same_values_for_ever() {
        assert_eq!(mix(0), 0xe220_a839_7b1d_cdaf);
        assert_eq!(draws(Range::Uniform(ends("-1", "1")), 3), ["-0.555061", "-0.240996", "-0.807342"]);
        assert_eq!(draws(Range::LogUniform(ends("1e-5", "10")), 3), ["0.000216181", "0.0018924", "0.0000378419"]);
        assert_eq!(draws(Range::Integer([-100, 100]), 3), ["-56", "-24", "-81"]);
    }

    #[test]
    fn draws_spread_evenly_and_stay_within_their_range() {
        let spread = |range, part: fn(f64) -> f64| {
            let mut counts = [0; 4];
            draws(range, 4000).iter().for_each(|text| counts[part(text.parse().unwrap()).floor() as usize] += 1);
            assert!(counts.iter().all(|count| (900..1100).contains(count)), "{counts:?}");
        };
        spread(Range::Uniform(ends("-2", "2")), |value| value + 2.0);
        spread(Range::Uniform(ends("1000.0001", "1000.0005")), |value| ((value - 1000.0001) * 1e4).min(3.9));
        spread(Range::LogUniform(ends("1e-4", "1")), |value| value.log10() + 4.0);
        spread(Range::LogUniform(ends("1e-300", "1e300")), |value| value.log10() / 150.0 + 2.0);
        spread(Range::Integer([3, 6]), |value| value - 3.0);
        spread(Range::Integer([i64::MIN, i64::MAX]), |value| value / 2f64.powi(62) + 2.0);
        spread(Range::Choice(["0", "1", "2", "3"].map(String::from).into()), |value| value);
    }
}
