//! Checks that the help of every command has examples, and that they are true.

use clap::{CommandFactory, Parser};

use crate::cli::Cli;

/// The words of each call of `muster` in a line of shell. A variable stands for a job's id.
fn calls(line: &str) -> Vec<Vec<String>> {
    let (mut commands, mut word, mut quote) = (vec![Vec::new()], String::new(), None);
    for character in line.chars().chain([' ']) {
        match (quote, character) {
            (None, '\'' | '"') => quote = Some(character),
            (Some(open), _) if open == character => quote = None,
            (None, ' ' | '|' | '<' | '>' | '(' | ')' | ';' | '&' | '#') => {
                let done = std::mem::take(&mut word);
                let done = if done.starts_with('$') { "1".to_owned() } else { done };
                commands.last_mut().unwrap().extend(Some(done).filter(|done| !done.is_empty()));
                commands.extend((character != ' ').then(Vec::new));
            }
            _ => word.push(character),
        }
    }
    assert_eq!(quote, None, "{line}");
    commands.retain(|words| words.first().is_some_and(|program| program == "muster"));
    commands
}

/// Adds what is wrong with the help of this command, and of those beneath it.
fn check(command: &clap::Command, path: &[&str], flaws: &mut Vec<String>) {
    let (name, help) = (path.join(" "), command.get_after_help().map(ToString::to_string).unwrap_or_default());
    let examples = help.lines().skip_while(|line| !matches!(*line, "Example:" | "Examples:")).skip(1);
    let calls: Vec<_> = examples.flat_map(calls).collect();
    if !calls.iter().any(|words| words.len() >= path.len() && words[..path.len()] == *path) {
        flaws.push(format!("`{name}` has no example of itself"));
    }
    flaws.extend(calls.iter().filter_map(|words| Some(format!("{words:?}: {}", Cli::try_parse_from(words).err()?))));
    if command.get_about().is_none() {
        flaws.push(format!("`{name}` does not say what it does"));
    }
    let mute = command.get_arguments().filter(|argument| !argument.is_hide_set() && argument.get_help().is_none());
    flaws.extend(mute.map(|argument| format!("`{name}` does not explain {}", argument.get_id())));
    for inner in command.get_subcommands().filter(|inner| !inner.is_hide_set()) {
        check(inner, &[path, &[inner.get_name()]].concat(), flaws);
    }
}

#[test]
fn every_command_has_examples_that_parse() {
    let mut flaws = Vec::new();
    check(&Cli::command(), &["muster"], &mut flaws);
    assert!(flaws.is_empty(), "{}", flaws.join("\n"));
}

#[test]
fn an_example_is_read_as_a_shell_would() {
    let found = calls(r#"  id=$(muster submit --command 'a | b') && muster wait "$id" > out"#);
    assert_eq!(found, [&["muster", "submit", "--command", "a | b"][..], &["muster", "wait", "1"]]);
}
