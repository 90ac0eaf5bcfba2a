//! How a container gets its own GPUs, and no others.

use serde_json::{Value, json};

/// NVIDIA's images set it to `all`, which its runtime obeys wherever that is Docker's default.
const VISIBLE: &str = "NVIDIA_VISIBLE_DEVICES=";

/// Docker would refuse one that was only declared.
fn real(gpus: &[String]) -> Vec<&str> {
    gpus.iter().map(String::as_str).filter(|id| id.starts_with("GPU-")).collect()
}

pub fn requests(gpus: &[String]) -> Value {
    let ids = real(gpus);
    if ids.is_empty() { json!([]) } else { json!([{"DeviceIDs": ids, "Capabilities": [["gpu"]]}]) }
}

pub fn confine(mut environment: Vec<String>, gpus: &[String]) -> Vec<String> {
    let ids = real(gpus).join(",");
    environment.retain(|variable| !variable.starts_with(VISIBLE));
    environment.push(format!("{VISIBLE}{}", if ids.is_empty() { "void" } else { &ids }));
    environment
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_real_gpus_are_asked_of_docker() {
        let gpus = ["GPU-a", "GPU-b", "2"].map(String::from);
        assert_eq!(requests(&gpus), json!([{"DeviceIDs": ["GPU-a", "GPU-b"], "Capabilities": [["gpu"]]}]));
        assert_eq!(confine(vec![format!("{VISIBLE}all")], &gpus), ["NVIDIA_VISIBLE_DEVICES=GPU-a,GPU-b"]);
    }
}
