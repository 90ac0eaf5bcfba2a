use std::process;

use super::*;

const NASTY: &[&str] = &[
    "",
    "plain",
    "two  words ",
    "*",
    "it's",
    "\"; echo broken; \"",
    "'; echo broken; '",
    "$(echo broken) `echo broken` $HOME",
    "back\\slash\\",
    "line\nEOF\necho broken",
    "{{index}} {{v}}",
    "-n é}) #",
];

/// Scripts in which `p` prints each argument in brackets, and what they must print, with `V` for the value.
const SCRIPTS: &[(&str, &str)] = &[
    ("p {{v}} a{{v}}{{v}}b", "[V][aVVb]"),
    (r#"p '{{v}}' 'a "{{v}}" $b' "{{v}}" "it's {{v}}""#, r#"[V][a "V" $b][V][it's V]"#),
    (r#"p "$(p {{v}} "{{v}}" '{{v}}')" {{v}}"#, "[[V][V][V]][V]"),
    (r#"p "$( (p {{v}}); p ')' {{v}}) {{v}}""#, "[[V][)][V] V]"),
    (r#"p "$(case a in b) ;; (c) ;; a) p {{v}} '{{v}}';; esac) '{{v}}'""#, "[[V][V] 'V']"),
    (r#"p "$(case a in esac; p {{v}}) {{v}}" {{v}}"#, "[[V] V][V]"),
    ("p \"$(case a in\ncase) ;;\n(b|a) { p {{v}}; } esac) {{v}}\" {{v}}", "[[V] V][V]"),
    (r#"p "${no:-"`p {{v}} "a b"`"}""#, "[[V][a b]]"),
    (r#"p "$(p case in) '{{v}}'""#, "[[case][in] 'V']"),
    (r#"x=`p {{v}} "{{v}}" '{{v}}'`; p "$x" {{v}}"#, "[[V][V][V]][V]"),
    (r#"p "`p {{v}} \"{{v}}\" '{{v}}'`""#, "[[V][V][V]]"),
    (r#"x=`y=\`p {{v}}\`; p "\$y"`; p "$x""#, "[[[V]]]"),
    (r#"p ${no:-{{v}}} ${no:-'{{v}}'} "${no:-{{v}}}" "${no:-"{{v}}"}" "${no:-'{{v}}'}""#, "[V][V][V][V]['V']"),
    (r#"x={{v}}end; p "${x#{{v}}}" "${x#'{{v}}'}" ${#no} $# {{v}}"#, "[end][end][0][0][V]"),
    ("# it's {{v}}\np {{v}} a#'{{v}}' # \"\np \\\n{{v}}", "[V][a#V][V]"),
    (r#"p \{{v}} "\{{v}}" '\{{v}}' \\{{v}} \'{{v}} "\"{{v}}""#, r#"[V][\V][\V][\V]['V]["V]"#),
    (r#"x=1; p ${{v}} "${{v}}" $x{{v}} "$x{{index}}" {{{v}}} {{other}}"#, "[$V][$V][1V][17][{V}][{{other}}]"),
    ("cat <<EOF\nit's \"{{v}}\" \\{{v}} $(p {{v}}) ${no:-{{v}}}\nEOF\np {{v}}", "it's \"V\" \\V [V] V\n[V]"),
    ("cat <<'E F'\n$x `a` \\{{v}} ${{v}} \\\n_END_$_\nE F\np '{{v}}'", "$x `a` \\V $V \\\n_END_$_\n[V]"),
    ("cat <<-A; cat << \\B; p {{v}}\n\t'{{v}}\n\tA\n\"{{v}}\nB\np {{v}}", "'V\n\"V\n[V][V]"),
    ("p \"$(cat <<\"EOF\"\n{{v}}.\nEOF\n)\" {{v}}", "[V.][V]"),
    ("p $(( ({{index}} + 1) << 1 )) {{index}}>&1\np {{v}}", "[16][7][V]"),
    ("case {{v}} in {{v}}x) ;; {{v}}) p same;; esac", "[same]"),
];

fn params(value: &str) -> Params {
    vec![("v".to_owned(), value.to_owned())]
}

fn run(shell: &str, script: &str, value: &str) -> process::Output {
    let values = Values { index: TaskIndex(7), params: &params(value) };
    let argv = values.argv(&Command::Shell(format!("p() {{ printf '[%s]' \"$@\"; }}\n{script}")));
    process::Command::new(shell).args(&argv[1..]).envs(values.variables()).output().unwrap()
}

fn assert_prints(script: &str, value: &str, expected: &str) {
    for shell in ["/bin/sh", "bash"] {
        let output = run(shell, script, value);
        let [stdout, stderr] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
        assert_eq!(stdout, expected.replace('V', value), "{shell}: {script:?} with {value:?}: {stderr}");
    }
}

#[test]
fn a_value_is_text_everywhere_in_a_script() {
    for (script, expected) in SCRIPTS {
        for value in NASTY {
            assert_prints(script, value, expected);
        }
    }
}

#[test]
fn random_values_are_text_in_random_scripts() {
    let mut random = fastrand::Rng::with_seed(5);
    for _ in 0..100 {
        let value: String = (0..3).map(|_| NASTY[random.usize(..NASTY.len())]).collect();
        let chosen: Vec<_> = (0..3).map(|_| SCRIPTS[random.usize(..SCRIPTS.len())]).collect();
        let script: String = chosen.iter().map(|(script, _)| format!("{script}\n")).collect();
        let expected: String = chosen.iter().map(|(_, expected)| *expected).collect();
        assert_prints(&script, &value, &expected);
    }
}

#[test]
fn arithmetic_takes_whole_numbers_and_nothing_else() {
    assert_prints("p $(( {{v}} * 2 ))", "-21", "[-42]");
    for shell in ["/bin/sh", "bash"] {
        let output = run(shell, "p $(( {{v}} ))", "a[$(echo broken >&2)]");
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && stderr.contains("not a whole number") && !stderr.contains("broken"));
    }
}

#[test]
fn no_script_however_broken_holds_a_value() {
    let pieces =
        ["{{v}}", "'", "\"", "`", "\\", "$", "$(", "$((", "${", ")", "}", "<<", "E", "\n", " ", "#", "é", "case "];
    let values = Values { index: TaskIndex(0), params: &params("SECRET") };
    let mut random = fastrand::Rng::with_seed(6);
    let short = (0..20_000).map(|_| (0..12).map(|_| pieces[random.usize(..pieces.len())]).collect::<String>());
    let deep = ["$(", "\"${x:-", "$(cat <<E\n"].map(|opener| opener.repeat(5000) + "{{v}}");
    for script in short.chain(deep) {
        assert!(!values.argv(&Command::Shell(script))[2].contains("SECRET"));
    }
}

#[test]
fn a_list_is_filled_in_once_and_other_braces_stay() {
    let values = Values { index: TaskIndex(7), params: &params("{{index}} x") };
    let words = ["{{v}}", "{{{index}}}", "{{.Name}} {{ v }} {v} {{v", ""].map(String::from);
    assert_eq!(values.argv(&Command::List(words.into())), ["{{index}} x", "{7}", "{{.Name}} {{ v }} {v} {{v", ""]);
}

#[test]
fn a_value_in_a_pattern_matches_only_itself() {
    for value in ["*", "?", "[a]", "{a,b}", "a,b", "\\a", "]["] {
        let pattern = Values { index: TaskIndex(0), params: &params(value) }.pattern("{x,{{v}}}.*");
        let glob = globset::Glob::new(&pattern).unwrap().compile_matcher();
        assert!(glob.is_match(format!("{value}.txt")) && !glob.is_match("a.txt"), "{pattern}");
    }
}

#[test]
fn variables_are_named_in_upper_case() {
    let variables =
        Values { index: TaskIndex(3), params: &vec![("learning-rate 2".into(), "1.10".into())] }.variables();
    let expected = [("MUSTER_TASK_INDEX", "3"), ("MUSTER_PARAM_LEARNING_RATE_2", "1.10")];
    assert_eq!(variables, expected.map(|(name, value)| (name.to_owned(), value.to_owned())));
}
