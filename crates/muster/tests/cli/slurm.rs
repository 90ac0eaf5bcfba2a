//! Slurm's batch scripts, run as they are.

use std::fs;

use muster_testkit::{Cluster, wait_for};
use serde_json::json;

use crate::{MUSTER, assert_refused, local, remote, sorted_lines};

fn read(cluster: &Cluster, name: &str) -> String {
    fs::read_to_string(cluster.work().join(name)).unwrap_or_default()
}

/// With the nodes `a` and `b`, of two CPUs each.
fn pair() -> Cluster {
    let cluster = Cluster::start(MUSTER, &[]);
    for name in ["a", "b"] {
        cluster.agent(name, &["--cpus", "2"]);
    }
    cluster
}

#[test]
fn an_array_runs_in_the_folder_of_the_submit_and_writes_its_files() {
    let cluster = remote();
    let script = "#!/bin/sh -e\n#SBATCH -J sum --array=1-99:2%2\n#SBATCH -o logs/%x-%A_%2a.out -e %j.err\n#SBATCH -A lab\n\
        echo $SLURM_ARRAY_TASK_ID/$SLURM_ARRAY_TASK_COUNT \"$@\" '{{index}}' $COLOUR ${MUSTER_TOKEN-no token}\necho oh >&2\n";
    cluster.write("sum.sbatch", script);

    let mut submit = cluster.command(&["submit", "sum.sbatch", "a b", "--array", "3,7", "--", "--fast"]);
    let submitted = cluster.spawn(submit.env("COLOUR", "red")).finish().success();

    assert!(submitted.errors().contains("sum.sbatch:4: --account is not translated"), "{submitted:?}");
    cluster.wait("1").success();
    let expected = "7/2 a b --fast {{index}} red no token\n";
    assert_eq!([read(&cluster, "logs/sum-1_07.out"), cluster.logs("1", 7).text()], [expected; 2]);
    assert_eq!([read(&cluster, "10000003.err"), cluster.logs("1", 3).errors()], ["oh\n"; 2]);
}

#[test]
fn the_script_runs_once_and_srun_starts_tasks_on_every_node() {
    let cluster = pair();
    let script = r#"#!/bin/sh -e
#SBATCH --nodes=2 --ntasks-per-node=2
echo body $SLURM_NNODES $SLURM_TASKS_PER_NODE
mkdir inner; cd inner; export WORD=set
echo in | srun -l sh -c 'echo $SLURM_NODEID.$SLURM_LOCALID rank $MUSTER_NODE_RANK $WORD ${PWD##*/} $(cat)'
last=$(scontrol show hostnames $SLURM_JOB_NODELIST | tail -n 1)
echo last is $(srun -N1 -n1 -w $last printenv MUSTER_NODE_RANK)
echo here is $(srun -N1 -n1 -w $(uname -n) printenv MUSTER_NODE_RANK)
srun -N3 true 2>/dev/null || echo refused
srun -K sh -c '[ $SLURM_PROCID = 3 ] && exit 200; exec sleep 600' 2>/dev/null || echo code $?
"#;
    cluster.write("gang.sh", script);

    cluster.muster(&["run", "gang.sh"]).success();

    let tasks =
        ["0: 0.0 rank 0", "1: 0.1 rank 0", "2: 1.0 rank 1", "3: 1.1 rank 1"].map(|it| format!("{it} set inner in\n"));
    let expected = tasks.concat() + "body 2 2(x2)\nlast is 1\nhere is 0\nrefused\ncode 200\n";
    assert_eq!(sorted_lines(&read(&cluster, "slurm-1.out")), sorted_lines(&expected));
}

#[test]
fn a_canceled_task_of_srun_has_its_grace_although_the_shell_is_gone() {
    let cluster = remote();
    let task = "trap 'sleep 2; echo saved; exit' TERM; echo ready; while :; do sleep 1; done";
    cluster.write("train.sh", format!("#!/bin/sh\n#SBATCH -o out\nsrun sh -c \"{task}\"\necho never\n"));
    let job = cluster.submit(&["train.sh", "--grace", "80s"]);
    wait_for("the task to start", || read(&cluster, "out") == "ready\n");

    cluster.muster(&["job", "cancel", &job]).success();

    wait_for("the task to save its work", || read(&cluster, "out").contains("saved\n"));
}

#[test]
fn musters_own_variables_and_the_secrets_stay_with_the_caller() {
    let cluster = remote();
    let dry_run = |export: &str, variables: &[&str], flags: &[&str]| {
        cluster.write("a.sh", format!("#!/bin/sh\n#SBATCH --export={export}\n"));
        let mut submit = cluster.command(&[&["submit", "a.sh", "--dry-run"], flags].concat());
        cluster.spawn(submit.envs(variables.iter().map(|name| (name, "hunter22")))).finish()
    };
    let (all, secret) = (["ONE", "TWO", "MUSTER_OWN", "API_TOKEN"], ["--secret", "API_TOKEN"]);
    let said = dry_run("NIL,ONE,TWO,MUSTER_OWN,API_TOKEN", &all, &secret).success().errors();
    assert!(said.contains("takes 2 variables of yours") && said.contains("--export=NIL` sends none"), "{said}");
    assert_eq!(dry_run("ALL", &all[2..], &secret).success().errors(), dry_run("ALL", &[], &secret).errors());
    assert_eq!(dry_run("NIL", &all, &[]).success().errors(), "");
    assert_refused(dry_run("API_TOKEN", &all, &["--upload", "."]), 2, "add --secret API_TOKEN");
}

#[test]
fn an_upload_takes_the_variables_that_are_named_and_arguments_stay_text() {
    let cluster = remote();
    cluster.write("a.sh", "#!/bin/sh\n#SBATCH --export=ONE -o /dev/stdout\nprintf '%s\\n' $ONE ${TWO-unset} \"$@\"\n");
    let mut run = cluster.command(&["run", "a.sh", "--upload", ".", "--", "{{index}}", r"{\"]);

    let ran = cluster.spawn(run.env("ONE", "1").env("TWO", "2")).finish().success();

    assert_eq!(ran.text(), "1\nunset\n{{index}}\n{\\\n");
    cluster.write("a.sh", "#!/bin/sh\n#SBATCH -D sub\n");
    assert_refused(cluster.muster(&["submit", "a.sh", "--upload", "."]), 2, "#SBATCH --chdir (-D) and --upload");
}

#[test]
fn what_is_lost_or_laid_open_gets_a_warning() {
    let cluster = local();
    cluster.write("a.sh", "#!/bin/sh\n#SBATCH --exclusive\n#SBATCH -d singleton\nexport DB_PASSWORD=hunter22\n");

    let said = cluster.muster(&["submit", "a.sh", "--after", "1", "--dry-run"]).success().errors();

    for part in ["one CPU for each task and no GPU", "a.sh:3: --dependency is dropped", "a.sh:4: this seems to hold"] {
        assert!(said.contains(part) && !said.contains("hunter22"), "{part}: {said}");
    }
}

#[test]
fn srun_bears_a_new_path_few_files_and_a_node_that_does_not_answer() {
    let cluster = remote();
    let script = r#"#!/bin/bash
#SBATCH -o out
PATH=/usr/bin:/bin
nosuch 2>&1 | grep -o 'line.*'
(ulimit -Sn 16; srun -O -n 16 echo | wc -l)
(ulimit -n 16; LC_ALL=C srun -O -n 16 true 2>&1 | grep -o 'Too many open files')
srun sh -c 'trap "exit 7" USR1; touch ready; while :; do sleep 1; done' 2>/dev/null &
until [ -e ready ]; do sleep 0.1; done; kill -USR1 $!; wait $!; echo passed on $?
kill -STOP $PPID
srun -o dialing true &
until [ -e dialing ]; do sleep 0.1; done; kill $!; wait $!; code=$?
kill -CONT $PPID; echo ended $code
"#;
    cluster.write("a.sh", script);

    cluster.muster(&["run", "a.sh"]).success();

    let expected = "line 4: nosuch: command not found\n16\nToo many open files\npassed on 7\nended 143\n";
    assert_eq!(read(&cluster, "out"), expected);
}

#[test]
fn the_signal_comes_before_the_limit() {
    let cluster = remote();
    // It is due at once, and ends the script, which has no trap.
    cluster.write("warned.sh", "#!/bin/sh\n#SBATCH --time=10 --signal=B:USR1@600\nexec sleep 500\n");

    let job = cluster.submit(&["warned.sh"]);

    cluster.wait(&job).exits_with(1);
    assert_eq!(cluster.tasks(&job)[0]["attempts"][0]["exit_code"], 138);
}

#[test]
fn an_imported_script_runs_from_its_job_file() {
    let cluster = local();
    cluster.write("one.sbatch", "#!/bin/sh\n#SBATCH --array=4\nsrun echo $SLURM_ARRAY_TASK_ID '{{index}}'\n");
    cluster.muster(&["import", "one.sbatch", "--out", "new"]).success();

    assert_eq!(cluster.muster(&["run", "-f", "new/one.job.yaml"]).success().text(), "4 {{index}}\n");
}

#[test]
fn a_dry_run_shows_what_the_directives_and_flags_became() {
    let cluster = local();
    cluster.write("a.sh", "#!/bin/sh\n#SBATCH -a 1-4%2 -t 90 -c 8 -d afterany:9\n");

    let shown = cluster.muster(&["submit", "a.sh", "--cpus", "2", "--after", "5", "--dry-run"]).success().text();

    let start = "a.sh: 4 tasks with 2 CPUs each\nbatch script: #!/bin/sh, timeout 1h30m, 2 at once, after job 5\n";
    assert!(shown.starts_with(start), "{shown}");
}

#[test]
fn a_dry_run_shows_the_script_as_it_will_run() {
    let cluster = local();
    cluster.write("a.sh", "#!/bin/sh -e\n#SBATCH -a 4 -e %j.err\n");
    cluster.write("gang.sh", "#!/bin/sh\n#SBATCH -N2\n");
    cluster.muster(&["import", "gang.sh", "--out", "."]).success();
    let submit = ["submit", "a.sh", "a {{index}}", "--dry-run"];

    let array = cluster.muster(&submit).success().text();
    let gang = cluster.muster(&["submit", "-f", "gang.job.yaml", "--dry-run"]).success().text();

    assert!(array.contains("\noutput: slurm-%A_%a.out, errors: %j.err\n"), "{array}");
    assert!(array.contains("  task 4: SLURM_ARRAY_TASK_ID=4 /bin/sh -e a.sh 'a {{index}}'\n"), "{array}");
    assert!(gang.contains("  rank 0: /bin/sh SCRIPT\n  rank 1: waits for srun\n"), "{gang}");
    let first = &cluster.json(&submit)["first"][0];
    assert_eq!(first["script"], json!(["/bin/sh", "-e", "a.sh", "a {{index}}"]));
    assert_eq!(first["command"][1], "slurm-script");
}

#[test]
fn a_name_and_exported_values_stay_text() {
    let cluster = local();
    let script = r#"#!/bin/sh
#SBATCH -J n{{index}} -o %x-%r --export=ALL,A={{index}},B={\\{{line}},C=x --mem-per-cpu=512
srun printenv SLURM_JOB_NAME A B C SLURM_MEM_PER_CPU
"#;
    cluster.write("a.sh", script);
    cluster.write("rows", "row\n");
    cluster.muster(&["import", "a.sh", "--out", "."]).success();
    let expected = |flag| ["n{{index}}", "{{index}}", r"{\{{line}}", flag, "512\n"].join("\n");

    cluster.muster(&["run", "a.sh", "--each", "rows", "--env", "C={{line}}"]).success();
    assert_eq!(read(&cluster, "n{{index}}-0"), expected("row"));
    assert_eq!(cluster.muster(&["run", "-f", "a.job.yaml"]).success().text(), expected("x"));
}

#[test]
fn what_would_run_wrongly_is_refused() {
    let cluster = local();
    for (script, cause) in [
        ("#!/bin/sh\necho hi\n", "no #SBATCH line; put the command after `--`"),
        ("#SBATCH -c1\n", "starts with a line such as #!/bin/bash"),
        ("#!/bin/sh\n#SBATCH --begin=now+1hour\n", "bad.sh:2: the script cannot run with --begin"),
        ("#!/bin/sh\n\n#SBATCH -d afterany:3\n", "bad.sh:3: the script cannot run with --dependency"),
        ("#!/bin/sh\n#SBATCH --export=MUSTER_NODE=a\n", "bad.sh:2: the script cannot run with MUSTER_NODE"),
        ("#!/bin/sh\n#SBATCH -t soon\n", "bad.sh:2: --time"),
    ] {
        cluster.write("bad.sh", script);
        assert_refused(cluster.muster(&["submit", "bad.sh"]), 2, cause);
    }
    assert_refused(cluster.muster(&["run", "echo", "hi"]), 2, "put the command after `--`, or a job file after -f");
    assert!(cluster.local_pid().is_none());
}
