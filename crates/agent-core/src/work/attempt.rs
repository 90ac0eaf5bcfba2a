//! One assignment that has left the queue.

use muster_model::{
    JobId, Resources, RunSpec,
    exit::{End, Exit, Finding, Status},
};
use muster_protocol::link::{Order, Phase};

use crate::{ChoreId, Launch};

pub struct Attempt {
    pub resources: Resources,
    pub gpus: Vec<String>,
    pub ok_codes: Vec<u8>,
    pub paths: Vec<String>,
    /// Its job, if the brake applies. An adopted attempt's is not known.
    pub job: Option<JobId>,
    /// A member can hang on a broken node until its peers' errors stop it. Of an adopted attempt it is not known.
    pub may_be_a_member: bool,
    /// What went wrong with the node while it ran. The trouble may be mended by the time that it fails.
    pub finding: Option<Finding>,
    pub stage: Stage,
}

pub enum Stage {
    /// Nothing else would notice a plain process's missing volume before the task has run.
    Vetting(ChoreId, Box<Launch>),
    Starting,
    Running,
    /// It has not succeeded, and the checks run.
    Examined(Exit),
    /// Its checkpoint is being stored.
    Saving(Exit),
    Shipping(Exit),
    Reported(Exit),
}

impl Attempt {
    pub fn ordered(order: &Order, run: &RunSpec) -> Self {
        Self {
            resources: order.resources,
            gpus: order.gpus.clone(),
            ok_codes: run.ok_codes.clone(),
            paths: run.host_paths(),
            job: (run.brake && order.seat.is_none()).then_some(order.task.job),
            may_be_a_member: order.seat.is_some(),
            finding: None,
            stage: Stage::Starting,
        }
    }

    pub fn adopted(resources: Resources, gpus: Vec<String>, ok_codes: Vec<u8>, paths: Vec<String>) -> Self {
        Self {
            resources,
            gpus,
            ok_codes,
            paths,
            job: None,
            may_be_a_member: true,
            finding: None,
            stage: Stage::Running,
        }
    }

    pub fn is_success(&self, exit: &Exit) -> bool {
        matches!(exit.end, End::Finished(Status::Code(code)) if self.ok_codes.contains(&code))
    }

    pub fn is_live(&self) -> bool {
        matches!(self.stage, Stage::Vetting(..) | Stage::Starting | Stage::Running)
    }

    pub fn phase(&self) -> Phase {
        match &self.stage {
            Stage::Vetting(..) | Stage::Starting => Phase::Starting,
            Stage::Running => Phase::Running,
            Stage::Examined(exit) | Stage::Saving(exit) | Stage::Shipping(exit) | Stage::Reported(exit) => {
                Phase::Ended { success: self.is_success(exit) }
            }
        }
    }
}
