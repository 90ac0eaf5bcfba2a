//! A result's way from the exit to its acknowledgement: the checks, the last checkpoint, the output, and the report.

use std::collections::VecDeque;

use muster_model::{
    AssignmentId,
    exit::{End, Exit, Finding, Output},
};
use muster_protocol::link::ToServer;

use super::{Attempt, Stage, Work};
use crate::Effect;

impl Work {
    /// Returns the job's paths if the node is to be checked; the result then waits for [`Self::examined`].
    pub fn exited(&mut self, id: AssignmentId, exit: Exit, effects: &mut VecDeque<Effect>) -> Option<Vec<String>> {
        let attempt = self.attempts.get_mut(&id).filter(|attempt| attempt.is_live())?;
        self.room.vacate(attempt);
        if attempt.is_success(&exit) {
            attempt.job.inspect(|job| self.brake.succeeded(*job, id));
        } else if !matches!(exit.end, End::Stopped(_) | End::KeeperDied | End::OutOfMemory(_)) {
            attempt.job.inspect(|job| self.brake.failed(*job, id));
            if matches!(attempt.stage, Stage::Running) {
                self.reports.push(ToServer::Failing(id));
            }
            attempt.stage = Stage::Examined(exit);
            return Some(attempt.paths.clone());
        } else if attempt.may_be_a_member && matches!(exit.end, End::Stopped(_)) {
            attempt.stage = Stage::Examined(exit);
            return Some(attempt.paths.clone());
        }
        self.deliver(id, exit, effects);
        None
    }

    /// Excuses every attempt that may yet fail, or those that need these paths.
    pub fn note(&mut self, finding: &Finding, paths: Option<&[String]>) {
        for attempt in self.attempts.values_mut().filter(|attempt| paths.is_none_or(|paths| attempt.paths == paths)) {
            if !matches!(attempt.finding, Some(Finding::Check(_) | Finding::Gpu(_))) {
                attempt.finding = Some(finding.clone());
            }
        }
    }

    /// Excuses every attempt on the GPU that may yet fail.
    pub fn note_on_gpu(&mut self, gpu: &str, cause: &str) {
        for attempt in self.attempts.values_mut().filter(|attempt| attempt.gpus.iter().any(|own| own == gpu)) {
            attempt.finding = Some(Finding::Gpu(format!("its GPU {gpu} reported {cause}")));
        }
    }

    pub(super) fn note_withdrawn_gpus(&mut self) {
        self.room.withdrawn_gpus().iter().for_each(|(gpu, fault)| self.note_on_gpu(gpu, fault));
    }

    pub fn examined(&mut self, id: AssignmentId, effects: &mut VecDeque<Effect>) {
        if let Some(Attempt { stage: Stage::Examined(exit), finding, .. }) = self.attempts.get(&id) {
            self.deliver(id, Exit { finding: finding.clone().or(exit.finding.clone()), ..exit.clone() }, effects);
        }
    }

    fn deliver(&mut self, id: AssignmentId, mut exit: Exit, effects: &mut VecDeque<Effect>) {
        let Some(attempt) = self.attempts.get_mut(&id) else { return };
        if let Some(leftover) = exit.checkpoint.take() {
            attempt.stage = Stage::Saving(exit);
            effects.push_back(Effect::Save(id, leftover));
        } else if let Output::Spooled(sizes) = exit.output {
            self.unshipped_bytes += sizes.total();
            attempt.stage = Stage::Shipping(exit);
            effects.push_back(Effect::Ship(id, sizes));
        } else {
            attempt.stage = Stage::Reported(exit.clone());
            self.reports.push(ToServer::Finished(id, exit));
        }
    }

    pub fn saved(&mut self, id: AssignmentId, effects: &mut VecDeque<Effect>) {
        if let Some(Attempt { stage: Stage::Saving(exit), .. }) = self.attempts.get(&id) {
            self.deliver(id, exit.clone(), effects);
        }
    }

    pub fn shipped(&mut self, id: AssignmentId) {
        let Some(attempt) = self.attempts.get_mut(&id) else { return };
        if let Stage::Shipping(exit @ Exit { output: Output::Spooled(sizes), .. }) = &attempt.stage {
            self.unshipped_bytes -= sizes.total();
            self.reports.push(ToServer::Finished(id, exit.clone()));
            attempt.stage = Stage::Reported(exit.clone());
        }
    }

    pub fn repeat_results(&mut self) {
        for (&id, attempt) in &self.attempts {
            if let Stage::Reported(exit) = &attempt.stage {
                self.reports.push(ToServer::Finished(id, exit.clone()));
            }
        }
    }

    pub fn acknowledged(&mut self, id: AssignmentId, effects: &mut VecDeque<Effect>) {
        if self.attempts.get(&id).is_some_and(|attempt| matches!(attempt.stage, Stage::Reported(_))) {
            self.attempts.remove(&id).and_then(|attempt| attempt.job).inspect(|job| self.brake.acknowledged(*job, id));
            effects.push_back(Effect::Forget(id));
        }
    }
}
