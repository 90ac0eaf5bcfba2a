//! What a job's successful attempts used, as histograms. Their size does not grow with the number of tasks.

use std::collections::BTreeMap;

use muster_model::{JobId, Outcome, TaskId, exit::Usage, records::AttemptRecord};

use crate::{Result, View, sql::Db};

/// The values of a bucket share their leading bits, and so lie within 1/32 of each other.
const LEADING_BITS: u32 = 6;

/// The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Measure {
    ElapsedMicros = 0,
    CpuMicros = 1,
    /// CPU time over wall time, in thousandths.
    MilliCpus = 2,
    PeakMemoryBytes = 3,
}

/// The ends are exact, and the rest within about 3%.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Spread {
    pub count: u64,
    pub min: u64,
    pub median: u64,
    pub p95: u64,
    pub max: u64,
}

#[derive(Clone, Copy)]
struct Bucket {
    count: u64,
    least: u64,
    most: u64,
}

fn bucket_of(value: u64) -> u64 {
    let dropped = (u64::BITS - value.leading_zeros()).saturating_sub(LEADING_BITS);
    (u64::from(dropped) << LEADING_BITS) + (value >> dropped)
}

fn measures(usage: Usage) -> impl Iterator<Item = (Measure, u64)> {
    let sampled = [
        (Measure::CpuMicros, usage.cpu_us),
        (Measure::MilliCpus, usage.cpu_us.saturating_mul(1000) / usage.elapsed_us.max(1)),
        (Measure::PeakMemoryBytes, usage.peak_memory.0),
    ];
    [(Measure::ElapsedMicros, usage.elapsed_us)]
        .into_iter()
        .chain(sampled.into_iter().filter(move |_| usage.is_whole()))
}

/// A success is stored once, and never amended.
pub(crate) fn add(db: Db<'_>, attempts: &BTreeMap<(TaskId, u32), Option<AttemptRecord>>) -> Result<()> {
    let mut buckets = BTreeMap::new();
    for ((task, _), attempt) in attempts {
        let success = attempt.iter().filter(|attempt| attempt.outcome == Outcome::Succeeded);
        for (measure, value) in success.flat_map(|attempt| measures(attempt.usage)) {
            let empty = Bucket { count: 0, least: value, most: value };
            let bucket = buckets.entry((task.job, measure, bucket_of(value))).or_insert(empty);
            *bucket = Bucket { count: bucket.count + 1, least: bucket.least.min(value), most: bucket.most.max(value) };
        }
    }
    for ((job, measure, number), Bucket { count, least, most }) in buckets {
        db.run(
            db.either(
                "INSERT INTO usage VALUES (?1, ?2, ?3, ?4, ?5, ?6)
                 ON CONFLICT DO UPDATE SET count = count + ?4, least = min(least, ?5), most = max(most, ?6)",
                "INSERT INTO usage AS u VALUES (?1, ?2, ?3, ?4, ?5, ?6) ON CONFLICT (job, measure, bucket)
                 DO UPDATE SET count = u.count + ?4, least = least(u.least, ?5), most = greatest(u.most, ?6)",
            ),
            (job.0, measure as u8, number, count, least, most),
        )?;
    }
    Ok(())
}

/// The value of this rank, from 1, if each bucket's values were evenly spaced.
fn ranked(buckets: &[Bucket], mut rank: u64) -> Option<u64> {
    for Bucket { count, least, most } in buckets {
        if rank <= *count {
            return Some(
                least + (u128::from(most - least) * u128::from(rank - 1) / u128::from(*count.max(&2) - 1)) as u64,
            );
        }
        rank -= count;
    }
    None
}

impl View<'_> {
    /// `None` until an attempt has succeeded, and was measured so.
    pub fn spread(&self, job: JobId, measure: Measure) -> Result<Option<Spread>> {
        let buckets = self.0.all(
            "SELECT count, least, most FROM usage WHERE job = ? AND measure = ? ORDER BY bucket",
            (job.0, measure as u8),
            |row| Ok(Bucket { count: row.get(0)?, least: row.get(1)?, most: row.get(2)? }),
        )?;
        let count: u64 = buckets.iter().map(|bucket| bucket.count).sum();
        let at = |percent: u64| ranked(&buckets, (count * percent).div_ceil(100).max(1));
        let spread = || Some(Spread { count, min: at(0)?, median: at(50)?, p95: at(95)?, max: at(100)? });
        Ok(spread())
    }
}
