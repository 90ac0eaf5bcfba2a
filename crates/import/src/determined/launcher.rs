//! The entry point, without the launchers that need a Determined master.

use crate::{Yaml, braces, shell, tree::At};

const LAUNCHER: &str = "-m determined.launch.";

/// `slots` is `None` where the GPUs of a node are still to be filled in.
pub fn command(entrypoint: &At, slots: Option<u32>, is_gang: bool, parameters: &[String]) -> Yaml {
    let line = match entrypoint.text() {
        Some(line) => line.to_owned(),
        None => Vec::from_iter(entrypoint.listed().iter().map(|word| shell::word(word.text().unwrap_or_default())))
            .join(" "),
    };
    let is_class = !line.contains([' ', '/']) && line.contains(':');
    if line.is_empty() || is_class || line.contains(LAUNCHER) && line.contains(" --trial") {
        entrypoint.leave("a Trial class needs Determined's training loop; write a program that trains it");
        let blank = Yaml::blank("the command of a program that trains the model");
        return if line.is_empty() { blank } else { blank.noted(format!("The source has: {line}")) };
    }
    entrypoint.take_texts("command");
    let line = braces::mark(&line, parameters);
    let Some((before, after)) = line.split_once(LAUNCHER) else { return line.into() };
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
        _ => muster_model::blank::mark("a launcher that starts the program on each node, or nothing") + " ",
    };
    let options = if options.is_empty() { String::new() } else { format!(" {options}") };
    Yaml::from(format!("{before}{launcher}{script}"))
        .noted(format!("The source started it with determined.launch.{name}{options}."))
}
