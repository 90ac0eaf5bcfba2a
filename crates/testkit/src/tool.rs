//! The system's own programs, with which a test sets the scene.

use std::{
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

/// What `scripts/tools` has put at this path under `target/tools`.
pub fn installed(path: &str) -> Option<PathBuf> {
    let tools = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target/tools").canonicalize().ok()?;
    Some(tools.join(path)).filter(|path| path.exists())
}

/// Gives its standard output. It must succeed.
#[track_caller]
pub fn run(words: &[&str]) -> String {
    let output = Command::new(words[0]).args(&words[1..]).stdin(Stdio::null()).output();
    let output = output.unwrap_or_else(|error| panic!("cannot start {words:?}: {error}"));
    assert!(output.status.success(), "{words:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}
