//! Ranges, durations, sizes and tokens.

use std::{fmt::Debug, str::FromStr};

use muster_fuzz::{Case, assert_one_short_line, cases};
use muster_model::{Cpus, Gpus, IndexSet, LostAfter, Size, Span, limits};
use muster_trust::{Fingerprint, Token};

use crate::with_numbers;

fn near(case: &mut Case, examples: &[&str], words: &[&str]) -> String {
    let example = case.pick(examples);
    String::from_utf8_lossy(&case.mutated(example.as_bytes(), words)).into_owned()
}

/// The text is refused in one line, or what is printed of its value reads back.
fn reads_back<T>(case: &mut Case, text: &str, print: impl Fn(&T) -> String) -> Option<T>
where
    T: FromStr<Err: ToString> + PartialEq + Debug,
{
    let value = case.parse(text.as_bytes(), (1 << 20, 64), || text.parse()).map_err(assert_one_short_line).ok()?;
    assert_eq!(print(&value).parse().ok().as_ref(), Some(&value));
    Some(value)
}

#[test]
fn ranges() {
    let words = with_numbers(&[",", "-", ":", " ", "%"]);
    cases(3000, |case| {
        let text = near(case, &["1-1000", "0-99:10", "1,5,7-9", "0-30:2,1-31:2", "4294967290-4294967295:4,7"], &words);
        let Some(set) = reads_back(case, &text, IndexSet::to_string) else { return };
        assert!((1..=limits::TASKS_IN_A_JOB).contains(&set.count()) && set.at(set.count()).is_none());
        for position in [0, case.u32(..set.count()), set.count() - 1] {
            let index = set.at(position).unwrap();
            assert_eq!((set.position_of(index), set.position_from(index)), (Some(position), position));
            assert!(set.at(position + 1).is_none_or(|next| next > index));
        }
    });
}

#[test]
fn durations_sizes_and_counts() {
    let words = with_numbers(&["ms", "s", "m", "h", "d", "B", "Ki", "GB", "PiB", ":", ".", " ", "e", "+", "never"]);
    cases(3000, |case| {
        let text = near(case, &["90s", "1.5h", "1d 2h30m", "01:30:00", "512MiB", "1.5 GB", "250m", "0.5", "2"], &words);
        reads_back(case, &text, Span::to_string);
        reads_back(case, &text, LostAfter::to_string);
        reads_back(case, &text, |size: &Size| size.exact());
        reads_back(case, &text, Cpus::to_string);
        reads_back(case, &text, |gpus: &Gpus| gpus.as_f64().to_string());
    });
}

#[test]
fn tokens() {
    cases(3000, |case| {
        let token = Token::derive(Fingerprint::of(b"authority"), b"key", &case.u32(..).to_string());
        let text = near(case, &[&token.reveal()], &["_", " ", "muster1", "muster2", "A", "0"]);
        if reads_back(case, &text, Token::reveal).is_some_and(|read| read.hash() == token.hash()) {
            assert!(text.to_lowercase().contains(&token.reveal()), "another text passes for the token");
        }
    });
}
