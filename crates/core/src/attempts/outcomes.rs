//! What the end of an attempt amounts to, and the words for it.

use muster_model::{
    JobSpec, Outcome, Span,
    exit::{End, Exit, Finding, Output, Status},
    records::{Assignment, Standing, StopCause},
};

use crate::blame::{Evidence, Failure};

/// The outcome of an attempt whose task is still open.
pub fn judge(spec: &JobSpec, record: &Assignment, end: &End) -> (Outcome, Option<String>) {
    let (outcome, reason) = match end {
        End::Finished(Status::Code(code)) if spec.run.ok_codes.contains(code) => return (Outcome::Succeeded, None),
        End::Finished(status) => (Outcome::Failed, describe(*status)),
        End::TimedOut(_) => (Outcome::TimedOut, format!("timed out after {}", spec.run.timeout.unwrap_or_default())),
        End::OutOfMemory(_) => {
            (Outcome::OutOfMemory, format!("went past its memory limit of {}", spec.needs.resources.memory))
        }
        End::CannotStart(cause) | End::NoImage(cause) | End::NotStored(cause) => (Outcome::Failed, cause.clone()),
        End::NodeFault(cause) => (Outcome::NodeFault, cause.clone()),
        End::KeeperDied => (Outcome::Lost, "its keeper process was killed".to_owned()),
        End::Stopped(_) => return stopped(record.stop.unwrap_or(StopCause::NodeRemoved)),
    };
    match record.stop {
        // Whatever cut the node off may also have failed the task, which has been queued again for free by now.
        _ if record.standing == Standing::Lost => (Outcome::Lost, Some(format!("{reason}, while its node was lost"))),
        Some(StopCause::NodeRemoved | StopCause::Early(_)) | None => (outcome, Some(reason)),
        Some(cause) => stopped(cause),
    }
}

/// The outcome of an attempt whose task has its result already.
pub fn too_late(record: &Assignment, end: &End) -> (Outcome, Option<String>) {
    match (record.stop, end.status()) {
        (Some(cause), _) => stopped(cause),
        (None, status) => {
            let how = status.map_or("ended".to_owned(), describe);
            (Outcome::Lost, Some(format!("its node was lost and the task had failed by the time it reported: {how}")))
        }
    }
}

pub fn stopped(cause: StopCause) -> (Outcome, Option<String>) {
    let (outcome, reason) = match cause {
        StopCause::Canceled => (Outcome::Canceled, "the job was canceled"),
        StopCause::Superseded | StopCause::Early(_) => {
            (Outcome::Superseded, "another attempt of the task was older, or succeeded first")
        }
        StopCause::NodeRemoved => (Outcome::Preempted, "its node was removed"),
        StopCause::Notice => (Outcome::Preempted, "its machine was taken away, after a notice"),
        StopCause::Preempted => (Outcome::Preempted, "a job of a higher priority needed its room"),
        StopCause::Gang => (Outcome::Superseded, "it was stopped with its gang"),
    };
    (outcome, Some(reason.to_owned()))
}

/// For an attempt that ended as `failed`, `timed_out` or `node_fault`. What a task with secrets has printed must reach no
/// event and no log.
pub fn failure(exit: &Exit, reason: &str, may_quote: bool) -> Failure {
    let (evidence, reason) = match (&exit.finding, &exit.end) {
        (Some(Finding::Check(cause)), _) => (Evidence::Check, format!("{reason}, and {cause}")),
        (Some(Finding::Path(_)), End::CannotStart(cause)) => (Evidence::Path, cause.clone()),
        (Some(Finding::Path(cause)), _) => (Evidence::Path, format!("{reason}, and {cause}")),
        (Some(Finding::Mount(_)), End::CannotStart(cause)) => (Evidence::Mount, cause.clone()),
        (Some(Finding::Mount(cause)), _) => (Evidence::Mount, format!("{reason}, and {cause}")),
        (Some(Finding::Gpu(cause)), _) => (Evidence::Gpu, format!("{reason}, and {cause}")),
        (None, End::NodeFault(_)) => (Evidence::Refusal, reason.to_owned()),
        (None, End::NoImage(_)) => (Evidence::NoImage, reason.to_owned()),
        (None, _) => (Evidence::None, reason.to_owned()),
    };
    let last_words = match &exit.output {
        Output::Inline { stderr, .. } if may_quote => last_line(stderr),
        _ => None,
    };
    let error = last_words.map_or_else(|| reason.clone(), |words| format!("{reason}: {words}"));
    Failure { reason, error, ran_for: Span::millis(exit.usage.elapsed_us.div_ceil(1000)), evidence }
}

fn last_line(output: &[u8]) -> Option<String> {
    const MOST_CHARS: usize = 200;
    let text = String::from_utf8_lossy(output);
    let line = text.lines().map(str::trim).rfind(|line| !line.is_empty())?;
    Some(line.chars().map(|c| if c.is_control() { ' ' } else { c }).take(MOST_CHARS).collect())
}

fn describe(status: Status) -> String {
    const SIGNALS: [&str; 15] = [
        "HUP", "INT", "QUIT", "ILL", "TRAP", "ABRT", "BUS", "FPE", "KILL", "USR1", "SEGV", "USR2", "PIPE", "ALRM",
        "TERM",
    ];
    match status {
        Status::Code(code) => format!("exit code {code}"),
        Status::Signal(signal) => match SIGNALS.get(usize::from(signal).wrapping_sub(1)) {
            Some(name) => format!("killed by SIG{name}"),
            None => format!("killed by signal {signal}"),
        },
    }
}
