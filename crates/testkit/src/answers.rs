//! What a cluster says of its jobs, nodes and events, asked through the command line.

use crate::{Cluster, Finished, Value, wait_for, wait_for_some};

/// Empty for anything but a string.
pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

impl Cluster {
    #[track_caller]
    fn list(&self, args: &[&str]) -> Vec<Value> {
        serde_json::from_value(self.json(args)).expect("a list is an array")
    }

    #[track_caller]
    pub fn job(&self, job: &str) -> Value {
        self.json(&["job", "show", job])
    }

    #[track_caller]
    pub fn tasks(&self, job: &str) -> Vec<Value> {
        self.list(&["job", "tasks", job])
    }

    /// For each task, the outcomes of its attempts.
    #[track_caller]
    pub fn outcomes(&self, job: &str) -> Vec<Vec<String>> {
        let outcome = |attempt: &Value| text(&attempt["outcome"]);
        let of_task = |task: &Value| task["attempts"].as_array().into_iter().flatten().map(outcome).collect();
        self.tasks(job).iter().map(of_task).collect()
    }

    #[track_caller]
    pub fn assert_uncharged(&self, job: &str) {
        let tasks = self.tasks(job);
        let mut attempts = tasks.iter().flat_map(|task| task["attempts"].as_array().expect("a task has attempts"));
        assert!(attempts.all(|attempt| attempt["charged"] == false), "{tasks:#?}");
    }

    #[track_caller]
    pub fn logs(&self, job: &str, index: u32) -> Finished {
        self.muster(&["logs", job, "--task", &index.to_string()]).success()
    }

    /// `None` if the server does not know the node, or does not answer.
    #[track_caller]
    pub fn node(&self, name: &str) -> Option<Value> {
        Some(self.muster(&["node", "show", name, "--json"]))
            .filter(|shown| shown.code == Some(0))
            .map(|shown| shown.json())
    }

    /// By name.
    #[track_caller]
    pub fn nodes_in(&self, state: &str) -> Vec<String> {
        let nodes = self.list(&["node", "list"]);
        nodes.iter().filter(|node| node["state"] == state).map(|node| text(&node["name"])).collect()
    }

    #[track_caller]
    pub fn wait_for_node(&self, name: &str, state: &str) {
        wait_for(&format!("node {name} to be {state}"), || self.node(name).is_some_and(|node| node["state"] == state));
    }

    /// Until the server counts this many of the job's tasks in `state`.
    #[track_caller]
    pub fn wait_for_tasks(&self, job: &str, state: &str, count: u64) {
        wait_for(&format!("{count} tasks of job {job} to be {state}"), || self.job(job)["tasks"][state] == count);
    }

    #[track_caller]
    pub fn events(&self) -> Vec<Value> {
        self.list(&["events"])
    }

    /// Of the events of one kind.
    #[track_caller]
    pub fn messages(&self, kind: &str) -> Vec<String> {
        self.events().iter().filter(|event| event["kind"] == kind).map(|event| text(&event["message"])).collect()
    }

    /// Until `muster ARGS` prints these words on standard output. Gives all that it printed then.
    #[track_caller]
    pub fn wait_for_words(&self, args: &[&str], words: &str) -> String {
        let look = || Some(self.muster(args).text()).filter(|said| said.contains(words));
        wait_for_some(&format!("{args:?} to say {words:?}"), look)
    }
}
