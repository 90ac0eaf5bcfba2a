//! A simulated job: its real spec, and what its tasks do.

use std::{ops::Range, sync::Arc};

use muster_model::{
    Command, Cpus, EndsWith, Gpus, IndexSet, JobSpec, LostAfter, OnNodeFault, RunSpec, Span, TaskIndex, exit::End,
};

use crate::MOUNT;

#[derive(Clone, Debug)]
pub struct Plan {
    pub spec: JobSpec,
    pub shortest: Span,
    pub longest: Span,
    /// The chance that an attempt fails by its own fault.
    pub failure_rate: f64,
    /// The tasks that fail on any node.
    pub bad_inputs: Range<u32>,
    /// How long a task takes to fail by its own fault, if not as long as to succeed.
    pub fails_after: Option<Span>,
    /// The task that takes down each machine it lands on.
    pub killer: Option<TaskIndex>,
    /// Its output must be shipped before its result.
    pub talkative: bool,
    /// A member waits for ever for a peer that has gone, rather than fail.
    pub hangs: bool,
    pub owner: &'static str,
}

pub fn tasks(count: u32) -> Plan {
    let spec = JobSpec { indexes: IndexSet::counting(count), ..JobSpec::new("job", Command::Shell("work".to_owned())) };
    let second = Span::seconds(1);
    Plan {
        spec,
        shortest: second,
        longest: second,
        failure_rate: 0.0,
        bad_inputs: 0..0,
        fails_after: None,
        killer: None,
        talkative: false,
        hangs: false,
        owner: "user",
    }
}

pub fn gang(nodes: u32) -> Plan {
    tasks(nodes).with(|spec| spec.gang = Some(EndsWith::All))
}

impl Plan {
    pub fn gpus(self, gpus: Gpus) -> Self {
        self.with(|spec| spec.needs.resources.gpus = gpus)
    }

    pub fn of(self, owner: &'static str) -> Self {
        Self { owner, ..self }
    }

    pub fn lasting(self, span: Span) -> Self {
        Self { shortest: span, longest: span, ..self }
    }

    pub fn failing(self, failure_rate: f64) -> Self {
        Self { failure_rate, ..self }
    }

    pub fn with_bad_inputs(self, bad_inputs: Range<u32>) -> Self {
        Self { bad_inputs, ..self }
    }

    pub fn failing_after(self, span: Span) -> Self {
        Self { fails_after: Some(span), ..self }
    }

    pub fn with_run(self, change: impl FnOnce(&mut RunSpec)) -> Self {
        self.with(|spec| change(Arc::make_mut(&mut spec.run)))
    }

    /// Any but [`MOUNT`] is mistyped.
    pub fn in_folder(self, workdir: &str) -> Self {
        self.with_run(|run| run.workdir = Some(workdir.to_owned()))
    }

    pub fn publishing(self) -> Self {
        self.with_run(|run| run.output_to = Some("s3://bucket/out".to_owned()))
    }

    pub fn with_missing_image(self) -> Self {
        self.with_run(|run| run.image = Some("typo".to_owned()))
    }

    pub(crate) fn fails_at_times(&self) -> bool {
        self.failure_rate > 0.0 || !self.bad_inputs.is_empty()
    }

    /// How a task ends that never gets to run, by its job's mistake.
    pub(crate) fn mistake(&self) -> Option<End> {
        match &*self.spec.run {
            run if run.image.is_some() => Some(End::NoImage("no registry has the image".to_owned())),
            run if run.workdir.as_ref().is_some_and(|it| it != MOUNT) => {
                Some(End::CannotStart("no such folder".to_owned()))
            }
            _ => None,
        }
    }

    /// No task can succeed, so it may rightly stay held.
    pub(crate) fn is_hopeless(&self) -> bool {
        self.failure_rate >= 1.0 || self.mistake().is_some()
    }

    pub fn with_killer(self, index: u32) -> Self {
        Self { killer: Some(TaskIndex(index)), ..self }
    }

    pub fn with(mut self, change: impl FnOnce(&mut JobSpec)) -> Self {
        change(&mut self.spec);
        self
    }

    pub fn cpus(self, count: u64) -> Self {
        self.with(|spec| spec.needs.resources.cpus = Cpus::whole(count))
    }

    pub fn lost_after(self, lost_after: LostAfter) -> Self {
        self.with(|spec| spec.lost_after = Some(lost_after))
    }

    pub(crate) fn summary(&self) -> String {
        let Self { spec, shortest, longest, failure_rate, bad_inputs, killer, .. } = self;
        let JobSpec { priority, retries, max_parallel, after, lost_after, on_node_fault, gang, preemptible, .. } = spec;
        format!(
            "{} tasks of {} for {shortest} to {longest}, failing {failure_rate} and {bad_inputs:?}, in {:?}, image {:?}, killer {killer:?}, priority {priority}, \
                 retries {retries}, max_parallel {max_parallel:?}, after {after:?}, lost_after {lost_after:?}, {on_node_fault:?}, gang {gang:?}, preemptible {preemptible}",
            spec.indexes.count(),
            spec.needs.resources,
            spec.run.workdir,
            spec.run.image
        )
    }

    pub fn never_twice(self) -> Self {
        self.with(|spec| spec.on_node_fault = OnNodeFault::Fail)
    }
}
