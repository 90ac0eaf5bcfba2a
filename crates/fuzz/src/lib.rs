//! Runs a property on many inputs that come from a seed. `docs/testing.md` gives the method.

mod mutation;

use std::{
    env,
    ops::{Deref, DerefMut},
    panic::{self, AssertUnwindSafe},
    thread,
    time::{Duration, Instant},
};

use fastrand::Rng;

const SHOWN_BYTES: usize = 2000;

/// The random choices of one run of a property.
pub struct Case {
    random: Rng,
    input: Vec<u8>,
}

/// Runs `count` cases of seed 0, unless `FUZZ_SEED`, `FUZZ_SECONDS` or `FUZZ_CASE` say otherwise.
pub fn cases(count: u64, mut property: impl FnMut(&mut Case)) {
    let setting = |name| env::var(name).ok().map(|text| text.parse().unwrap_or_else(|_| panic!("{name} is no number")));
    let (seed, seconds): (u64, _) = (setting("FUZZ_SEED").unwrap_or(0), setting("FUZZ_SECONDS"));
    let numbers = match (setting("FUZZ_CASE"), seconds) {
        (Some(number), _) => number..number + 1,
        (None, Some(_)) => 0..u64::MAX,
        (None, None) => 0..count,
    };
    let (start, mut done, mut slowest) = (Instant::now(), 0, (Duration::ZERO, 0));
    for number in numbers.take_while(|_| seconds.is_none_or(|seconds| start.elapsed().as_secs() < seconds)) {
        let random = Rng::with_seed(Rng::with_seed(seed).u64(..) ^ number).fork();
        let (mut case, began) = (Case { random, input: Vec::new() }, Instant::now());
        if panic::catch_unwind(AssertUnwindSafe(|| property(&mut case))).is_err() {
            let (length, input) = (case.input.len(), case.input[..case.input.len().min(SHOWN_BYTES)].escape_ascii());
            panic!("FUZZ_SEED={seed} FUZZ_CASE={number} fails, on these {length} bytes: b\"{input}\"");
        }
        (done, slowest) = (done + 1, slowest.max((began.elapsed(), number)));
    }
    let (name, (time, number)) = (thread::current().name().unwrap_or_default().to_owned(), slowest);
    println!("{name}: {done} cases; the slowest, FUZZ_CASE={number}, took {time:.1?}");
}

impl Case {
    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())].clone()
    }

    /// Up to `most` of the pieces, joined.
    pub fn text(&mut self, pieces: &[&str], most: usize) -> String {
        (0..self.random.usize(..=most)).map(|_| self.pick(pieces)).collect()
    }

    /// With a few changes, some of which put in one of the words.
    pub fn mutated(&mut self, bytes: &[u8], words: &[&str]) -> Vec<u8> {
        let mut bytes = bytes.to_vec();
        for _ in 0..=self.random.u32(..16).trailing_zeros().min(6) {
            mutation::change(&mut self.random, &mut bytes, words);
        }
        bytes
    }

    /// Notes the input for the report of a failure.
    pub fn show(&mut self, input: impl AsRef<[u8]>) {
        self.input = input.as_ref().to_vec();
    }

    /// Shows the input, and runs its parser, which may hold `base` bytes and `for_each_byte` more for each of the input.
    #[track_caller]
    pub fn parse<T>(&mut self, input: &[u8], (base, for_each_byte): (u64, u64), parser: impl FnOnce() -> T) -> T {
        self.show(input);
        let mut parsed = None;
        let held = allocation_counter::measure(|| parsed = Some(parser())).bytes_max;
        let most = base + for_each_byte * input.len() as u64;
        assert!(held <= most, "the parser held {held} bytes, and may hold {most}");
        parsed.expect("the parser has run")
    }
}

impl Deref for Case {
    type Target = Rng;

    fn deref(&self) -> &Rng {
        &self.random
    }
}

impl DerefMut for Case {
    fn deref_mut(&mut self) -> &mut Rng {
        &mut self.random
    }
}

/// A refusal goes to terminals and logs, whatever the input was.
#[track_caller]
pub fn assert_one_short_line(message: impl ToString) {
    let message = message.to_string();
    assert!(
        (1..=2000).contains(&message.len()) && !message.contains(char::is_control),
        "{:.500}",
        format!("{message:?}")
    );
}
