//! The entry point, without the launchers that need a Determined master.

use muster_model::blank;

use crate::{shell, tree::At};

const LAUNCHER: &str = "-m determined.launch.";

/// With a comment for it. `slots` is `None` where the GPUs of a node are still to be filled in.
pub fn command(entrypoint: &At, slots: Option<u32>, is_gang: bool) -> (String, Option<String>) {
    let line = match entrypoint.text() {
        Some(line) => line.to_owned(),
        None => Vec::from_iter(entrypoint.listed().iter().map(|word| shell::word(word.text().unwrap_or_default())))
            .join(" "),
    };
    let is_class = !line.contains([' ', '/']) && line.contains(':');
    if line.is_empty() || is_class || line.contains(LAUNCHER) && line.contains(" --trial") {
        entrypoint.leave("a Trial class needs Determined's training loop; write a program that trains it");
        let note = (!line.is_empty()).then(|| format!("The source has: {line}"));
        return (blank::mark("the command of a program that trains the model"), note);
    }
    entrypoint.take_texts("command");
    let Some((before, after)) = line.split_once(LAUNCHER) else { return (line, None) };
    // What stands before the launcher's own `python`.
    let before = before.trim_end().trim_end_matches(|c: char| !c.is_whitespace());
    let (name, rest) = after.split_once(char::is_whitespace).unwrap_or((after, ""));
    let rest = rest.trim_start();
    let (options, script) = match rest.strip_prefix("-- ") {
        Some(script) => ("", script),
        None => rest.split_once(" -- ").filter(|_| rest.starts_with('-')).unwrap_or(("", rest)),
    };
    let processes = slots.map_or("gpu".to_owned(), |slots| slots.max(1).to_string());
    let launcher = match name {
        "torch_distributed" | "deepspeed" => {
            let alone = if is_gang { String::new() } else { format!("--standalone --nproc-per-node {processes} ") };
            let options = if name == "deepspeed" || options.is_empty() { String::new() } else { format!("{options} ") };
            format!("torchrun {alone}{options}--no-python ")
        }
        "horovod" if slots.is_some() => format!("horovodrun -np {processes} "),
        "tensorflow" if !is_gang => String::new(),
        _ => blank::mark("a launcher that starts the program on each node, or nothing") + " ",
    };
    let options = if options.is_empty() { String::new() } else { format!(" {options}") };
    (
        format!("{before}{launcher}{script}"),
        Some(format!("The source started it with determined.launch.{name}{options}.")),
    )
}
