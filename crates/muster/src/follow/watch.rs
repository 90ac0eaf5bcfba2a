//! Keeping a person informed while a job is waited for.

use std::time::Duration;

use muster_protocol::api::Job;
use tokio::time::Instant;

use super::{
    standing::{News, Standing},
    summary,
};
use crate::{
    cluster::Cluster,
    terminal::{
        self,
        bar::{Bar, REDRAW},
        text,
    },
};

/// The server wakes a waiting request for ends and holds, but not for a new reason.
const LOOK_AGAIN: Duration = Duration::from_secs(1);

pub struct Watch<'a> {
    cluster: &'a Cluster,
    bar: Option<Bar>,
    standing: Standing,
}

impl<'a> Watch<'a> {
    pub fn new(cluster: &'a Cluster) -> Self {
        Self { cluster, bar: Bar::new(), standing: Standing::default() }
    }

    pub async fn show(&mut self, job: &Job) {
        match self.standing.observe(job.state, job.reason.as_deref(), Instant::now()) {
            Some(News::Stopped) => summary::explain(self.cluster, job).await,
            Some(News::GoesOn) => {
                terminal::say(format!("job {} is going on again: {}", job.id, text::tasks(&job.tasks)))
            }
            None => {}
        }
        if let Some(bar) = &mut self.bar {
            bar.draw(job);
        }
    }

    pub fn hide_bar(&mut self) {
        self.bar = None;
    }

    /// How long the next request may wait for news.
    pub fn wait(&self) -> Duration {
        if self.bar.is_some() { REDRAW } else { LOOK_AGAIN }
    }
}
