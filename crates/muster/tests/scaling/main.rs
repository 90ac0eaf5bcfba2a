//! Pools that grow and shrink, told with real processes on a cloud that misbehaves to order.

mod booting;
mod cloud;
mod growing;
mod notices;
mod operating;
mod shrinking;
mod unreliable;

use muster_testkit::{Cluster, Value, text};

const MUSTER: &str = env!("CARGO_BIN_EXE_muster");

/// The nodes that the server has ever missed.
fn missed_nodes(cluster: &Cluster) -> Vec<String> {
    let events = cluster.json(&["events", "--last", "1000"]);
    let is_silence = |event: &&Value| ["node_unreachable", "node_lost"].contains(&&*text(&event["kind"]));
    events.as_array().unwrap().iter().filter(is_silence).map(|event| text(&event["node"])).collect()
}
