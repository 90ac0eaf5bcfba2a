//! The text of `array`: `1-1000`, `0-99:10`, `1,5,7-9`.

use std::{cmp::Reverse, collections::BinaryHeap, fmt, str::FromStr};

use crate::{BadValue, IndexRun, IndexSet, limits};

/// Ranges that interleave are cut into runs that do not, and every run is stored.
const MOST_CUTS: usize = 10_000;

impl FromStr for IndexSet {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        let runs = text.split(',').map(|part| read_run(part.trim())).collect::<Result<Vec<_>, _>>()?;
        let tasks = runs.iter().map(|run| u64::from(run.count)).sum();
        check_count(text, tasks)?;
        untangle(runs).map(Self::from).map_err(|complaint| BadValue::new(text, complaint))
    }
}

fn check_count(text: &str, tasks: u64) -> Result<u32, BadValue> {
    let limit = limits::TASKS_IN_A_JOB;
    u32::try_from(tasks).ok().filter(|tasks| *tasks <= limit).ok_or_else(|| {
        BadValue::new(text, format_args!("makes {tasks} tasks, and the limit is {limit} in a job; split the job"))
    })
}

fn read_run(part: &str) -> Result<IndexRun, BadValue> {
    let malformed = || BadValue::new(part, "is not an index or a range; write it like 1-1000, 0-99:10 or 1,5,7-9");
    let number = |digits: &str| {
        let digits = digits.trim();
        if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
            return Err(malformed());
        }
        digits.parse::<u32>().map_err(|_| BadValue::new(digits, format_args!("is past the limit of {}", u32::MAX)))
    };
    if part.contains('%') {
        return Err(BadValue::new(part, "has a %; set how many tasks run at once with max_parallel"));
    }
    let Some((first, rest)) = part.split_once('-') else {
        return Ok(IndexRun { first: number(part)?, count: 1, step: 1 });
    };
    let (last, step) = rest.split_once(':').unwrap_or((rest, "1"));
    let (first, last, step) = (number(first)?, number(last)?, number(step)?);
    if last < first {
        return Err(BadValue::new(part, format_args!("is reversed; write {last}-{first}")));
    }
    if step == 0 {
        return Err(BadValue::new(part, "has a step of 0; the least is 1"));
    }
    Ok(IndexRun { first, count: check_count(part, u64::from((last - first) / step) + 1)?, step })
}

/// Sorts the runs, and cuts each where the next one begins.
fn untangle(runs: Vec<IndexRun>) -> Result<Vec<IndexRun>, String> {
    let most_runs = runs.len() + MOST_CUTS;
    let mut waiting: BinaryHeap<_> = runs.into_iter().map(|run| Reverse((run.first, run.count, run.step))).collect();
    let mut rising = Vec::new();
    while let Some(Reverse((first, count, step))) = waiting.pop() {
        let taken = waiting.peek().map_or(count, |Reverse((next, ..))| (next - first).div_ceil(step).min(count));
        if taken == 0 {
            return Err(format!("repeats index {first}; ranges must not overlap"));
        }
        if taken < count {
            waiting.push(Reverse((first + taken * step, count - taken, step)));
        }
        rising.push(IndexRun { first, count: taken, step: if taken == 1 { 1 } else { step } });
        if rising.len() > most_runs {
            return Err(format!("has ranges that interleave more than {MOST_CUTS} times; give each a job of its own"));
        }
    }
    Ok(rising)
}

impl fmt::Display for IndexSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, IndexRun { first, count, step }) in self.runs().enumerate() {
            write!(f, "{}{first}", if position > 0 { "," } else { "" })?;
            if count > 1 {
                write!(f, "-{}", first + (count - 1) * step)?;
                if step > 1 {
                    write!(f, ":{step}")?;
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::TaskIndex;

    fn listed(set: &IndexSet) -> Vec<u32> {
        (0..set.count()).map(|position| set.at(position).unwrap().0).collect()
    }

    #[test]
    fn ranges_are_read_in_any_order() {
        assert_eq!(listed(&"7-9, 1,5".parse().unwrap()), [1, 5, 7, 8, 9]);
        assert_eq!(listed(&"0-35:10,15".parse().unwrap()), [0, 10, 15, 20, 30]);
        assert_eq!(listed(&"4294967295,0-4294967294:4294967294".parse().unwrap()), [0, u32::MAX - 1, u32::MAX]);
        assert_eq!("1-10000000".parse::<IndexSet>().unwrap().count(), 10_000_000);
    }

    #[test]
    fn a_refusal_names_its_cause() {
        for (text, cause) in [
            ("9-1", "reversed"),
            ("1-9:0", "step of 0"),
            ("1,1", "repeats index 1"),
            ("1-9,5-20", "repeats index 5"),
            ("4294967296", "limit of 4294967295"),
            ("0-4294967295", "limit is 10000000"),
            ("0-9999999,20000000", "limit is 10000000"),
            ("0-9999998:2,1-9999999:2", "interleave"),
            ("1-9%2", "max_parallel"),
            ("", "not an index"),
            ("1,,2", "not an index"),
            ("-1", "not an index"),
            ("1..5", "not an index"),
            ("1:5", "not an index"),
        ] {
            let message = text.parse::<IndexSet>().unwrap_err().to_string();
            assert!(message.contains(cause), "{text}: {message}");
        }
    }

    #[test]
    fn random_ranges_agree_with_counting_them_out() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..5000 {
            let (mut parts, mut expected) = (Vec::new(), Vec::new());
            for _ in 0..random.usize(1..5) {
                let (first, length, step) = (random.u32(..100), random.u32(..40), random.usize(1..12));
                parts.push(format!("{first}-{}:{step}", first + length));
                expected.extend((first..=first + length).step_by(step));
            }
            expected.sort_unstable();
            let text = parts.join(",");
            let read = text.parse::<IndexSet>();
            assert_eq!(read.is_ok(), expected.is_sorted_by(|a, b| a < b), "{text}");
            let Ok(set) = read else { continue };
            assert_eq!(listed(&set), expected, "{text}");
            for index in 0..150 {
                let position = expected.binary_search(&index).ok().map(|position| position as u32);
                assert_eq!(set.position_of(TaskIndex(index)), position, "{text}");
            }
            assert_eq!(set.to_string().parse(), Ok(set));
        }
    }
}
