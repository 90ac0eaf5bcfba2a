//! Pieces of the `sh` scripts that an import writes.

pub use muster_model::quoting::word;

/// Runs a command in `bash` unless the file `marker` says that it has succeeded. The command stands as it was typed.
pub fn once(marker: &str, bash: &str, command: &str) -> String {
    let mut end = "END".to_owned();
    while command.contains(&end) {
        end.push('_');
    }
    format!(
        "ran={marker}\ntest -e \"$ran\" || {{ {bash} 'eval \"$(cat)\"' && touch \"$ran\"; }} <<'{end}'\n{command}\n{end}\n"
    )
}
