//! Reading the command line, with errors of one line.

use std::ffi::OsString;

use clap::{
    CommandFactory, Parser,
    error::{ContextKind, ContextValue, ErrorKind},
};

use crate::{
    cli::Cli,
    failure::{Exit, Failure, Result},
    terminal,
};

pub fn parse() -> Result<Cli> {
    let words = std::env::args_os().skip(1).map(OsString::into_string).collect::<std::result::Result<Vec<_>, _>>();
    let words = words.map_err(|word| {
        Failure::usage(format!("the argument {word:?} is not UTF-8; rename it, or reach it through a shell pattern"))
    })?;
    Cli::try_parse_from(std::iter::once("muster").chain(words.iter().map(String::as_str))).map_err(|error| match error
        .kind()
    {
        ErrorKind::DisplayHelp | ErrorKind::DisplayVersion | ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand => {
            error.exit()
        }
        _ => Failure::usage(one_line(&error, &words)),
    })
}

pub fn completions(shell: clap_complete::Shell) -> Result {
    // The generators offer hidden commands too.
    let whole = Cli::command();
    let mut public = clap::Command::new("muster")
        .version(env!("CARGO_PKG_VERSION"))
        .args(whole.get_arguments())
        .subcommands(whole.get_subcommands().filter(|command| !command.is_hide_set()));
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut public, "muster", &mut script);
    terminal::print(&script)?;
    Ok(Exit::Success)
}

fn one_line(error: &clap::Error, words: &[String]) -> String {
    let rendered = error.render().to_string();
    let cause = rendered.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
    let cause = cause.lines().map(str::trim).collect::<Vec<_>>().join(" ");
    let command = command_named(words);
    let similar = [ContextKind::SuggestedArg, ContextKind::SuggestedSubcommand, ContextKind::SuggestedValue];
    let similar = similar.into_iter().find_map(|kind| match error.get(kind)? {
        ContextValue::Strings(names) => names.last().cloned(),
        name => Some(name.to_string()),
    });
    let is_stray_word = error.kind() == ErrorKind::UnknownArgument
        && error.get(ContextKind::InvalidArg).is_some_and(|word| !word.to_string().starts_with('-'));
    if let (Some(flag), Some(source)) = (error.get(ContextKind::InvalidArg), std::error::Error::source(error)) {
        let flag = flag.to_string();
        let name = flag.split(' ').next().unwrap_or_default().trim_matches(['<', '>']);
        let advice =
            if source.to_string().contains("; ") { String::new() } else { format!("; see `{command} --help`") };
        return format!("{name}: {source}{advice}");
    }
    match similar {
        Some(name) => format!("{cause}; did you mean '{name}'?"),
        None if error.kind() == ErrorKind::UnknownArgument && matches!(&*command, "muster run" | "muster submit") => {
            format!("{cause}; put a command, or a batch script's own options, after `--`, or see `{command} --help`")
        }
        None if is_stray_word && command == "muster exec" => format!("{cause}; put the command after `--`"),
        None => format!("{cause}; see `{command} --help`"),
    }
}

/// Such as `muster job show`.
fn command_named(words: &[String]) -> String {
    let whole = Cli::command();
    let (mut command, mut name) = (&whole, String::from("muster"));
    for word in words {
        if let Some(inner) = command.find_subcommand(word) {
            command = inner;
            name = format!("{name} {word}");
        }
    }
    name
}

#[cfg(test)]
mod tests {
    use super::*;

    fn complaint(line: &str) -> String {
        let words: Vec<_> = line.split(' ').map(String::from).collect();
        one_line(&Cli::try_parse_from(&words).err().unwrap(), &words[1..])
    }

    #[test]
    fn the_definition_is_sound() {
        Cli::command().debug_assert();
    }

    #[test]
    fn a_mistake_gets_one_line_with_a_next_step() {
        assert_eq!(
            complaint("muster run --retrys 1"),
            "unexpected argument '--retrys' found; did you mean '--retries'?"
        );
        assert_eq!(complaint("muster staus"), "unrecognized subcommand 'staus'; did you mean 'status'?");
        assert_eq!(complaint("muster wait x"), r#"JOB: "x" is not a job's id; `muster job list` shows them"#);
        assert!(complaint("muster run ls -z").contains("; put a command, or a batch script's own options, after `--`"));
        assert!(complaint("muster job show").ends_with("not provided: <JOB>; see `muster job show --help`"));
    }
}
