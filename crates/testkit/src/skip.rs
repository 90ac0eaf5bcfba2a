//! Tests that this machine cannot run.

use std::{
    env,
    io::{self, Write},
    thread,
};

/// Returns from the test unless the condition holds, and says so. Under `CI=true` it fails the test instead.
#[macro_export]
macro_rules! require {
    ($condition:expr, $($reason:tt)+) => {
        if !$condition {
            return $crate::skip(&format!($($reason)+));
        }
    };
}

/// As [`require!`], for root and for each of the programs.
#[macro_export]
macro_rules! require_root_and {
    ($programs:expr) => {
        $crate::require!($crate::is_root(), "it needs root");
        for program in $programs {
            $crate::require!($crate::has_program(program), "it needs `{program}`");
        }
    };
}

#[track_caller]
pub fn skip(reason: &str) {
    let thread = thread::current();
    let test = thread.name().unwrap_or("a test");
    assert!(!env::var("CI").is_ok_and(|ci| ci == "true"), "{test} must run under CI=true, and cannot: {reason}");
    // Cargo hides what `eprintln!` prints in a test that passes.
    let _ = io::stderr().write_all(format!("SKIPPED {test}: {reason}\n").as_bytes());
}

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

pub fn has_program(name: &str) -> bool {
    env::split_paths(&env::var_os("PATH").unwrap_or_default()).any(|folder| folder.join(name).is_file())
}
