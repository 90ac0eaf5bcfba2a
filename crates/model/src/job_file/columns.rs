//! How the names in a job's templates meet the columns of its `each`.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use crate::{
    Command, JobSpec, RunSpec,
    template::{INDEX, fill, placeholders, variable_name},
};

/// A name without its letter case, and with one spelling of the gap between two words.
fn folded(name: &str) -> String {
    name.to_lowercase().replace(|c: char| c.is_whitespace() || c == '-', "_")
}

pub(super) fn templates(run: &RunSpec) -> impl Iterator<Item = &String> {
    let command = match &run.command {
        Command::List(words) => words.as_slice(),
        Command::Shell(script) => std::slice::from_ref(script),
    };
    let templates = command.iter().chain(run.env.values()).chain(&run.workdir).chain(&run.outputs);
    templates.chain(run.inputs.keys()).chain(run.inputs.values()).chain(&run.output_to)
}

/// Whether the job refers to a column of this name, by a template or by its variable.
pub fn uses_column(spec: &JobSpec, column: &str) -> bool {
    let (name, variable) = (folded(column), variable_name(column));
    let has_variable = |text: &str| text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').any(|w| w == variable);
    let has_name = |text: &str| placeholders(text).any(|(_, used)| used != INDEX && folded(used) == name);
    column != INDEX && templates(&spec.run).any(|text| has_name(text) || has_variable(text))
}

/// Turns `{{file_name}}` into `{{File Name}}` if the header has it so. Nodes then need to know only exact names.
pub fn respell(spec: &mut JobSpec, columns: &[String]) {
    let by_name: BTreeMap<_, _> = columns.iter().map(|column| (folded(column), column)).collect();
    let exact: BTreeSet<_> = columns.iter().map(String::as_str).chain([INDEX]).collect();
    let spelling = |used: &str| {
        let column = by_name.get(&folded(used)).filter(|_| !exact.contains(used))?;
        Some(["{{", column, "}}"].concat())
    };
    let run = Arc::make_mut(&mut spec.run);
    let inputs = run.inputs.iter().map(|(path, url)| (fill(path, spelling), fill(url, spelling)));
    run.inputs = inputs.collect();
    let command = match &mut run.command {
        Command::List(words) => words.as_mut_slice(),
        Command::Shell(script) => std::slice::from_mut(script),
    };
    let templates = command.iter_mut().chain(run.env.values_mut()).chain(&mut run.workdir).chain(&mut run.outputs);
    for template in templates.chain(&mut run.output_to) {
        *template = fill(template, spelling);
    }
}
