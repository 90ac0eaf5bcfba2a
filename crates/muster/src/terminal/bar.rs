//! The progress line of `run` and `wait`.

use std::{
    collections::VecDeque,
    io,
    time::{Duration, Instant},
};

use muster_protocol::api::Job;

use super::text;

/// Often enough to look alive.
pub const REDRAW: Duration = Duration::from_millis(200);
/// The rate is taken over this many moments at which tasks had ended, at least a second apart.
const SAMPLES: usize = 30;
const WIDEST_BAR: usize = 30;
const NARROWEST_BAR: usize = 8;

pub struct Bar {
    began: Instant,
    /// When, and how many tasks had ended by then.
    samples: VecDeque<(Duration, u32)>,
}

impl Bar {
    /// `None` unless standard error is a terminal.
    pub fn new() -> Option<Self> {
        super::STDERR_IS_TERMINAL.then(|| Self { began: Instant::now(), samples: VecDeque::new() })
    }

    pub fn draw(&mut self, job: &Job) {
        let width = super::columns(io::stderr()).unwrap_or(80);
        // A line that reaches the last column may wrap, and could then not be erased.
        let line = self.line(job, self.began.elapsed(), usize::from(width) - 1);
        if super::can_redraw(io::stderr()) {
            super::draw_progress(&line);
        }
    }

    fn line(&mut self, job: &Job, now: Duration, width: usize) -> String {
        let (ended, total) = (job.tasks.ended(), job.tasks.total());
        let mut facts = Vec::new();
        if total > 1 {
            facts.push(format!("{}/{}", text::number(ended), text::number(total)));
        }
        if job.tasks.failed > 0 {
            facts.push(format!("{} failed", text::number(job.tasks.failed)));
        }
        match self.rate(ended, now) {
            Some(rate) => {
                let left = Duration::try_from_secs_f64((f64::from(total - ended) / rate).ceil()).unwrap_or_default();
                facts.extend([text::rate(rate), format!("{} left", whole_seconds(left))]);
            }
            None => facts.push(format!("{} for {}", job.state, whole_seconds(now))),
        }
        if total > 1 && job.tasks.running > 0 {
            facts.push(format!("{} running", text::number(job.tasks.running)));
        }
        let (name, facts) = (format!("job {}", job.id), facts.join(", "));
        // Sized by the terminal alone, so that it stays put while the words beside it change.
        let cells = width.saturating_sub(name.len() + 58).min(WIDEST_BAR);
        let mut line = if total > 1 && cells >= NARROWEST_BAR {
            let full = (u64::from(ended) * cells as u64 / u64::from(total)) as usize;
            format!("{name} [{}{}] {facts}", "#".repeat(full), "-".repeat(cells - full))
        } else {
            format!("{name}: {facts}")
        };
        line.truncate(width);
        line
    }

    /// Tasks a second, once there is something to go by.
    fn rate(&mut self, ended: u32, now: Duration) -> Option<f64> {
        let last = self.samples.back().copied();
        if last.is_some_and(|(_, count)| count > ended) {
            self.samples.clear();
        }
        if last.is_none_or(|(at, count)| count != ended && now >= at + Duration::from_secs(1)) {
            self.samples.push_back((now, ended));
        }
        if self.samples.len() > SAMPLES {
            self.samples.pop_front();
        }
        let (since, before) = *self.samples.front()?;
        (ended > before && now > since).then(|| f64::from(ended - before) / (now - since).as_secs_f64())
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        super::erase_progress();
    }
}

fn whole_seconds(duration: Duration) -> String {
    match duration.as_secs() {
        seconds @ 0..10 => format!("{seconds}s"),
        _ => text::duration(duration),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn job(succeeded: u32) -> Job {
        let tasks = serde_json::json!({
            "pending": 98 - succeeded, "running": 2, "succeeded": succeeded, "failed": 0, "canceled": 0
        });
        let job = serde_json::json!({
            "id": 7, "name": "", "owner": "", "state": "running", "submitted": "2030-01-01T00:00:00Z", "tasks": tasks
        });
        serde_json::from_value(job).unwrap()
    }

    #[test]
    fn the_rate_counts_only_what_was_watched_and_the_line_fits() {
        let mut bar = Bar { began: Instant::now(), samples: VecDeque::new() };
        bar.line(&job(30), Duration::ZERO, 73);
        assert_eq!(
            bar.line(&job(50), Duration::from_secs(4), 73),
            "job 7 [#####-----] 50/100, 5.0 tasks/s, 10s left, 2 running"
        );
        assert_eq!(bar.line(&job(50), Duration::from_secs(4), 13), "job 7: 50/100");
    }
}
