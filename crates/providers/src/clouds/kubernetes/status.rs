//! What a pod's status says of its machine.

use muster_model::scaling::MachineState;
use serde_json::Value;

use super::pod::CONTAINER;
use crate::{
    clouds::json::{items, text},
    quote,
};

/// The kubelet would try for ever. A new pod is tried instead, ever more slowly, and `why` shows the cause.
const HOPELESS: &[&str] = &[
    "ImagePullBackOff",
    "ErrImageNeverPull",
    "InvalidImageName",
    "CreateContainerConfigError",
    "CreateContainerError",
];

pub fn has_node(pod: &Value) -> bool {
    !text(&pod["spec"]["nodeName"]).is_empty()
}

/// The scheduler's words, if it has found no node.
pub fn unschedulable(pod: &Value) -> Option<String> {
    let mut conditions = items(&pod["status"]["conditions"]).iter();
    conditions.find(|it| it["type"] == "PodScheduled" && it["reason"] == "Unschedulable").map(cause)
}

/// A pod that is being deleted runs until its containers have ended, so that its tasks can save.
pub fn state(pod: &Value) -> (MachineState, Option<String>) {
    let status = &pod["status"];
    let agent = items(&status["containerStatuses"]).iter().find(|it| it["name"] == CONTAINER);
    let end = agent.and_then(|it| it["state"].get("terminated"));
    let end = end.map(|end| format!("its agent ended with exit code {}: {}", end["exitCode"], cause(end)));
    let all = ["initContainerStatuses", "containerStatuses"].into_iter().flat_map(|key| items(&status[key]));
    let stuck = all.map(|it| &it["state"]["waiting"]).find(|it| HOPELESS.contains(&text(&it["reason"])));
    match text(&status["phase"]) {
        "Failed" if status["reason"].is_string() => (MachineState::Stopped, Some(cause(status))),
        "Failed" | "Succeeded" => (MachineState::Stopped, end),
        // Another container may be keeping the pod alive.
        _ if end.is_some() => (MachineState::Stopped, end),
        "Running" => (MachineState::Running, None),
        "Unknown" => (MachineState::Unknown, None),
        _ if stuck.is_some() => (MachineState::Stopped, stuck.map(cause)),
        _ => (MachineState::Starting, None),
    }
}

fn cause(of: &Value) -> String {
    quote::line(format!("{}: {}", text(&of["reason"]), text(&of["message"])).trim_matches([':', ' ']))
}
