//! `gs://` and `az://`, against `fake_stores.py`.

use muster_testkit::{Cluster, Launch, installed, require, wait_for_some};

use crate::{MUSTER, reason};

#[test]
fn google_and_azure_take_and_give_small_and_large_objects() {
    require!(installed("py/bin/python").is_some(), "it needs the Python of scripts/tools");
    let cluster = Cluster::start(MUSTER, &[]);
    let mut python = cluster.program(installed("py/bin/python").unwrap());
    let fake = cluster.spawn(python.arg(cluster.write("fake.py", include_str!("fake_stores.py"))));
    let address = wait_for_some("the fake's address", || Some(fake.stdout().strip_suffix('\n')?.to_owned()));
    let azure = format!("AccountName=tester;AccountKey=c2VjcmV0;BlobEndpoint=http://{address}");
    let launch = Launch::flags(&["--cpus", "2"]).env("STORAGE_EMULATOR_HOST", &address);
    cluster.agent_with("a", launch.env("AZURE_STORAGE_CONNECTION_STRING", &azure));

    for bucket in ["gs://google", "az://azure"] {
        // The second job replaces what the first has written.
        for word in ["old", "new"] {
            let script = format!("echo {word} > 'a ?#%'; {{ head -c 9000000 /dev/zero; echo {word}; }} > large");
            let job = cluster.submit_script(&["--output", "*", "--output-to", &format!("{bucket}/out")], &script);
            cluster.wait(&job).success();
        }
        let (all, one) = (format!(".={bucket}/out/"), format!("one={bucket}/out/a ?#%"));
        let job = cluster.submit_script(&["--input", &all, "--input", &one], "cat one a*; tail -c +9000001 large");
        cluster.wait(&job).success();
        assert_eq!(cluster.logs(&job, 0).text(), "new\n".repeat(3));

        let job = cluster.submit_script(&["--input", &format!("x={bucket}/nothing")], "true");
        cluster.wait(&job).exits_with(1);
        assert!(reason(&cluster, &job).ends_with("it does not exist"));
    }
}
