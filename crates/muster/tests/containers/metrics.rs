//! Metrics from a container.

use muster_testkit::{json, wait_for};

use crate::yard::Yard;

#[test]
fn an_images_user_reports_metrics_and_is_stopped_early_with_grace() {
    require_docker!();
    let (yard, _) = Yard::ready(1);
    let image = yard.image("user", &["USER 1234"]);
    let report = |line: &str| format!("echo '{line}' >> $MUSTER_METRICS_FILE");
    let script = format!(
        "finish() {{ {}; exit 3; }}; trap finish TERM; {}; while true; do sleep 0.1; done",
        report(r#"{"saved": true}"#),
        report(r#"{"step": 1, "loss": NaN}"#)
    );
    let file = json!({"image": image, "command": script, "grace": "80s", "early_stopping": {"metric": "loss"}});

    let job = yard.submit(&["-f", &yard.write("job.json", file.to_string())]);

    yard.wait(&job).success();
    assert_eq!(yard.outcomes(&job), [["stopped_early"]]);
    assert_eq!(yard.json(&["job", "results", &job])[0]["metrics"], json!({"step": 1, "loss": "NaN", "saved": true}));
    wait_for("the container to be removed", || yard.containers().is_empty());
}
