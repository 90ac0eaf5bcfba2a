//! Which ended jobs expire: those that are too old, and those that do not fit beside the ones that ended later.

use std::{collections::BTreeSet, fmt};

use muster_model::{Size, Span};

/// `None` is no limit.
#[derive(Clone, Copy, Debug)]
pub struct RetentionLimits {
    pub age: Option<Span>,
    pub size: Option<Size>,
}

impl fmt::Display for RetentionLimits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let age = self.age.map_or("any time".to_owned(), |age| age.to_string());
        let size = self.size.map_or("any size".to_owned(), |size| size.to_string());
        write!(f, "for {age}, and up to {size} in all")
    }
}

/// Goes through the jobs from the last to end.
pub struct RetentionTally {
    limits: RetentionLimits,
    /// For so long a job stays whatever its size, so that whoever waits for it can read its output.
    grace: Span,
    counted: BTreeSet<String>,
    bytes: u64,
}

impl RetentionTally {
    pub fn new(limits: RetentionLimits, grace: Span) -> Self {
        Self { limits, grace, counted: BTreeSet::new(), bytes: 0 }
    }

    /// Of the next job. `shared` has the names and sizes of its files that other jobs may use too.
    ///
    /// A job that does not fit goes alone, so one huge job does not take all older ones with it.
    pub fn expires(&mut self, age: Span, own_bytes: u64, shared: impl IntoIterator<Item = (String, u64)>) -> bool {
        if self.limits.age.is_some_and(|limit| age >= limit) {
            return true;
        }
        let new: Vec<_> = shared.into_iter().filter(|(name, _)| !self.counted.contains(name)).collect();
        let bytes = self.bytes + own_bytes + new.iter().map(|(_, bytes)| bytes).sum::<u64>();
        if self.limits.size.is_some_and(|limit| bytes > limit.0) {
            return age >= self.grace;
        }
        self.bytes = bytes;
        self.counted.extend(new.into_iter().map(|(name, _)| name));
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BY_SIZE: RetentionLimits = RetentionLimits { age: None, size: Some(Size(100)) };

    /// A job is its age, its bytes, and whether it has the one upload.
    fn expired(limits: RetentionLimits, jobs: &[(u64, u64, bool)]) -> Vec<u64> {
        let mut tally = RetentionTally::new(limits, Span(10));
        let expired = (1..).zip(jobs).filter(|&(_, &(age, bytes, has_upload))| {
            tally.expires(Span(age), bytes, has_upload.then(|| ("upload".to_owned(), 50)))
        });
        expired.map(|(id, _)| id).collect()
    }

    #[test]
    fn the_newest_jobs_that_fit_stay() {
        assert_eq!(expired(BY_SIZE, &[(20, 40, false), (30, 40, false), (40, 40, false), (50, 40, false)]), [3, 4]);
        assert_eq!(expired(BY_SIZE, &[(20, 999, false), (30, 40, false)]), [1]);
        assert!(expired(BY_SIZE, &[(9, 999, false), (30, 40, false)]).is_empty());
    }

    #[test]
    fn a_shared_upload_counts_once() {
        assert_eq!(expired(BY_SIZE, &[(20, 20, true), (30, 20, true), (40, 20, true)]), [3]);
    }

    #[test]
    fn age_needs_no_grace() {
        let by_age = RetentionLimits { age: Some(Span(5)), size: None };
        assert_eq!(expired(by_age, &[(4, 999, false), (5, 1, false)]), [2]);
    }
}
