//! What `/metrics` shows. Every label takes its values from a fixed list, but `pool`, which has a bound.

mod standing;

use std::time::Duration;

use muster_model::{
    Outcome, TaskState,
    records::{Batch, Event, Verdict},
};
use muster_protocol::api;
use prometheus::{
    Encoder, Histogram, HistogramOpts, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry, TextEncoder,
    core::Collector,
};

use crate::clock;

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";
/// A counter must be seen at 0 for its first rise to count. These are the kinds that are worth an alert.
const TROUBLES: &[&str] = &[
    "job_failed",
    "job_held",
    "job_paused",
    "node_lost",
    "node_quarantined",
    "gpu_withdrawn",
    "preparation_failed",
    "launch_refused",
    "listing_failed",
    "machine_failed",
    "machine_leaked",
];
const COMMIT_SECONDS: [f64; 9] = [0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0];

/// What has happened since the server started.
pub struct Meters {
    registry: Registry,
    tasks: IntCounterVec,
    attempts: IntCounterVec,
    refunds: IntCounter,
    events: IntCounterVec,
    commits: Histogram,
    answers: IntCounterVec,
    notifications: IntCounterVec,
    pub notifications_waiting: IntGauge,
}

fn add<M: Collector + Clone + 'static>(registry: &Registry, metric: prometheus::Result<M>) -> M {
    let metric = metric.expect("a metric has a valid name");
    registry.register(Box::new(metric.clone())).expect("each metric has a name of its own");
    metric
}

impl Default for Meters {
    fn default() -> Self {
        let registry = Registry::new();
        let counters = |name, help, label, values: &[&str]| {
            let counters = add(&registry, IntCounterVec::new(Opts::new(name, help), &[label]));
            values.iter().for_each(|value| counters.with_label_values(&[value]).reset());
            counters
        };
        let build = IntGaugeVec::new(Opts::new("muster_build_info", "The server's release."), &["version"]);
        add(&registry, build).with_label_values(&[crate::VERSION]).set(1);
        let start = IntGauge::new("muster_start_time_seconds", "When the server started, since 1970.");
        add(&registry, start).set(jiff::Timestamp::from(clock::wall()).as_second());
        let commits = HistogramOpts::new("muster_commit_duration_seconds", "How long the database takes for a commit.");
        let refunds = IntCounter::new("muster_attempts_refunded_total", "Failed attempts found to be a node's fault.");
        let waiting = IntGauge::new("muster_notifications_waiting", "Notifications that no webhook has taken yet.");
        Self {
            tasks: counters("muster_tasks_ended_total", "Tasks that ran and ended.", "state", &TaskState::WORDS[2..]),
            attempts: counters(
                "muster_attempts_ended_total",
                "Attempts that ended, by the outcome that they had then.",
                "outcome",
                &Outcome::WORDS[1..],
            ),
            refunds: add(&registry, refunds),
            events: counters("muster_events_total", "Events of jobs, nodes and pools.", "kind", TROUBLES),
            commits: add(&registry, Histogram::with_opts(commits.buckets(COMMIT_SECONDS.into()))),
            answers: counters("muster_http_responses_total", "Answers on the port.", "class", &["2xx", "4xx", "5xx"]),
            notifications: counters(
                "muster_notifications_total",
                "Notifications that are done with.",
                "result",
                &["delivered", "given_up"],
            ),
            notifications_waiting: add(&registry, waiting),
            registry,
        }
    }
}

impl Meters {
    pub fn count_commit(&self, batch: &Batch, took: Duration) {
        self.commits.observe(took.as_secs_f64());
        for end in batch.tasks.values().filter_map(|task| task.end) {
            self.tasks.with_label_values(&[end.state.word()]).inc();
        }
        for attempt in batch.attempts.values().flatten() {
            self.attempts.with_label_values(&[attempt.outcome.word()]).inc();
        }
        self.refunds.inc_by(batch.verdicts.values().filter(|it| matches!(it, Verdict::Refunded(_))).count() as u64);
        self.count_events(&batch.events);
    }

    pub fn count_events(&self, events: &[Event]) {
        events.iter().for_each(|event| self.events.with_label_values(&[&event.kind]).inc());
    }

    pub fn count_answer(&self, status: u16) {
        self.answers.with_label_values(&[format!("{}xx", status / 100)]).inc();
    }

    pub fn count_notification(&self, result: &'static str) {
        self.notifications.with_label_values(&[result]).inc();
    }

    pub fn render(&self, status: &api::Status, pools: &[api::Pool]) -> prometheus::Result<Vec<u8>> {
        let mut text = Vec::new();
        for registry in [&standing::of(status, pools), &self.registry] {
            TextEncoder::new().encode(&registry.gather(), &mut text)?;
        }
        Ok(text)
    }
}
