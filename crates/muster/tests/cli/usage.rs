//! What tasks used.

use crate::{local, words};

#[test]
fn a_job_shows_the_spread_of_its_successes_and_each_task_its_own_use() {
    let cluster = local();
    let script = "dd if=/dev/zero of=/dev/null bs={{index}}M count=1 && [ {{index}} != 160 ]";
    cluster.muster(&["run", "--array", "40,80,120,160", "--command", script]).exits_with(1);

    let (usage, tasks) = (cluster.job("1")["usage"].clone(), cluster.tasks("1"));
    let of_task = |index: usize, key: &str| tasks[index]["attempts"][0][key].clone();
    for (index, name) in ["min", "median", "max"].into_iter().enumerate() {
        let peak = of_task(index, "peak_memory_bytes");
        assert_eq!(peak.as_u64().unwrap() / (40 << 20), index as u64 + 1, "{tasks:?}");
        assert_eq!(usage["peak_memory_bytes"][name], peak);
    }
    for key in ["elapsed_seconds", "cpu_seconds"] {
        let most = (0..3).map(|index| of_task(index, key).as_f64().unwrap()).fold(0.0, f64::max);
        assert!(most > 0.0 && usage[key]["max"] == most, "{usage} of {tasks:?}");
    }
    assert_eq!(usage["attempts"], 3);

    let largest = format!("{}MiB", of_task(2, "peak_memory_bytes").as_u64().unwrap().div_ceil(1 << 20));
    let [listed, shown] = ["job tasks 1", "job show 1"].map(|line| cluster.muster(&words(line)).success().text());
    assert!(listed.lines().any(|line| line.starts_with("120 ") && line.contains(&largest)), "{listed}");
    assert!(shown.lines().any(|line| line.starts_with("peak memory ") && line.ends_with(&largest)), "{shown}");
}
