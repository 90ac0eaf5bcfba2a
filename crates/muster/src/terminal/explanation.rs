//! An answer of `why`, as lines: the thing, the evidence, and the next step.

use muster_protocol::api::{Example, Failures, Why};

use super::text;

pub fn lines(why: &Why) -> Vec<String> {
    let indented = |sentence: &String| format!("  {sentence}");
    let mut lines = vec![why.summary.clone()];
    lines.extend(why.evidence.iter().map(indented));
    lines.extend(why.failures.iter().flat_map(failures));
    lines.extend(why.next.iter().map(indented));
    lines
}

pub fn failures(group: &Failures) -> Vec<String> {
    let Example { task, attempt, node, last_lines } = &group.example;
    let tries = if *attempt > 1 { format!(", attempt {attempt}") } else { String::new() };
    let cause = if group.outcome.is_own_failure() {
        group.cause.clone()
    } else {
        format!("{}: {}", group.outcome, group.cause)
    };
    let member = if group.of_gang { "rank" } else { "task" };
    let heading = match group.count {
        1 => format!("  {member} {task}: {cause} (on {node}{tries})"),
        count => format!("  {}: {cause} (such as {member} {task} on {node}{tries})", text::count(count, "attempt")),
    };
    [heading].into_iter().chain(last_lines.iter().map(|line| format!("    | {line}"))).collect()
}
