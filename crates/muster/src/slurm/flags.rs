//! What a job's command tells the launcher.

use muster_import::slurm::{restore, values::Warning};
use muster_model::Span;

/// They are stored in jobs, so none may go or change.
#[derive(clap::Args)]
pub struct Flags {
    #[arg(long)]
    pub output: Option<String>,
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
    /// As they were typed.
    pub fn restored(mut self) -> Self {
        if self.protected {
            let files = [&mut self.output, &mut self.error, &mut self.input].into_iter().flatten();
            files.chain(&mut self.arguments).for_each(|word| *word = restore(word));
        }
        self
    }
}
