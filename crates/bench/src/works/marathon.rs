//! One large job from its start to its end, while somebody watches it. Then a restart, with as much again to do.

use std::{
    fs,
    time::{Duration, Instant},
};

use muster_testkit::{Cluster, bytes_under, wait_for};

use crate::{
    api::Api,
    report::{Figures, quantile},
    rig::{Rig, TRUE, peak_mb, range, time, time_until, time_within},
};

const LOOK: Duration = Duration::from_millis(100);
/// One of the three questions is asked at every so many looks.
const LOOKS_TO_A_QUESTION: usize = 5;
/// What the job's page asks for, once it has the job.
const PAGE: [&str; 5] =
    ["/jobs/1/why", "/jobs/1/map?limit=1000", "/jobs/1/timeline", "/jobs/1/tasks?limit=15", "/events?job=1&limit=10"];

pub fn measure(rig: &Rig) -> Figures {
    let (cluster, tasks) = (rig.cluster(rig.slots), rig.size(1_000_000));
    let (api, server) = (Api::of(&cluster), cluster.server());
    let submit = || cluster.submit(&["--array", &range(tasks), "--", TRUE]);

    submit();
    let (began, mut progress, mut answers_ms) = (Instant::now(), vec![(0.0, 0.0)], [const { Vec::new() }; 3]);
    time_within(Duration::from_secs(3600), "the job's end", LOOK, || {
        let done = api.succeeded();
        progress.push((f64::from(done), began.elapsed().as_secs_f64()));
        if progress.len() % LOOKS_TO_A_QUESTION == 0 {
            let question = progress.len() / LOOKS_TO_A_QUESTION % 3;
            answers_ms[question].push(ask(question, &cluster, &api));
        }
        done == tasks
    });
    // A small job ends before each question has had its turn.
    answers_ms.iter_mut().enumerate().for_each(|(question, answers)| answers.push(ask(question, &cluster, &api)));
    let at = |share: f64| seconds_at(&progress, f64::from(tasks) * share);
    let peak = peak_mb(server.pid());
    let log_bytes = || fs::metadata(server.data_dir().join("muster.db-wal")).map_or(0, |log| log.len());
    wait_for("the server to fold its log", || log_bytes() <= 1 << 20);
    let stored = bytes_under(server.data_dir());

    submit();
    wait_for("the second job to begin", || api.get("/jobs/2")["tasks"]["succeeded"] != 0);
    server.kill();
    let restarted = Instant::now();
    server.start();
    time_until("the server's answer", Duration::from_millis(2), || api.answers("/jobs/2"));
    let restart = restarted.elapsed();

    let [status, show, page] = answers_ms.map(|answers| quantile(answers, 0.99));
    Figures::default()
        .with("Tasks a second", f64::from(tasks) / at(1.0))
        .with("The last tenth's rate over the first's", at(0.1) / (at(1.0) - at(0.9)))
        .with("The server's peak, MB", peak)
        .with("Stored for each task, bytes", stored as f64 / f64::from(tasks))
        .with("`status`, 99% within, ms", status)
        .with("`job show`, 99% within, ms", show)
        .with("The job's page, 99% within, ms", page)
        .with("Serving after `kill -9`, with as many pending, ms", restart.as_secs_f64() * 1000.0)
}

/// In milliseconds.
fn ask(question: usize, cluster: &Cluster, api: &Api) -> f64 {
    let began = Instant::now();
    match question {
        0 => _ = time(&mut cluster.command(&["status"])),
        1 => _ = time(&mut cluster.command(&["job", "show", "1"])),
        _ => [&["/jobs/1"], &PAGE[..]].into_iter().for_each(|paths| api.get_all(paths)),
    }
    began.elapsed().as_secs_f64() * 1000.0
}

/// When this many tasks were done, between the two looks around it. Each look is a count and its time.
fn seconds_at(progress: &[(f64, f64)], count: f64) -> f64 {
    let next = progress.partition_point(|(done, _)| *done < count);
    let ((before, then), (after, now)) = (progress[next - 1], progress[next]);
    then + (now - then) * (count - before) / (after - before)
}
