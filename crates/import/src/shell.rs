//! Pieces of the `sh` scripts that an import writes.

/// One word, which the shell takes as text.
pub fn word(text: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "/._-:,=@+".contains(c);
    if !text.is_empty() && text.chars().all(is_plain) {
        text.to_owned()
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}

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
