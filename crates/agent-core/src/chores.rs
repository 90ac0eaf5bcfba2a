//! Numbers the chores that the shell is asked to do.

use std::collections::VecDeque;

use muster_model::{Setup, Span, exit::Finding};

use crate::{Chore, ChoreId, Effect, MISSING};

const BUILT_IN_EVERY: Span = Span::seconds(30);

#[derive(Default)]
pub struct Chores {
    last: ChoreId,
}

impl Chores {
    pub fn order(&mut self, chore: Chore, effects: &mut VecDeque<Effect>) -> ChoreId {
        self.last.0 += 1;
        effects.push_back(Effect::Do(self.last, chore));
        self.last
    }
}

/// Images come last, since a step may install Docker or log in to a registry.
pub fn preparation(setup: &Setup) -> Vec<Chore> {
    let pull = |image: &String| Chore::Pull { image: image.clone(), mirrors: setup.mirrors.clone() };
    let files = setup.files.iter().cloned().map(Chore::Copy);
    files.chain(setup.prepare.iter().cloned().map(Chore::Step)).chain(setup.images.iter().map(pull)).collect()
}

/// Each with the pause between its runs.
pub fn checks(setup: &Setup) -> Vec<(Chore, Span)> {
    let built_in = [Chore::Disk].into_iter().chain((!setup.images.is_empty()).then_some(Chore::Docker));
    let built_in = built_in.chain(setup.user.clone().map(Chore::User));
    let own = setup.checks.iter().map(|check| (Chore::Check(check.step.clone()), check.every));
    built_in.map(|chore| (chore, BUILT_IN_EVERY)).chain(own).collect()
}

/// What the failure of a [`Chore::Paths`] shows.
pub fn path_finding(cause: String) -> Finding {
    if cause.ends_with(MISSING) { Finding::Path(cause) } else { Finding::Mount(cause) }
}

impl Chore {
    /// What a node's reason, and its log, call it.
    pub fn title(&self) -> String {
        match self {
            Self::Copy(file) => format!("file {:?}", file.target),
            Self::Step(step) => format!("step {:?}", step.name),
            Self::Pull { image, .. } => format!("image {image:?}"),
            Self::Check(step) => format!("check {:?}", step.name),
            Self::Disk => "the check of the work disk".to_owned(),
            Self::User(name) => format!("the check of the user {name:?}"),
            Self::Docker => "the check of Docker".to_owned(),
            Self::Gpus => "the check of the GPUs".to_owned(),
            Self::Paths(_) => "the check of a job's paths".to_owned(),
        }
    }
}
