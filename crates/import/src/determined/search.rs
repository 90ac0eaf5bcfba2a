//! Hyperparameters and the searcher, as variables, a sweep and early stopping.

use std::collections::BTreeMap;

use muster_model::template::variable_name;

use crate::{ImportError, Yaml, secrets, tree::At, variables::Variables};

type Keys = Vec<(&'static str, Yaml)>;

const KINDS: [&str; 5] = ["const", "int", "double", "log", "categorical"];
const MOST_POINTS: u32 = 10_000;

/// The keys of the sweep, or none for one trial, and the names of its parameters. Every hyperparameter becomes a variable.
pub fn read(root: &At, variables: &mut Variables) -> Result<(Keys, Vec<String>), ImportError> {
    let searcher = root.get("searcher");
    let method = searcher.get("name").text().unwrap_or("single");
    let halves = matches!(method, "adaptive_asha" | "async_halving" | "adaptive" | "adaptive_simple" | "sync_halving");
    if halves || matches!(method, "single" | "grid" | "random") {
        searcher.get("name").take("the kind of sweep");
    } else {
        searcher.get("name").leave("Muster has no such searcher, so the trials are drawn at random");
    }
    let (mut parameters, mut ranges) = (Vec::new(), Vec::new());
    flatten("", &root.get("hyperparameters"), &mut parameters);
    let mut owners =
        BTreeMap::from_iter(variables.0.iter().map(|(name, _)| (name.clone(), format!("the variable {name}"))));
    let mut searched = Vec::new();
    for (name, at) in parameters {
        let mut claim = |variable: String| match owners.insert(variable.clone(), format!("`{name}`")) {
            Some(other) => Err(at.error(format_args!("{other} and `{name}` would both be {variable}; rename one"))),
            None => Ok(()),
        };
        let variable = variable_name(&format!("_{name}")).replacen("MUSTER_PARAM_", "HPARAM", 1);
        claim(variable.clone())?;
        let kind = at.get("type").text().filter(|kind| KINDS.contains(kind));
        let Some(kind) = kind.filter(|kind| *kind != "const") else {
            let value = if kind.is_some() { at.get("val") } else { at.clone() };
            if kind.is_some() {
                at.get("type").take("env");
            }
            variables.take(&variable, &value);
            continue;
        };
        // These names mean something else in a sweep.
        let name = if ["index", "seed", "samples"].contains(&&*name) { format!("hp_{name}") } else { name.clone() };
        claim(variable_name(&name))?;
        searched.push((variable, format!("{{{{{name}}}}}")));
        at.get("count").leave("only a grid has points");
        let values = if method == "grid" { points(&name, kind, &at)? } else { range(&name, kind, &at)? };
        ranges.push((name, values));
    }
    let names = Vec::from_iter(ranges.iter().map(|(name, _)| name.clone()));
    variables.mark_braces(&names);
    variables.0.extend(searched);

    let mut keys = Keys::new();
    let trials = searcher.get("max_trials");
    if method == "grid" && !ranges.is_empty() {
        keys.push(("grid", Yaml::Map(ranges)));
    } else if !ranges.is_empty() {
        let samples = if method == "single" { Some(1) } else { trials.take_number::<u32>("random.samples") };
        let mut random =
            vec![("samples".to_owned(), samples.map_or_else(|| Yaml::blank("the number of trials"), Yaml::text))];
        let seed = root.get("reproducibility.experiment_seed").take_number::<u64>("random.seed");
        random.extend(seed.map(|seed| ("seed".to_owned(), Yaml::text(seed))));
        keys.push(("random", Yaml::Map([random, ranges].concat())));
    } else if let Some(count @ 2..) = trials.take_number::<u32>("array") {
        keys.push(("array", format!("0-{}", count - 1).into()));
    }
    if halves && !keys.is_empty() {
        keys.extend(early_stopping(&searcher).map(|rule| ("early_stopping", rule)));
    }
    searcher.leave_all(&[
        ("metric smaller_is_better", "no trial is stopped by it; rank them with `muster job results --sort`"),
        (
            "mode bracket_rungs stop_once",
            "Muster has one bracket, as in the mode aggressive, and stops a trial for good",
        ),
        ("source_trial_id source_checkpoint_uuid", "give the checkpoint's files to the job with `inputs`"),
    ]);
    Ok((keys, names))
}

fn flatten<'a>(prefix: &str, map: &At<'a>, parameters: &mut Vec<(String, At<'a>)>) {
    for (key, value) in map.entries() {
        let is_typed = value.get("type").text().is_some_and(|kind| KINDS.contains(&kind));
        if is_typed || value.entries().is_empty() {
            parameters.push((format!("{prefix}{key}"), value));
        } else {
            flatten(&format!("{prefix}{key}."), &value, parameters);
        }
    }
}

fn choices(name: &str, at: &At, to: &str) -> Result<Yaml, ImportError> {
    let hidden =
        |value: String| if secrets::is_secret_choice(name, &value) { secrets::mark(Some(name)) } else { value };
    let values = Yaml::list(at.get("vals").items().iter().map(|value| hidden(value.take_as_text(to))));
    if values.is_empty() { Err(at.error("a categorical hyperparameter needs `vals`")) } else { Ok(values) }
}

fn ends(at: &At, to: &str) -> Result<[f64; 2], ImportError> {
    match ["minval", "maxval"].map(|key| at.get(key).take_number::<f64>(to).filter(|end| end.is_finite())) {
        [Some(low), Some(high)] if low <= high => Ok([low, high]),
        _ => Err(at.error("this hyperparameter needs the numbers `minval` and `maxval`, with the lesser first")),
    }
}

/// The value at a point of the range: for `log`, the range is of exponents.
fn value(kind: &str, at: &At, point: f64, to: &str) -> String {
    let value = match kind {
        "int" => return (point.round() as i64).to_string(),
        "log" => at.get("base").take_number::<f64>(to).unwrap_or(10.0).powf(point),
        _ => point,
    };
    // Twelve digits hide the error of the arithmetic.
    format!("{:?}", format!("{value:.11e}").parse().unwrap_or(value))
}

fn range(name: &str, kind: &str, at: &At) -> Result<Yaml, ImportError> {
    at.get("type").take("random");
    let form = match kind {
        "categorical" => return Ok(Yaml::map([("choice", choices(name, at, "random")?)])),
        "int" => "integer",
        "log" => "log_uniform",
        _ => "uniform",
    };
    Ok(Yaml::map([(form, Yaml::list(ends(at, "random")?.map(|end| value(kind, at, end, "random"))))]))
}

fn points(name: &str, kind: &str, at: &At) -> Result<Yaml, ImportError> {
    at.get("type").take("grid");
    if kind == "categorical" {
        return choices(name, at, "grid");
    }
    let [low, high] = ends(at, "grid")?;
    let count = at.get("count").take_number::<u32>("grid").filter(|count| (1..=MOST_POINTS).contains(count));
    let count = count.ok_or_else(|| {
        at.error(format_args!("in a grid this hyperparameter needs a `count` from 1 to {MOST_POINTS}"))
    })?;
    let share = |step| if count == 1 { 0.5 } else { f64::from(step) / f64::from(count - 1) };
    let mut values = Vec::from_iter((0..count).map(|step| value(kind, at, low + (high - low) * share(step), "grid")));
    values.dedup();
    Ok(Yaml::list(values))
}

fn early_stopping(searcher: &At) -> Option<Yaml> {
    const TO: &str = "early_stopping";
    let metric =
        searcher.get("metric").take(TO).map_or_else(|| Yaml::blank("the metric that compares trials"), Yaml::from);
    let goal = if searcher.get("smaller_is_better").take_flag(TO) == Some(false) { "max" } else { "min" };
    let (step, length) = match searcher.get("max_length").entries().pop() {
        Some((unit, length)) if !searcher.get("max_time").is_set() => (unit, length),
        _ => (
            searcher.get("time_metric").take(TO).unwrap_or("step"),
            searcher.get("max_time").or(searcher.get("max_length")),
        ),
    };
    let divisor =
        searcher.get("divisor").take_number::<f64>(TO).map_or(4, |divisor| (divisor.round() as u64).clamp(2, 1000));
    let mut rule = vec![
        ("metric", metric),
        ("goal", goal.into()),
        ("step", step.into()),
        ("reduction_factor", Yaml::text(divisor)),
    ];
    if let Some(length @ 2..) = length.take_number::<u64>(TO) {
        let rungs = searcher.get("max_rungs").or(searcher.get("num_rungs")).take_number::<u32>(TO).unwrap_or(5);
        // No more rungs than the length, and the trials, can fill.
        let trials = searcher.get("max_trials").number::<u64>().filter(|_| !searcher.get("num_rungs").is_set());
        let halvings = rungs.saturating_sub(1).min(length.min(trials.unwrap_or(length)).max(1).ilog(divisor));
        if halvings == 0 {
            for key in "metric smaller_is_better time_metric max_time max_length divisor max_rungs num_rungs".split(' ')
            {
                searcher.get(key).take_back("the search has one rung, so no trial is stopped");
            }
            return None;
        }
        rule.extend([
            ("first_rung", Yaml::text((length / divisor.pow(halvings)).max(1))),
            ("max_step", Yaml::text(length)),
        ]);
    }
    Some(
        Yaml::map(rule).noted("The program reports `metric` and `step` on one line, and ends by itself at `max_step`."),
    )
}
