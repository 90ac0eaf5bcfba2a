import os
from unittest import mock

import pytest
from clusters import BINARY, Cluster, Gate

import muster


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    """It has started nothing, and its environment is the test's."""
    cluster = Cluster(tmp_path)
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    with mock.patch.dict(os.environ, {**cluster.env, "MUSTER_BINARY": BINARY}, clear=True):
        yield cluster
    cluster.end()


@pytest.fixture(scope="session")
def shared(tmp_path_factory):
    """A server and a node of four CPUs, for the tests that harm neither."""
    cluster = Cluster(tmp_path_factory.mktemp("shared"))
    try:
        cluster.start_server()
        cluster.start_agent("a")
        yield cluster
    finally:
        cluster.end()


@pytest.fixture
def client(shared, cluster):
    with muster.Client(shared.address, shared.token()) as client:
        yield client
        for job in client.jobs("pending") + client.jobs("running") + client.jobs("held"):
            job.cancel()


@pytest.fixture
def executor(client):
    executor = muster.Executor(client)
    yield executor
    executor.shutdown(cancel_futures=True)


@pytest.fixture
def gate(tmp_path):
    return Gate(tmp_path / "gate")
