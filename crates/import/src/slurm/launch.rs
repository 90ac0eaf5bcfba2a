//! The command and the variables by which an ordinary task runs a batch script.

use muster_model::JobSpec;

use super::Batch;

/// A keeper starts the task, so this is the node's own `muster`, wherever it is installed.
pub const LAUNCHER: [&str; 2] = ["/proc/self/exe", "slurm-script"];
/// Holds the script's text, after [`protect`].
pub const SCRIPT_VARIABLE: &str = "MUSTER_SLURM_SCRIPT";
/// Lists, with commas, the other variables whose values have been through [`protect`].
pub const PROTECTED_VARIABLE: &str = "MUSTER_SLURM_PROTECTED";

/// Breaks up each `{{`, so that nothing in a script is taken for a template.
pub fn protect(script: &str) -> String {
    let mut text = String::with_capacity(script.len());
    for c in script.chars() {
        if matches!(c, '{' | '\\') && text.ends_with('{') {
            text.push('\\');
        }
        text.push(c);
    }
    text
}

pub fn restore(protected: &str) -> String {
    protected.replace("{\\", "{")
}

/// Whether a job may fill something into the text.
pub fn is_template(text: &str, has_parameters: bool) -> bool {
    text.contains(if has_parameters { "{{" } else { "{{index}}" })
}

/// Gives the variable that tells the launcher. An earlier release's launcher restores no value, so only those that need it
/// are protected.
pub fn protect_values<'a>(
    variables: impl Iterator<Item = (&'a String, &'a mut String)>,
    has_parameters: bool,
) -> Option<(String, String)> {
    let mut names = Vec::new();
    for (name, value) in variables.filter(|(_, value)| is_template(value, has_parameters)) {
        *value = protect(value);
        names.push(name.as_str());
    }
    (!names.is_empty()).then(|| (PROTECTED_VARIABLE.to_owned(), names.join(",")))
}

impl Batch {
    /// `spec` is the job as it will run, so that flags count.
    pub fn command(&self, spec: &JobSpec, arguments: &[String]) -> Vec<String> {
        let mut words = Vec::from(LAUNCHER.map(String::from));
        words.extend(self.launcher_flags.iter().cloned());
        let has_warning = self.launcher_flags.iter().any(|flag| flag.starts_with("--signal="));
        words.extend(spec.run.timeout.filter(|_| has_warning).map(|limit| format!("--timeout={limit}")));
        if !arguments.is_empty() {
            words.push("--".to_owned());
            words.extend_from_slice(arguments);
        }
        if words.iter().any(|word| word.contains("{{")) {
            words = words.iter().map(|word| protect(word)).collect();
            words.insert(LAUNCHER.len(), "--protected".to_owned());
        }
        words
    }

    /// The `SLURM_*` that are known before the job has an id and nodes.
    pub fn variables(&self, spec: &JobSpec, is_array: bool) -> Vec<(String, String)> {
        let (shape, resources) = (&self.shape, spec.needs.resources);
        let on_node = u64::from(shape.tasks.map_or(1, |tasks| tasks.div_ceil(shape.nodes)));
        let cpus = resources.cpus.0.div_ceil(1000).max(on_node);
        let gpus = resources.gpus.0.div_ceil(1000);
        let above_zero = |number: u64| (number > 0).then_some(number);
        let mut numbers = vec![
            ("NTASKS", shape.tasks.map(u64::from)),
            ("NTASKS_PER_NODE", shape.tasks_per_node.map(u64::from)),
            ("CPUS_ON_NODE", Some(cpus)),
            (
                "CPUS_PER_TASK",
                shape.cpus_per_task.map(|asked| if cpus == shape.cpus { asked.into() } else { cpus / on_node }),
            ),
            ("GPUS_ON_NODE", above_zero(gpus)),
            ("GPUS_PER_NODE", above_zero(gpus)),
            (
                "GPUS_PER_TASK",
                shape
                    .gpus_per_task
                    .and_then(|asked| above_zero(if gpus == shape.gpus { asked.into() } else { gpus / on_node })),
            ),
            ("GPUS", above_zero(gpus * u64::from(shape.nodes)).filter(|_| shape.counts_all_gpus)),
            ("MEM_PER_CPU", above_zero((resources.memory.0 >> 20) / cpus).filter(|_| shape.has_memory_per_cpu)),
            ("MEM_PER_NODE", above_zero(resources.memory.0 >> 20)),
        ];
        if is_array {
            let index = |position| spec.indexes.at(position).map(|index| u64::from(index.0));
            let count = spec.indexes.count();
            let step = spec.indexes.runs().next().filter(|run| run.count == count).map_or(1, |run| run.step);
            numbers.extend([
                ("ARRAY_TASK_COUNT", Some(count.into())),
                ("ARRAY_TASK_MIN", index(0)),
                ("ARRAY_TASK_MAX", index(count.saturating_sub(1))),
                ("ARRAY_TASK_STEP", Some(step.into())),
            ]);
        }
        let texts = [("JOB_NAME", Some(spec.name.clone())), ("JOB_PARTITION", spec.needs.pool.clone())];
        let numbers = numbers.into_iter().map(|(name, number)| (name, number.map(|number| number.to_string())));
        texts.into_iter().chain(numbers).filter_map(|(name, value)| Some((format!("SLURM_{name}"), value?))).collect()
    }
}
