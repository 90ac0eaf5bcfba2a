//! Jobs that leave one of each kind of stored file, and the proof that a server has them.

use std::fs;

use muster_testkit::{Cluster, wait_for};

pub struct Belongings {
    /// It has a log that is too large for its result, and an output.
    pub ended: String,
    /// It is held, with an `each` file, an upload and a checkpoint, and has yet to use any of them well.
    pub held: String,
}

fn log() -> String {
    (1..=30_000).map(|number| format!("{number}\n")).collect()
}

impl Belongings {
    /// The cluster needs a free slot.
    pub fn leave(cluster: &Cluster) -> Self {
        let ended = cluster.submit_script(&["--output", "kept"], "seq 30000; echo kept > kept");
        cluster.wait(&ended).success();

        cluster.write("folder/uploaded", "uploaded\n");
        let (lines, gate) = (cluster.write("lines.txt", "first\nsecond\n"), cluster.gate("held"));
        let script = format!(
            r#"cd "$MUSTER_CHECKPOINT_DIR"
            if [ $MUSTER_TASK_INDEX$MUSTER_ATTEMPT = 01 ]; then {}; echo saved > state; exit 1; fi
            echo $MUSTER_PARAM_LINE $(cat "$OLDPWD/uploaded") $(cat state 2>/dev/null)"#,
            gate.wait()
        );
        let flags = ["--each", &lines, "--upload", "folder", "--retries", "1", "--max-parallel", "1"];
        let held = cluster.submit_script(&flags, &script);
        cluster.wait_for_tasks(&held, "running", 1);
        cluster.muster(&["job", "hold", &held]).success();
        gate.open();
        wait_for("the checkpoint and the end of its attempt", || {
            let task = &cluster.tasks(&held)[0];
            task["checkpoint"]["attempt"] == 1 && task["state"] == "pending"
        });
        Self { ended, held }
    }

    /// The cluster needs a node that has none of the files in its cache.
    pub fn prove(&self, cluster: &Cluster) {
        assert!(cluster.logs(&self.ended, 0).text() == log());
        cluster.muster(&["fetch", &self.ended, "fetched"]).success();
        assert_eq!(fs::read_to_string(cluster.work().join("fetched/0/kept")).unwrap(), "kept\n");

        if cluster.job(&self.held)["state"] == "held" {
            cluster.muster(&["job", "resume", &self.held]).success();
        }
        cluster.wait(&self.held).success();
        assert_eq!(cluster.logs(&self.held, 0).text(), "first uploaded saved\n");
        assert_eq!(cluster.logs(&self.held, 1).text(), "second uploaded\n");
        assert_eq!(cluster.outcomes(&self.held), [vec!["failed", "succeeded"], vec!["succeeded"]]);
    }
}
