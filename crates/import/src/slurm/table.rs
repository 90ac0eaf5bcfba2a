//! Every option of `sbatch`, and for those that are not translated, the reason.

use super::options::{self, Described};

const TRANSLATED: Described = "a|array= D|chdir= workdir= c|cpus-per-task= cpus-per-gpu= d|dependency= e|error= export= \
    G|gpus= gpus-per-node= gpus-per-task= gres= i|input= J|job-name= mem= mem-per-cpu= mem-per-gpu= mincpus= nice? \
    no-requeue N|nodes= n|ntasks= ntasks-per-gpu= ntasks-per-node= tasks-per-node= open-mode= o|output= p|partition= \
    requeue? signal= t|time=";

/// The job can run without these.
const HARMLESS: &[(Described, &str)] = &[
    ("A|account= wckey=", "usage is counted by the token that submits"),
    ("q|qos= priority=", "Muster has no classes of service; use `priority` and `preemptible`"),
    ("C|constraint= prefer= batch= cluster-constraint=", "Muster has no features; use `labels` or `gpu_model`"),
    ("w|nodelist= F|nodefile= x|exclude=", "nodes are chosen by `pool` and `labels`, not by name"),
    ("M|clusters= reservation=", "Muster has one cluster and no reservations; use `pool`"),
    ("mail-type= mail-user=", "Muster sends no mail; `notify` calls a webhook"),
    ("comment= extra= mcs-label=", "a job has only its `name`"),
    (
        "exclusive?",
        "the job gets no whole node, only what it asks for, by default one CPU for each task and no GPU; ask for all \
         of a node's `cpus` and `gpus`",
    ),
    ("s|oversubscribe? O|overcommit", "tasks share a CPU only if `cpus` is a fraction"),
    (
        "hint= B|extra-node-info= sockets-per-node= cores-per-socket= threads-per-core= ntasks-per-core= \
         ntasks-per-socket= S|core-spec= thread-spec= mem-bind= gpu-bind= tres-bind= gres-flags=",
        "Muster counts CPUs, and binds nothing to sockets, cores or threads",
    ),
    ("cpu-freq= gpu-freq= power=", "Muster sets no clock rates"),
    (
        "contiguous switches= network= spread-job segment= use-min-nodes",
        "Muster knows nothing of the network between nodes",
    ),
    ("L|licenses=", "Muster counts no licenses; `max_parallel` limits one job's tasks"),
    ("tmp=", "Muster reserves no disk space"),
    ("time-min= deadline=", "the only limit in time is `timeout`"),
    ("k|no-kill?", "a gang that loses a node starts again as a whole"),
    ("kill-on-invalid-dep=", "a job is always canceled when one in its `after` fails"),
    ("wait-all-nodes=", "a script always waits for all its nodes"),
    ("reboot delay-boot=", "Muster reboots no node for a job"),
    ("acctg-freq= profile=", "Muster has no profiler; a task may write metrics"),
    ("propagate? get-user-env?", "limits and the login environment are not copied; set them in the script"),
    ("W|wait parsable Q|quiet v|verbose", "`muster run` waits, and `muster submit` prints the id alone"),
    ("ignore-pbs", "Muster reads only #SBATCH lines"),
];

/// Without these it would do something else.
const WEIGHTY: &[(Described, &str)] = &[
    ("b|begin=", "Muster starts no job at a set time"),
    ("H|hold", "a job cannot be submitted on hold; use `muster job hold` afterwards"),
    ("test-only", "use --dry-run"),
    ("wrap=", "use `muster run --command`"),
    ("uid= gid=", "tasks run as their pool's `user`"),
    ("container= container-id=", "a batch script runs on the node itself; `image` is for a plain command"),
    ("bb= bbf=", "Muster has no burst buffers; use `inputs` and `outputs`"),
    ("export-file=", "use `env`"),
    ("m|distribution=", "tasks are always laid out in blocks"),
    ("gpus-per-socket= tres-per-task=", "write it with --cpus-per-task, and --gpus-per-task or --gpus-per-node"),
];

pub fn all() -> Vec<Described> {
    HARMLESS.iter().chain(WEIGHTY).map(|(group, _)| *group).chain([TRANSLATED]).collect()
}

/// Why an option is not translated, and whether the script must not run without it.
pub fn reason(name: &str) -> Option<(&'static str, bool)> {
    let find = |groups: &[(Described, &'static str)]| {
        groups.iter().find(|(group, _)| options::describes(group, name)).map(|(_, reason)| *reason)
    };
    find(HARMLESS).map(|reason| (reason, false)).or(find(WEIGHTY).map(|reason| (reason, true)))
}
