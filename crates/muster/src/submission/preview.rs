//! `--dry-run`.

use muster_model::{Command, EndsWith, Volume, template::Values};
use serde_json::json;

use super::{PREVIEW_TASKS, Submission};
use crate::{
    cli::Form,
    failure::{Exit, Result},
    terminal::{self, print_line, text},
};

impl Submission {
    pub fn preview(&self, form: Form) -> Result {
        let spec = self.spec();
        let tasks = spec.indexes.count();
        if form.json {
            let first = self.first_tasks().map(|(index, params)| {
                let command = Values { index, params: &params }.argv(&spec.run.command);
                json!({"index": index, "command": command, "params": params.into_iter().collect::<serde_json::Value>()})
            });
            terminal::print_json(&json!({"name": spec.name, "tasks": tasks, "first": first.collect::<Vec<_>>()}))?;
            return Ok(Exit::Success);
        }

        let each = if tasks == 1 { "" } else { " each" };
        let (member, what) = match spec.gang {
            Some(_) => ("rank", format!("a gang on {}", text::count(tasks, "node"))),
            None => ("task", text::count(tasks, "task")),
        };
        print_line(format!("{}: {what} with {}{each}", spec.name, spec.needs.resources))?;
        if spec.gang == Some(EndsWith::Leader) {
            print_line("ends when rank 0 has succeeded")?;
        }
        if let Some(rule) = &spec.early_stopping {
            let rungs = rule.rungs().take_while(|step| rule.max_step.is_none_or(|last| *step < last));
            let rungs: Vec<_> = rungs
                .take(6)
                .enumerate()
                .map(|(at, step)| if at < 5 { step.to_string() } else { "...".into() })
                .collect();
            let (factor, rungs) = (rule.reduction_factor, rungs.join(", "));
            print_line(format!(
                "early stopping: 1 in {factor} go on at {} {rungs}, by {} {}",
                rule.step, rule.goal, rule.metric
            ))?;
        }
        if let Some(line) = super::script::summary(spec) {
            print_line(line)?;
        }
        if let Some(model) = &spec.needs.gpu_model {
            print_line(format!("GPU model: {model}"))?;
        }
        if let (Some(survey), Some(folder)) = (&self.survey, &self.job.upload) {
            print_line(format!(
                "upload: {} ({}) from {folder}",
                text::count(survey.files() as u64, "file"),
                survey.size()
            ))?;
        }
        if let Some(workdir) = &spec.run.workdir {
            print_line(format!("workdir: {workdir}"))?;
        }
        for (path, url) in &spec.run.inputs {
            print_line(format!("input: {path} from {url}"))?;
        }
        if let Some(url) = &spec.run.output_to {
            print_line(format!("outputs to: {url}"))?;
        }
        if let Some(url) = &spec.run.checkpoint_to {
            print_line(format!("checkpoints to: {url}"))?;
        }
        if let Some(image) = &spec.run.image {
            print_line(format!("image: {image}"))?;
        }
        for Volume { host, container, read_only } in &spec.run.volumes {
            print_line(format!("volume: {host} at {container}{}", if *read_only { ", read-only" } else { "" }))?;
        }
        for (index, params) in self.first_tasks() {
            print_line(format!(
                "  {member} {index}: {}",
                command_line(&Values { index, params: &params }, &spec.run.command)
            ))?;
        }
        if tasks > PREVIEW_TASKS {
            print_line(format!("  and {} more", text::number(tasks - PREVIEW_TASKS)))?;
        }
        print_line("nothing was submitted")?;
        Ok(Exit::Success)
    }
}

/// As one would type it, after the variables that carry a shell string's values.
fn command_line(values: &Values, command: &Command) -> String {
    let argv = values.argv(command);
    let used = values.variables().into_iter().filter(|(name, _)| argv.iter().any(|word| word.contains(name)));
    let assignments = used.map(|(name, value)| format!("{name}={}", word(&value)));
    assignments.chain(argv.iter().map(|argument| word(argument))).collect::<Vec<_>>().join(" ")
}

/// A terminal would obey a carriage return or an escape, and so show another command than the one that runs.
fn word(text: &str) -> String {
    if !text.contains(|character: char| character.is_control() && !matches!(character, '\n' | '\t')) {
        return text::shell_word(text).into_owned();
    }
    let escape = |character: char| match character {
        '\n' | '\r' | '\t' | '\\' | '\'' => character.escape_default().to_string(),
        _ if character.is_control() => character.to_string().bytes().map(|byte| format!("\\{byte:03o}")).collect(),
        _ => character.to_string(),
    };
    format!("$'{}'", text.chars().map(escape).collect::<String>())
}
