//! What scripts rely on, held against the files in `saved/`. `docs/testing.md` says how to renew them.

mod commands;
mod json;
mod openapi;

use std::{
    collections::{BTreeMap, BTreeSet},
    env, fs,
    path::{Path, PathBuf},
};

const RENEW: &str = "RENEW_SNAPSHOTS";

/// Statements about each subject, such as a command. Each is a promise, so one that goes or changes is a break.
type Facts = BTreeMap<String, BTreeSet<String>>;

fn render(facts: &Facts) -> String {
    let section = |(subject, facts): (&String, &BTreeSet<String>)| {
        format!("{subject}\n{}", facts.iter().map(|fact| format!("    {fact}\n")).collect::<String>())
    };
    facts.iter().map(section).collect::<Vec<_>>().join("\n")
}

fn parse(text: &str) -> Facts {
    let section = |text: &str| {
        let mut lines = text.lines().map(|line| line.trim().to_owned());
        Some((lines.next()?, lines.collect()))
    };
    text.split("\n\n").filter_map(section).collect()
}

#[derive(Debug, Default, PartialEq)]
struct Changes {
    breaks: Vec<String>,
    additions: Vec<String>,
}

impl Changes {
    /// `is_demand` tells the facts that ask more of a caller. To add one to an old subject is a break too.
    fn between(saved: &Facts, found: &Facts, is_demand: impl Fn(&str, &str) -> bool) -> Self {
        let mut changes = Self::default();
        for (subject, before) in saved {
            let Some(now) = found.get(subject) else {
                changes.breaks.push(format!("- {subject}"));
                continue;
            };
            changes.breaks.extend(before.difference(now).map(|fact| format!("- {subject}: {fact}")));
            for fact in now.difference(before) {
                let list = if is_demand(subject, fact) { &mut changes.breaks } else { &mut changes.additions };
                list.push(format!("+ {subject}: {fact}"));
            }
        }
        changes.additions.extend(found.keys().filter(|it| !saved.contains_key(*it)).map(|it| format!("+ {it}")));
        changes
    }
}

struct Snapshot(PathBuf);

impl Snapshot {
    fn named(name: &str) -> Self {
        Self(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cli/snapshots/saved").join(name))
    }

    fn read(&self) -> String {
        fs::read_to_string(&self.0).unwrap_or_else(|error| panic!("cannot read {}: {error}", self.0.display()))
    }

    /// An addition fails too until it is saved, or nothing would guard it.
    #[track_caller]
    fn settle(&self, Changes { breaks, additions }: Changes, renewed: &str) {
        let (file, renewal) = (self.0.display(), env::var(RENEW).unwrap_or_default());
        let command = |value| format!("{RENEW}={value} cargo test --workspace --test cli snapshots");
        assert!(
            breaks.is_empty() || renewal == "breaks",
            "BREAKING: scripts that rely on {file} would fail:\n{}\nKeep the old form. If the break is meant: {}",
            breaks.join("\n"),
            command("breaks"),
        );
        if matches!(renewal.as_str(), "additions" | "breaks") {
            return fs::write(&self.0, renewed).unwrap();
        }
        let (list, command) = (additions.join("\n"), command("additions"));
        assert!(additions.is_empty(), "nothing breaks, but {file} lacks:\n{list}\nSave it with: {command}");
    }
}

#[test]
fn a_break_is_told_from_an_addition() {
    let saved = parse("gone\n    a\n\nkept\n    a\n    b\n");
    let found = parse("kept\n    b\n    c\n    requires d\n\nnew\n    requires e\n");

    let changes = Changes::between(&saved, &found, |_, fact| fact.starts_with("requires"));

    assert_eq!(changes.breaks, ["- gone", "- kept: a", "+ kept: requires d"]);
    assert_eq!(changes.additions, ["+ kept: c", "+ new"]);
    assert_eq!(parse(&render(&found)), found);
}
