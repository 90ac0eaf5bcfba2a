//! What is allowed in a job, but is probably not what its author meant.

use std::collections::BTreeSet;

use crate::{
    Command, JobSpec, TaskIndex,
    each::LINE,
    template::{
        INDEX, Values, placeholders,
        shell::{self, Doubt},
        variable_name,
    },
    wording::{nearest, quoted},
};

const SHELLS: [&str; 6] = ["sh", "bash", "dash", "ash", "ksh", "zsh"];
/// Of each kind. It also bounds the search for near misses.
const MOST: usize = 20;

/// One line each. `columns` are those of the job's `each`, if it has one.
pub fn warnings(spec: &JobSpec, columns: &[String]) -> Vec<String> {
    let swept = spec.sweep.as_ref().map(|sweep| sweep.names());
    let (run, columns) = (&spec.run, swept.as_deref().unwrap_or(columns));
    let mut warnings = match &run.command {
        Command::List(words) => own_shell(words, columns),
        Command::Shell(script) => doubts(script, columns),
    };
    let templates = super::columns::templates(run);
    warnings.extend(super::data::warning(spec, columns));
    let names: BTreeSet<_> = templates.flat_map(|template| placeholders(template)).map(|(_, name)| name).collect();
    let unknown = names.into_iter().filter(|name| *name != INDEX && !columns.iter().any(|column| column == name));
    warnings.extend(unknown.take(MOST).filter_map(|name| near_miss(name, columns)));
    if let Some(number) =
        columns.iter().find(|name| name.starts_with(|c: char| c.is_ascii_digit()) && name.parse::<f64>().is_ok())
    {
        warnings
            .push(format!("a column is named {}; the first row is read as the header, and is no task", quoted(number)));
    }
    if let Some(volume) = run.volumes.iter().find(|volume| volume.read_only && run.image.is_none()) {
        warnings
            .push(format!("the job has no image, so nothing keeps its tasks from writing to {}", quoted(&volume.host)));
    }
    let replaced =
        crate::gangs::TORCH_VARIABLES.iter().filter(|name| spec.gang.is_some() && run.env.contains_key(**name));
    warnings.extend(replaced.map(|name| format!("Muster sets {name} in a gang, so the value in `env` is not used")));
    warnings
}

fn braced(name: &str) -> String {
    ["{{", &name.replace(char::is_control, "?"), "}}"].concat()
}

/// The script in `[sh, -c, SCRIPT]`, also behind `env` or with further options.
fn script_in(words: &[String]) -> Option<&String> {
    let shell = words.iter().position(|word| word.rsplit('/').next().is_some_and(|name| SHELLS.contains(&name)))?;
    let is_dash_c = |word: &&String| word.starts_with('-') && !word.starts_with("--") && word.contains('c');
    words[shell..].iter().skip_while(|word| !is_dash_c(word)).find(|word| !word.starts_with('-'))
}

fn own_shell(words: &[String], columns: &[String]) -> Vec<String> {
    let names: BTreeSet<_> =
        script_in(words).into_iter().flat_map(|script| placeholders(script)).map(|(_, name)| name).collect();
    let used = columns.iter().filter(|column| names.contains(column.as_str())).take(MOST);
    used.map(|name| {
        let (placeholder, variable) = (braced(name), variable_name(name));
        format!("{placeholder} is pasted into a shell's script, which may run its value as code; write \"${variable}\" there")
    })
    .collect()
}

fn doubts(script: &str, columns: &[String]) -> Vec<String> {
    let params = columns.iter().map(|column| (column.clone(), String::new())).collect();
    let doubts = BTreeSet::from_iter(shell::rewrite(script, &Values { index: TaskIndex(0), params: &params }).doubts);
    let describe = |doubt| match doubt {
        Doubt::Arithmetic(name) => format!(
            "{} is in shell arithmetic, where it is not text: anything but a whole number fails, and 010 is octal",
            braced(&name)
        ),
        Doubt::DollarQuote(name) => {
            format!("{} is inside $'...', which shells read differently; move it out of those quotes", braced(&name))
        }
        Doubt::TooDeep => "the command is nested too deeply for every {{...}} in it to be replaced".to_owned(),
    };
    doubts.into_iter().take(MOST).map(describe).collect()
}

fn near_miss(name: &str, columns: &[String]) -> Option<String> {
    let known = || [INDEX].into_iter().chain(columns.iter().map(String::as_str));
    let left_alone = format!("{} is not a parameter and stays as it is", braced(name));
    match nearest(name, known())? {
        (meant, edits) if edits <= (meant.len() / 3).min(2) => {
            Some(format!("{left_alone}; did you mean {}?", braced(meant)))
        }
        // Without parameters, or with more than a word in them, the braces are likely some other program's.
        _ if name != LINE && (columns.is_empty() || !is_word(name)) => None,
        _ => {
            let has = known().take(MOST).map(braced).collect::<Vec<_>>().join(", ");
            let advice = if columns == [LINE] { "; a file with columns must end in .csv, .tsv or .jsonl" } else { "" };
            Some(format!("{left_alone}; this job has {has}{advice}"))
        }
    }
}

fn is_word(name: &str) -> bool {
    name.starts_with(char::is_alphabetic) && name.chars().all(|c| c.is_alphanumeric() || matches!(c, '_' | '-'))
}
