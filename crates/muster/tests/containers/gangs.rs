//! Members of a gang in containers.

use std::fs;

use crate::yard::Yard;

#[test]
fn only_a_member_of_a_gang_is_on_the_network_of_its_node() {
    require_docker!();
    let (yard, image) = Yard::ready(1);
    yard.join("b", 1);
    let script = "echo $(readlink /proc/self/ns/net) $MUSTER_NODE_ADDRS";
    let run = |flags: &[&str]| yard.muster(&[&["run", "--image", &image, "--command", script], flags].concat());
    let network = fs::read_link("/proc/self/ns/net").unwrap().display().to_string();

    let (members, alone) = (run(&["--nodes", "2"]).success().text(), run(&[]).success().text());

    assert_eq!(members.matches(&format!("] {network} 127.0.0.1,127.0.0.1\n")).count(), 2, "{members}");
    assert!(alone.starts_with("net:") && !alone.contains(&network), "{alone}");
}
