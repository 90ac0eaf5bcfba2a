//! The commands, arguments and flags that the help shows, without the prose.

use std::collections::BTreeSet;

use muster_testkit::Cluster;

use super::{Changes, Facts, Snapshot, parse, render};
use crate::{local, words};

const REQUIRES: &str = "requires ";

pub fn walk(cluster: &Cluster) -> Facts {
    let (mut facts, mut waiting) = (Facts::new(), vec!["muster".to_owned()]);
    while let Some(command) = waiting.pop() {
        let help = cluster.muster(&[&words(&command)[1..], &["-h"]].concat()).success().text();
        let (own, inner) = read(&help);
        waiting.extend(inner.iter().map(|name| format!("{command} {name}")));
        facts.insert(command, own);
    }
    facts
}

/// The facts of one command, and the names of those beneath it.
fn read(help: &str) -> (BTreeSet<String>, Vec<String>) {
    let (mut facts, mut inner) = (BTreeSet::new(), Vec::new());
    for section in help.split("\n\n") {
        let (heading, body) = section.split_once('\n').unwrap_or((section, ""));
        let entries = entries(body);
        if let Some(usage) = heading.strip_prefix("Usage: ") {
            facts.extend(required(usage).map(|word| format!("{REQUIRES}{word}")));
        } else if heading == "Commands:" {
            inner.extend(entries.into_iter().map(|(name, _)| name).filter(|name| name != "help"));
        } else if heading == "Arguments:" {
            for (place, (name, text)) in entries.iter().enumerate() {
                let (argument, shown) = (format!("argument {}", place + 1), name.replace(['<', '>', '[', ']'], ""));
                facts.extend(notes(&argument, text).into_iter().chain([format!("{argument} {shown}")]));
            }
        } else {
            for (flag, text) in entries.iter().filter(|(flag, _)| flag.starts_with('-') && !flag.ends_with("--help")) {
                let (short, long) =
                    flag.split_once(", ").map_or((None, flag.as_str()), |(short, long)| (Some(short), long));
                let name = words(long)[0];
                facts.extend(notes(name, text).into_iter().chain([long.to_owned()]));
                facts.extend(short.map(|short| format!("{name} is also {short}")));
            }
        }
    }
    (facts, inner)
}

/// Each name with its text, which may go on in lines that are indented further than any name.
fn entries(body: &str) -> Vec<(String, String)> {
    let mut entries: Vec<(String, String)> = Vec::new();
    for line in body.lines() {
        match entries.last_mut() {
            Some((_, text)) if line.starts_with("       ") => *text = format!("{text} {}", line.trim()),
            _ => {
                let (name, text) = line.trim().split_once("  ").unwrap_or((line.trim(), ""));
                entries.push((name.to_owned(), text.trim().to_owned()));
            }
        }
    }
    entries
}

/// The flags and the arguments that are outside brackets. A flag's value is neither.
fn required(usage: &str) -> impl Iterator<Item = &str> {
    let words = words(usage);
    let pairs: Vec<_> = words.iter().copied().zip(words.iter().copied().skip(1)).collect();
    let is_required = |(before, word): &(&str, &str)| {
        word.starts_with("--") || word.starts_with('<') && !word.ends_with(']') && !before.starts_with("--")
    };
    pairs.into_iter().filter(is_required).map(|(_, word)| word)
}

fn notes(name: &str, text: &str) -> Vec<String> {
    let note = |kind: &str| Some(text.split_once(&format!("[{kind}: "))?.1.split_once(']')?.0);
    let values = note("possible values").into_iter().flat_map(|list| list.split(", "));
    let values = values.map(|value| format!("{name} takes {value}"));
    let default = note("default").map(|value| format!("{name} defaults to {value}"));
    let variable = note("env").and_then(|it| it.split('=').next()).map(|variable| format!("{name} reads {variable}"));
    values.chain(default).chain(variable).collect()
}

#[test]
fn no_command_or_flag_goes_or_changes() {
    let (snapshot, mut found) = (Snapshot::named("commands.txt"), walk(&local()));
    let everywhere = found.values().cloned().reduce(|all, own| &all & &own).unwrap();
    found.values_mut().for_each(|own| *own = &*own - &everywhere);
    found.insert("every command".to_owned(), everywhere);
    let mut saved = parse(&snapshot.read());
    // What is no longer required may still be given.
    for (command, facts) in &mut saved {
        facts.retain(|fact| !fact.starts_with(REQUIRES) || found.get(command).is_some_and(|now| now.contains(fact)));
    }

    snapshot.settle(Changes::between(&saved, &found, |_, fact| fact.starts_with(REQUIRES)), &render(&found));
}
