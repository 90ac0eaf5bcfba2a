//! A container's GPUs, as far as a machine without any can show.

#[allow(dead_code)]
#[path = "../gpus/driver.rs"]
mod driver;

use muster_testkit::wait_for;

use self::driver::{A100, Driver};
use crate::yard::Yard;

#[test]
fn docker_is_asked_for_a_real_gpu_and_not_for_a_declared_one() {
    require_docker!("cc");
    let yard = Yard::new(&[]);
    let driver = Driver::new(&yard, &[A100]);
    yard.agent_with("a", driver.launch(&["--gpus", "2"]).env("DOCKER_HOST", yard.docker_host()));
    let image = yard.image("cuda", &["ENV NVIDIA_VISIBLE_DEVICES=all"]);
    let (starts, gate) = (yard.ledger("starts"), yard.gate("go"));
    let holder = yard.submit_script(&["--gpus", "1"], &format!("{}; {}", starts.record(), gate.wait()));
    wait_for("the real GPU to be taken", || starts.len() == 1);

    let script = "echo $CUDA_VISIBLE_DEVICES $NVIDIA_VISIBLE_DEVICES";
    let declared = yard.muster(&["run", "--image", &image, "--gpus", "1", "--command", script]);
    gate.open();
    yard.wait(&holder).success();
    let real = yard.submit_in(&image, &["--gpus", "1", "--on-node-fault", "fail"], script);

    assert_eq!(declared.success().text(), "1 void\n");
    // The daemon has no such GPU to give.
    assert!(yard.failure(&real).contains("Docker refused the container"));
    assert_eq!(yard.outcomes(&real), [["node_fault"]]);
}
