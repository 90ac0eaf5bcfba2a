"""Real servers and agents for the tests, on loopback."""

import contextlib
import itertools
import os
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parents[2]
BINARY = os.environ.get("MUSTER_BINARY") or str(REPOSITORY / "target/debug/muster")
PATIENCE = 90
# Every process of a cluster inherits this variable, which is how they are found.
MARKER = "TESTKIT_CLUSTER"
PORTS = itertools.count(20_000)


def wait_for(what, condition):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return found


def require(condition, reason):
    if not condition:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def own_address():
    """Made of this process's id, with a port below the ephemeral ones, so nothing takes it while a server is down."""
    _, high, middle, low = os.getpid().to_bytes(4, "big")
    return f"127.{high + 1}.{middle}.{low}:{next(PORTS)}"


def is_listening(address):
    host, port = address.split(":")
    with socket.socket() as probe:
        return probe.connect_ex((host, int(port))) == 0


class Cluster:
    """Until it has a server, its environment leads to a local cluster of its own."""

    def __init__(self, root):
        self.root = root
        self.address = own_address()
        self.server = None
        self.daemons = []
        home = str(root / "home")
        self.env = {"PATH": os.environ["PATH"], "HOME": home, "MUSTER_HOME": home, MARKER: str(root)}

    def spawn(self, *words, **env):
        with open(self.root / "daemons.log", "ab") as log:
            daemon = subprocess.Popen([BINARY, *words], env={**self.env, **env}, cwd="/", stdout=log, stderr=log)
        self.daemons.append(daemon)
        return daemon

    def start_server(self):
        flags = ["--listen", self.address, "--data-dir", self.root / "server", "--output-limit", "8MiB"]
        self.server = self.spawn("server", *flags)
        wait_for("the server", lambda: self.token_file("join").exists() and is_listening(self.address))

    def kill_server(self):
        self.server.kill()
        self.server.wait()

    def start_agent(self, name):
        flags = ["--name", name, "--cpus", "4", "--label", "disk=ssd", "--data-dir", self.root / name]
        self.spawn("agent", *flags, "--server", self.address, "--token-file", self.token_file("join"))
        wait_for("the node", lambda: '"ready"' in self.muster("node", "list", "--json"))

    def token_file(self, name="admin"):
        return self.root / "server" / f"{name}.token"

    def token(self):
        return self.token_file().read_text().strip()

    def muster(self, *words):
        access = ["--server", self.address, "--token-file", self.token_file()]
        return subprocess.check_output([BINARY, *access, *words], env=self.env, text=True, timeout=PATIENCE)

    def local_pid(self):
        with contextlib.suppress(FileNotFoundError, StopIteration):
            pid = int(next(self.root.glob("home/local/*/pid")).read_text())
            return pid if pid in self.processes() else None

    def processes(self):
        """The living ones, with their arguments."""
        found = {}
        for folder in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if f"{MARKER}={self.root}".encode() in (folder / "environ").read_bytes().split(b"\0"):
                    found[int(folder.name)] = (folder / "cmdline").read_bytes().split(b"\0")
        return found

    def end(self):
        def have_all_gone():
            left = self.processes()
            for pid, words in left.items():
                # A keeper leaves by itself once its task and its agent have gone, and takes its cgroups along.
                if words[1:2] != [b"keeper"] or time.monotonic() > deadline:
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(pid, signal.SIGKILL)
            return not left

        deadline = time.monotonic() + 10
        wait_for("the cluster's processes to end", have_all_gone)
        for daemon in self.daemons:
            daemon.wait()


class Gate:
    """Tasks wait at it until the test opens it."""

    def __init__(self, path):
        self.path = path
        self.script = f"until [ -e '{path}' ]; do sleep 0.02; done"

    def open(self):
        self.path.touch()

    def function(self):
        script = self.script
        return lambda value=None: (os.system(script), value)[1]
