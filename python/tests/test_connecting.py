import json
import os
import pickle
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from clusters import BINARY, PATIENCE, own_address, wait_for

import muster


def test_the_server_comes_from_arguments_then_variables_then_the_login(cluster, shared, monkeypatch):
    cluster.start_server()
    cluster.muster("login")
    saved = muster.Client()
    assert saved.server == f"https://{cluster.address}"

    monkeypatch.setenv("MUSTER_SERVER", shared.address)
    monkeypatch.setenv("MUSTER_TOKEN", shared.token())
    assert muster.Client().server == f"https://{shared.address}"
    assert muster.Client([own_address(), cluster.address], token_file=cluster.token_file()).jobs() == []

    # A client stays with the cluster that it found.
    saved.close()
    assert saved.submit("true").id == 1
    assert len(json.loads(cluster.muster("job", "list", "--json"))) == 1


def test_refusals_have_types_and_causes(cluster, shared):
    cluster.start_server()
    token = cluster.token()
    for arguments, kind, message in [
        ((own_address(), token), muster.Unreachable, "cannot reach"),
        ((shared.address, token), muster.AccessDenied, "the token is for another cluster"),
        ((cluster.address, token[:-8] + "0" * 8), muster.AccessDenied, "token"),
        ((cluster.address, "nonsense"), muster.AccessDenied, "not a Muster token"),
        ((cluster.address,), muster.InvalidRequest, "there is no token.*give token="),
        ((f"http://{cluster.address}", token), muster.InvalidRequest, "only HTTPS"),
        ((token,), muster.InvalidRequest, "give it as token="),
    ]:
        with pytest.raises(kind, match=message):
            muster.Client(*arguments)

    viewer = muster.Client(cluster.address, cluster.muster("token", "create", "ada", "--role", "viewer"))
    for keys in ({}, {"upload": "."}):
        with pytest.raises(muster.AccessDenied, match="viewer"):
            viewer.submit("true", **keys)


def test_the_token_is_in_no_argument_and_no_pickle(cluster, shared, client):
    client.close()
    job = client.submit("true")

    bridges = [words for words in cluster.processes().values() if b"bridge" in words]
    assert bridges and shared.token() not in repr([bridges, client, job])
    with pytest.raises(TypeError, match="holds a token"):
        pickle.dumps(job)
    client.close()
    assert cluster.processes() == {}


def test_everything_rides_out_a_restart(cluster, gate, caplog):
    cluster.start_server()
    cluster.start_agent("a")
    client = muster.Client(cluster.address, cluster.token())
    job = client.submit(f"echo before; {gate.script}; echo after")
    output = job.follow()
    assert next(output) == b"before\n"

    with muster.Executor(client) as executor, ThreadPoolExecutor() as threads:
        call = executor.submit(gate.function(), 42)
        cluster.kill_server()
        try:
            with pytest.raises(muster.WaitTimeout, match="does not answer"):
                job.wait(0)
            client.close()
            caplog.clear()
            waits = [threads.submit(job.wait), threads.submit(b"".join, output), threads.submit(client.submit, "true")]
            wait_for("all to notice", lambda: caplog.text.count("trying again") >= 3)
        finally:
            gate.open()
            cluster.start_server()

    assert [call.result(), waits[0].result(), waits[1].result()] == [42, job, b"after\n"]
    assert [job.id for job in client.jobs()] == [1, 2, waits[2].result().id]


def test_local_tasks_get_the_folder_and_variables_of_the_moment(cluster, monkeypatch):
    with muster.Client() as client, muster.Executor(client) as executor:
        Path("inner").mkdir()
        monkeypatch.chdir("inner")
        monkeypatch.setenv("COLOUR", "red")

        assert client.server is None
        assert client.submit('echo "$PWD $COLOUR"').wait().logs().decode() == f"{Path.cwd()} red\n"
        assert executor.submit(lambda: (os.getcwd(), os.environ["COLOUR"])).result() == (os.getcwd(), "red")
        assert os.listdir() == []


def test_the_local_cluster_stays_for_a_client_and_comes_back_for_one(cluster, monkeypatch):
    monkeypatch.setenv("MUSTER_LOCAL_IDLE", "100ms")
    client = muster.Client()
    job, first = client.submit("echo kept").wait(), cluster.local_pid()

    # A cluster with a longer patience and no client is the clock.
    other = {**os.environ, "MUSTER_HOME": str(cluster.root / "other"), "MUSTER_LOCAL_IDLE": "600ms"}
    subprocess.run([BINARY, "status"], env=other, check=True, capture_output=True, timeout=PATIENCE)
    wait_for("the other cluster to leave", lambda: not list(cluster.root.glob("other/local/*/pid")))
    assert cluster.local_pid() == first

    os.kill(first, signal.SIGKILL)
    wait_for("the cluster to die", lambda: cluster.local_pid() is None)
    assert job.logs() == b"kept\n"

    client.close()
    wait_for("the cluster to leave", lambda: cluster.local_pid() is None)
    assert job.logs() == b"kept\n"


def test_a_killed_bridge_costs_no_result(cluster, executor, gate):
    call = executor.submit(gate.function(), 42)
    wait_for("the call", call.running)

    for bridge in cluster.processes():
        os.kill(bridge, signal.SIGKILL)
    gate.open()

    assert call.result(PATIENCE) == 42


def test_a_call_can_use_an_executor_of_its_own(cluster):
    def outer():
        with muster.Executor(cpus=0.1) as inner:
            return inner.submit(abs, -3).result()

    with muster.Executor(cpus=0.1) as executor:
        assert executor.submit(outer).result() == 3


def test_a_forked_child_leaves_its_parents_connection_alone(cluster, client):
    job = client.submit("echo hello").wait()
    bridges = cluster.processes()

    if (child := os.fork()) == 0:
        try:
            os._exit(job.logs() != b"hello\n" or client.close() or 0)
        finally:
            os._exit(2)

    assert os.waitpid(child, 0)[1] == 0
    assert cluster.processes() == bridges
