//! `{{NAME}}` in a script, judged by real shells.
//!
//! A script is made from a grammar in which nothing but `printf` and `cat` runs. With a plain word in the place of
//! `{{v}}` it shows what the shell makes of the rest. With any value it must print the same, but for that word.

use std::{path::Path, process};

use muster_fuzz::{Case, cases};
use muster_model::{Command, TaskIndex, template::Values};

const PLAIN: &str = "VALUE";
const VALUES: &[&str] = &[
    "a",
    " ",
    "\t",
    "\n",
    "*",
    "?",
    "[",
    "'",
    "\"",
    "\\",
    "`",
    "$",
    "$(p ran)",
    "`p ran`",
    ";p ran;",
    "$HOME",
    "${",
    "}",
    "(",
    ")",
    "#",
    "~",
    "-n",
    "é",
    "\nE\n",
    "\n_END_$_\n",
    "{{v}}",
    "{{index}}",
];

fn commands(case: &mut Case, depth: u8) -> String {
    let separator = case.pick(&["; ", "\n", " && ", " # it's \" ) {{v}}\n"]);
    (0..case.u8(1..3)).map(|_| command(case, depth)).collect::<Vec<_>>().join(separator)
}

fn command(case: &mut Case, depth: u8) -> String {
    let Some(depth) = depth.checked_sub(1) else { return format!("p {}", word(case, 0)) };
    let shapes = [
        "( % )",
        "{ %; }",
        "if true; then %; fi",
        "for i in case; do %; done",
        "case a in b) ;; a) %;; esac",
        "case esac in (b|c) ;; (*) %;; esac",
        "case a in\nb) p esac;;\ncase) ;;\na) %\nesac",
        "case a in esac; %",
        "f() case a in a) %;; esac; f",
    ];
    match case.u8(..8) {
        0..3 => case.pick(&shapes).replace('%', &commands(case, depth)),
        3 => format!("x={}; p \"$x\"", word(case, depth)),
        4 => {
            let (start, end) = case.pick(&[("E", "E"), ("-E", "\tE"), (" E", "E")]);
            format!("{{ cat <<{start}\n[\"{}]\n{end}\n}}", quoted(case, depth.min(1)).replace('\n', " "))
        }
        5 => {
            let (start, end) = case.pick(&[("'E'", "E"), ("\\E", "E"), ("-\"E F\"", "\tE F"), ("E''", "E")]);
            let body = case.text(&["{{v}}", "{{v}}", "$", "$x", "`", "\\", "'", "\"", "\n", "\t", " ", "$(p)"], 6);
            format!("{{ cat <<{start}\n[{body}]\n{end}\n}}")
        }
        _ => format!("p {} {}", word(case, depth), word(case, depth)),
    }
}

/// One word to the shell, whatever the value.
fn word(case: &mut Case, depth: u8) -> String {
    let part = |case: &mut Case| match case.u8(..if depth > 0 { 8 } else { 6 }) {
        0 | 1 => "{{v}}".to_owned(),
        2 => case
            .pick(&["a#", "é", "\\'", "\\\"", "\\ ", "\\\\", "\\)", "a\\\n", "\\{{v}}", "case", "${#no}", "$#"])
            .to_owned(),
        3 => format!(
            "'{}'",
            case.text(&["{{v}}", "{{v}}", "\"", "\\", "$", "$x", "`", " ", "\n", "#", "(", ")", "<<E"], 4)
        ),
        4..7 => format!("\"{}\"", quoted(case, depth)),
        _ => format!("${{no:-{}}}", word(case, depth - 1)),
    };
    (0..case.u8(1..4)).map(|_| part(case)).collect()
}

/// What can stand between double quotes, or in a here-document.
fn quoted(case: &mut Case, depth: u8) -> String {
    let part = |case: &mut Case| match case.u8(..if depth > 0 { 9 } else { 4 }) {
        0 | 1 => "{{v}}".to_owned(),
        2 | 3 => {
            let plain = ["'", " ", "\n", "#", "(", ")", "\\\"", "\\\\", "\\$", "\\`", "<<E", "$(( (1) << 2 ))"];
            case.pick(&plain).to_owned()
        }
        4 | 5 => format!("$( {}; p)", commands(case, depth - 1)),
        6 => {
            format!("`{}; p`", commands(case, depth - 1).replace('\\', "\\\\").replace('`', "\\`").replace('$', "\\$"))
        }
        7 => format!("${{no:-\"{}\"}}", quoted(case, depth - 1)),
        _ => case
            .pick(&["${no:-{{v}}}", "${no-'{{v}}'}", "${set:+a {{v}}}", "${set#{{v}}.}", "${set%'.{{v}}'}"])
            .to_owned(),
    };
    (0..case.u8(..4)).map(|_| part(case)).collect()
}

/// `None` if the shell complains.
fn run(shell: &str, folder: &Path, script: &str, value: &str) -> Option<String> {
    let values = Values { index: TaskIndex(7), params: &vec![("v".to_owned(), value.to_owned())] };
    let argv = values.argv(&Command::Shell(format!("p() {{ printf '[%s]' \"$@\"; }}; set=S\n{script}")));
    let mut command = process::Command::new(shell);
    command.args(&argv[1..]).current_dir(folder).env_clear().env("PATH", "/usr/bin:/bin").envs(values.variables());
    let output = command.output().unwrap();
    (output.status.success() && output.stderr.is_empty()).then(|| String::from_utf8_lossy(&output.stdout).into_owned())
}

/// Gives how many of the shells could judge.
fn check(folder: &Path, script: &str, value: &str) -> usize {
    let judge = |shell: &&str| {
        let Some(plain) = run(shell, folder, &script.replace("{{v}}", PLAIN), "") else { return false };
        assert_eq!(run(shell, folder, script, value), Some(plain.replace(PLAIN, value)), "{shell}, with {value:?}");
        true
    };
    ["/bin/sh", "/bin/bash"].into_iter().filter(judge).count()
}

#[test]
fn a_value_is_text_to_a_real_shell() {
    let folder = tempfile::tempdir().unwrap();
    // For a `*` to match.
    std::fs::write(folder.path().join("a file"), "").unwrap();
    let (mut scripts, mut verdicts) = (0, 0);
    cases(100, |case| {
        let depth = case.u8(1..4);
        let script = commands(case, depth);
        case.show(&script);
        (scripts, verdicts) = (scripts + 1, verdicts + check(folder.path(), &script, &case.text(VALUES, 6)));
    });
    assert!(verdicts > scripts, "the shells refuse most of the scripts: {verdicts} verdicts on {scripts}");
}

/// These are never run.
#[test]
fn a_broken_script_is_rewritten_in_bounded_memory_and_never_holds_the_value() {
    let words =
        ["{{v}}", "'", "\"", "`", "\\", "$", "$(", "$((", "${", "${x:", ")", "}", "<<", "<<'E'\n", "case ", "$'"];
    let values = Values { index: TaskIndex(0), params: &vec![("v".to_owned(), "SECRET".to_owned())] };
    cases(1000, |case| {
        let script = commands(case, 2);
        let script = String::from_utf8_lossy(&case.mutated(script.as_bytes(), &words)).into_owned();
        let argv = case.parse(script.as_bytes(), (1 << 20, 1000), || values.argv(&Command::Shell(script.clone())));
        assert!(!argv[2].contains("SECRET"));
    });
}
