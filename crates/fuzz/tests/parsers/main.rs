//! The properties of the parsers that other crates export. Those of packs and tables are beside their code.

mod each;
mod frames;
mod journals;
mod metrics;
mod specs;
mod templates;
mod values;

/// The ends of the types and of the limits, and spellings that libraries disagree on.
const NUMBERS: &[&str] = &[
    "0",
    "1",
    "-1",
    "-0",
    "007",
    "0.001",
    "0.0001",
    "1.10",
    "255",
    "256",
    "10000000",
    "10000001",
    "2147483648",
    "4294967295",
    "4294967296",
    "9223372036854775807",
    "-9223372036854775808",
    "18446744073709551615",
    "99999999999999999999999999999999999999999",
    "1e308",
    "-1e308",
    "1e-320",
    "1e999",
    "nan",
    "inf",
];

fn with_numbers(words: &[&'static str]) -> Vec<&'static str> {
    [words, NUMBERS].concat()
}
