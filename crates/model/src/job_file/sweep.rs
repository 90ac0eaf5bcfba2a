//! The keys `grid`, `random` and `early_stopping`.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::{Value as Json, json};

use super::{JobFileError, field::Field, rows};
use crate::{
    Goal, IndexSet, JobSpec,
    document::Value,
    each::columns,
    early_stopping::EarlyStopping,
    limits,
    sweep::{Random, Range, Sweep},
    wording::{most_like, number, quoted},
};

type Result<T> = std::result::Result<T, JobFileError>;

pub const RANGES: &[&str] = &["uniform", "log_uniform", "integer", "choice"];
pub const RULE_KEYS: &[&str] = &["metric", "goal", "step", "first_rung", "reduction_factor", "max_step"];
/// To take `min` for granted with one of these in the metric's name would stop the best trials.
const RISING: &[&str] = &["acc", "auc", "f1", "score", "reward", "return", "precision", "recall", "bleu", "iou", "map"];

pub fn grid(field: &Field, spec: &mut JobSpec) -> Result<()> {
    let lists = members(field, "{lr: [0.1, 0.01], layers: [2, 4]}")?;
    let grid =
        lists.into_iter().map(|(name, list)| Ok((name.clone(), values(&name, &list)?))).collect::<Result<_>>()?;
    extend(field, spec, |sweep| sweep.grid = grid)
}

pub fn random(field: &Field, spec: &mut JobSpec) -> Result<()> {
    const EXAMPLE: &str = "{samples: 20, lr: {log_uniform: [0.0001, 0.1]}}";
    let (mut samples, mut seed, mut ranges) = (None, 0, BTreeMap::new());
    for (name, value) in members(field, EXAMPLE)? {
        match name.as_str() {
            "samples" | "seed" if value.node.is_null() => {}
            "samples" | "seed" if value.text().is_err() => {
                let advice = "is one whole number; a parameter needs another name, or a place in `grid`";
                return Err(value.error(format_args!("`{name}` {advice}")));
            }
            "samples" => samples = Some(Field { key: "samples", ..value }.whole(1, limits::TASKS_IN_A_JOB)?),
            "seed" => seed = Field { key: "seed", ..value }.whole(0, u64::MAX)?,
            _ => drop(ranges.insert(name.clone(), range(&name, &value)?)),
        }
    }
    let samples = samples.filter(|_| !ranges.is_empty());
    let samples = samples.ok_or_else(|| field.error(format_args!("give `samples` and a range, like {EXAMPLE}")))?;
    extend(field, spec, |sweep| sweep.random = Some(Random { samples, seed, ranges }))
}

pub fn early_stopping(field: &Field) -> Result<EarlyStopping> {
    let (mut rule, mut goal) = (EarlyStopping::new("", Goal::Min), None);
    for (key, value) in members(field, "{metric: loss, goal: min}")? {
        let Some(&key) = RULE_KEYS.iter().find(|known| **known == key) else {
            let (nearest, all) = (most_like(&key, RULE_KEYS), RULE_KEYS.join(", "));
            return Err(value.error(format_args!("unknown key {}; of {all}, `{nearest}` is nearest", quoted(&key))));
        };
        let value = Field { key, ..value };
        match key {
            _ if value.node.is_null() => {}
            "metric" => rule.metric = super::keys::name(&value)?,
            "goal" => goal = Some(value.parse()?),
            "step" => rule.step = super::keys::name(&value)?,
            "first_rung" => rule.first_rung = value.whole(1, u64::MAX)?,
            "reduction_factor" => rule.reduction_factor = value.whole(2, 1000)?,
            _ => rule.max_step = Some(value.whole(1, u64::MAX)?),
        }
    }
    let name = rule.metric.to_lowercase();
    let flaw = if name.is_empty() {
        "name the `metric` by which trials are compared".to_owned()
    } else if goal.is_none() && RISING.iter().any(|word| name.contains(word)) {
        format!("more may be better for {}; say `goal: max` or `goal: min`", quoted(&rule.metric))
    } else if rule.step.parse::<f64>().is_ok() || rule.step == rule.metric {
        "`step` is the name of the value that says how far a trial has come, such as epoch".to_owned()
    } else if rule.max_step.is_some_and(|last| last <= rule.first_rung) {
        "`max_step` is not past `first_rung`, so no trial could be stopped".to_owned()
    } else {
        return Ok(EarlyStopping { goal: goal.unwrap_or(Goal::Min), ..rule });
    };
    Err(field.error(flaw))
}

pub fn write_random(Random { samples, seed, ranges }: &Random) -> Json {
    let ranges = ranges.iter().map(|(name, range)| (name.as_str(), json!(range)));
    ranges.chain([("samples", json!(samples)), ("seed", json!(seed))]).collect()
}

fn members(field: &Field, example: &str) -> Result<Vec<(String, Field)>> {
    let members = field.members().filter(|members| !members.is_empty());
    members.ok_or_else(|| field.error(format_args!("write a map, like {example}")))
}

fn extend(field: &Field, spec: &mut JobSpec, change: impl FnOnce(&mut Sweep)) -> Result<()> {
    let sweep = Arc::make_mut(spec.sweep.get_or_insert_default());
    change(sweep);
    columns::check(&sweep.names()).map_err(|cause| field.error(cause.replace("column", "parameter")))?;
    let Some(tasks) = u32::try_from(sweep.tasks()).ok().filter(|tasks| *tasks <= limits::TASKS_IN_A_JOB) else {
        let cause = format!("the sweep has more than the limit of {} tasks in a job", number(limits::TASKS_IN_A_JOB));
        return Err(JobFileError { too_large: true, ..field.error(cause) });
    };
    let choices = sweep.random.iter().flat_map(|random| random.ranges.values());
    let choices = choices.filter_map(|range| if let Range::Choice(values) = range { Some(values) } else { None });
    let longest = sweep.grid.values().chain(choices).filter_map(|values| values.iter().map(String::len).max());
    if longest.sum::<usize>() as u64 > limits::EACH_ROW.0 {
        let cause = format!("a task's parameters can be longer than the limit of {}", limits::EACH_ROW);
        return Err(JobFileError { too_large: true, ..field.error(cause) });
    }
    spec.indexes = IndexSet::counting(tasks);
    Ok(())
}

/// One value is not taken for a list of one: it may be `0.1, 0.01` without its brackets.
fn values(name: &str, list: &Field) -> Result<Vec<String>> {
    if !matches!(&list.node.value, Value::List(items) if !items.is_empty()) {
        return Err(list.error(format_args!("{} needs a list of one or more values, like [1, 2]", quoted(name))));
    }
    list.items().iter().map(rows::text).collect()
}

fn range(name: &str, field: &Field) -> Result<Range> {
    let members = field.members();
    let Some([(kind, list)]) = members.as_deref() else {
        let kinds = "{uniform: [0, 1]}, {log_uniform: [0.001, 1]}, {integer: [1, 8]} or {choice: [a, b]}";
        return Err(field.error(format_args!("{} needs one range: {kinds}", quoted(name))));
    };
    let bad = |cause: &str| list.error(format_args!("the range of {} {cause}", quoted(name)));
    let kind = kind.replace('-', "_");
    if !RANGES.contains(&kind.as_str()) {
        return Err(bad(&format!("is {}, which is not one of {}", quoted(&kind), RANGES.join(", "))));
    }
    if kind == "choice" {
        return Ok(Range::Choice(values(name, list)?));
    }
    let items = list.items();
    let [low, high] = items.as_slice() else { return Err(bad("needs its two ends, like [1, 8]")) };
    let ends = [low.text()?.trim(), high.text()?.trim()];
    let backwards = || bad("ends below its start; write the lower end first");
    if kind == "integer" {
        let [low, high] = ends.map(|end| end.parse().map_err(|_| bad(&format!("has {}: no integer", quoted(end)))));
        let (low, high) = (low?, high?);
        return if low <= high { Ok(Range::Integer([low, high])) } else { Err(backwards()) };
    }
    let finite = |end: &str| end.parse().ok().filter(|end: &f64| end.is_finite());
    let [low, high] = ends.map(|end| finite(end).ok_or_else(|| bad(&format!("has {}: no number", quoted(end)))));
    match (low?, high?) {
        (low, high) if low > high => Err(backwards()),
        _ if kind == "uniform" => Ok(Range::Uniform(ends.map(str::to_owned))),
        (low, _) if low <= 0.0 => Err(bad("must lie above 0; give the values themselves, not their exponents")),
        _ => Ok(Range::LogUniform(ends.map(str::to_owned))),
    }
}

#[cfg(test)]
mod tests {
    use crate::{
        JobSpec, TaskIndex,
        job_file::{JobDraft, to_json},
    };

    fn read(keys: &str) -> Result<JobSpec, String> {
        let job = JobDraft::parse("job.yaml", format!("command: x\n{keys}").as_bytes()).and_then(JobDraft::finish);
        job.map(|job| job.spec).map_err(|error| error.to_string())
    }

    #[test]
    fn a_sweep_reads_back_from_the_json_that_is_sent() {
        let spec = read(
            "grid: {z: [007, no, [1, 2]], a: [1.10]}\n\
             random: {samples: 5, seed: 18446744073709551615, u: {uniform: [-1, 1]}, l: {log-uniform: [1e-4, .1]}, \
               i: {integer: [-2, 2]}, c: {choice: [x, 01]}}\n\
             early_stopping: {metric: acc, goal: max, step: epoch, max_step: 9}",
        )
        .unwrap();
        let again = JobDraft::parse("job.json", to_json(&spec).to_string().as_bytes()).unwrap().finish().unwrap();
        assert_eq!((spec.indexes.count(), &again.spec), (15, &spec));
    }

    #[test]
    fn the_largest_grid_is_only_its_lists() {
        let lists: Vec<_> = ('a'..='g').map(|name| format!("{name}: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]")).collect();
        let spec = read(&format!("grid: {{{}}}", lists.join(", "))).unwrap();
        let params = spec.sweep.unwrap().params(TaskIndex(9_876_543));
        assert_eq!(params.into_iter().map(|(_, value)| value).collect::<String>(), "9876543");
        let past = read(&format!("grid: {{{}, h: [0, 1]}}", lists.join(", ")));
        assert!(past.unwrap_err().contains("limit of 10,000,000 tasks"));
    }

    #[test]
    fn an_error_gives_the_line_and_the_cause() {
        for (keys, expected) in [
            ("grid:\n  a: [1]\n  b: 1, 2", r#":4: grid: "b" needs a list"#),
            ("grid: {a: []}", "one or more values"),
            ("grid: {index: [1]}", r#"a parameter is named "index""#),
            ("grid: {a: [1]}\narray: 1-2", "array and grid both"),
            ("grid: {a: [1]}\nrandom: {samples: 2, a: {choice: [1]}}", r#":3: random: parameter "a" is repeated"#),
            ("random: {a: {choice: [1]}}", "give `samples`"),
            ("random:\n  samples: 0", ":3: samples:"),
            ("random: {samples: 2, seed: {integer: [1, 9]}}", "needs another name"),
            ("random:\n  samples: 2\n  a: [1, 2]", r#":4: random: "a" needs one range"#),
            ("random: {samples: 2, a: {normal: [0, 1]}}", "not one of uniform"),
            ("random: {samples: 2, a: {uniform: [0,5, 1]}}", "two ends"),
            ("random: {samples: 2, a: {uniform: [2, 1]}}", "lower end first"),
            ("random: {samples: 2, a: {uniform: [0, inf]}}", "no number"),
            ("random: {samples: 2, a: {integer: [1, 2.5]}}", "no integer"),
            ("random: {samples: 2, a: {log_uniform: [-4, -1]}}", "not their exponents"),
            ("early_stopping: {goal: min}", "name the `metric`"),
            ("early_stopping: {metric: val_accuracy}", "say `goal: max`"),
            ("early_stopping: {metric: loss, step: 100}", "`step` is the name"),
            ("early_stopping:\n  metric: loss\n  first_rng: 2", ":4: early_stopping: unknown key"),
            ("early_stopping: {metric: loss, reduction_factor: 1}", "reduction_factor:"),
            ("early_stopping: {metric: loss}\nnodes: 2", "early_stopping and nodes"),
        ] {
            let error = read(keys).unwrap_err();
            assert!(error.contains(expected), "{keys}: {error}");
        }
    }
}
