//! What a job's command tells the launcher.

use clap::Parser;
use muster_import::slurm::{LAUNCHER, restore, values::Warning};
use muster_model::Span;

/// They are stored in jobs, so none may go or change.
#[derive(Parser)]
pub struct Flags {
    #[arg(long)]
    output: Option<String>,
    #[arg(long)]
    pub error: Option<String>,
    #[arg(long)]
    pub input: Option<String>,
    #[arg(long, value_parser = ["append", "truncate"])]
    pub open_mode: Option<String>,
    #[arg(long)]
    pub signal: Option<Warning>,
    /// The job's, from which the time of the signal is counted back.
    #[arg(long)]
    pub timeout: Option<Span>,
    /// The names of files and the arguments are written as the script is, so that they hold no template.
    #[arg(long)]
    protected: bool,
    #[arg(last = true)]
    pub arguments: Vec<String>,
}

impl Flags {
    /// `None` if the command is not the launcher's.
    pub fn of(argv: &[String]) -> Option<Self> {
        argv.get(..LAUNCHER.len()).filter(|start| **start == LAUNCHER)?;
        Self::try_parse_from(&argv[LAUNCHER.len() - 1..]).ok().map(Self::restored)
    }

    /// The pattern of the file's name.
    pub fn output(&self, is_array: bool) -> &str {
        self.output.as_deref().unwrap_or(if is_array { "slurm-%A_%a.out" } else { "slurm-%j.out" })
    }

    /// As they were typed.
    pub fn restored(mut self) -> Self {
        if self.protected {
            let files = [&mut self.output, &mut self.error, &mut self.input].into_iter().flatten();
            files.chain(&mut self.arguments).for_each(|word| *word = restore(word));
        }
        self
    }
}
