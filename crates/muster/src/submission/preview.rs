//! `--dry-run`.

use muster_model::{EndsWith, TaskIndex, Volume, template::Values};
use serde_json::json;

use super::{PREVIEW_TASKS, Submission};
use crate::{
    cli::Form,
    failure::{Exit, Result},
    slurm::preview::Launch,
    terminal::{self, print_line, text},
};

impl Submission {
    pub fn preview(&self, form: Form) -> Result {
        let spec = self.spec();
        let tasks = spec.indexes.count();
        if form.json {
            let first = self.first_tasks().map(|(index, params)| {
                let values = Values { index, params: &params };
                let (command, (script, launch)) = (values.argv(&spec.run.command), self.command(&values));
                let params: serde_json::Value = params.into_iter().collect();
                let mut task = json!({"index": index, "command": command, "params": params});
                if launch.is_some() {
                    task["script"] = script.into();
                }
                task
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
        let (index, params) = self.first_tasks().next().unwrap_or_default();
        if let (_, Some(launch)) = self.command(&Values { index, params: &params }) {
            self.describe_script(&launch)?;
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
            let values = Values { index, params: &params };
            let line = match self.command(&values) {
                (argv, Some(_)) if argv.is_empty() => "waits for srun".to_owned(),
                (argv, Some(Launch { is_array: true, .. })) => {
                    format!("SLURM_ARRAY_TASK_ID={index} {}", command_line(&values, &argv))
                }
                (argv, _) => command_line(&values, &argv),
            };
            print_line(format!("  {member} {index}: {line}"))?;
        }
        if tasks > PREVIEW_TASKS {
            print_line(format!("  and {} more", text::number(tasks - PREVIEW_TASKS)))?;
        }
        print_line("nothing was submitted")?;
        Ok(Exit::Success)
    }

    /// For a batch script, that is what its launcher starts: the script on rank 0, and nothing yet on the others.
    fn command(&self, values: &Values) -> (Vec<String>, Option<Launch>) {
        let (spec, path) = (self.spec(), self.script.as_deref().unwrap_or("SCRIPT"));
        let argv = values.argv(&spec.run.command);
        match Launch::of(spec, &argv, path) {
            Some(launch) if spec.gang.is_some() && values.index != TaskIndex(0) => (Vec::new(), Some(launch)),
            Some(launch) => (launch.argv.clone(), Some(launch)),
            None => (argv, None),
        }
    }

    /// What else the directives became.
    fn describe_script(&self, launch: &Launch) -> Result<()> {
        let (spec, mut parts) = (self.spec(), vec![format!("batch script: {}", launch.first_line)]);
        parts.extend(spec.run.timeout.map(|limit| format!("timeout {limit}")));
        parts.extend(spec.max_parallel.map(|most| format!("{most} at once")));
        parts.extend(spec.needs.pool.iter().map(|pool| format!("in pool {pool}")));
        parts.extend(spec.after.iter().map(|job| format!("after job {job}")));
        print_line(parts.join(", "))?;
        let errors = launch.error.as_ref().map(|pattern| format!(", errors: {}", word(pattern))).unwrap_or_default();
        print_line(format!("output: {}{errors}", word(&launch.output)))
    }
}

/// As one would type it, after the variables that carry a shell string's values.
fn command_line(values: &Values, argv: &[String]) -> String {
    let used = values.variables().into_iter().filter(|(name, _)| argv.iter().any(|word| word.contains(name)));
    let assignments = used.map(|(name, value)| format!("{name}={}", word(&value)));
    assignments.chain(argv.iter().map(|argument| word(argument))).collect::<Vec<_>>().join(" ")
}

/// A terminal would obey a control character, or be given a space for it, and so show another command than the one that runs.
fn word(text: &str) -> String {
    if !text.contains(char::is_control) {
        return text::shell_word(text).into_owned();
    }
    let escape = |character: char| match character {
        '\n' | '\r' | '\t' | '\\' | '\'' => character.escape_default().to_string(),
        _ if character.is_control() => character.to_string().bytes().map(|byte| format!("\\{byte:03o}")).collect(),
        _ => character.to_string(),
    };
    format!("$'{}'", text.chars().map(escape).collect::<String>())
}
