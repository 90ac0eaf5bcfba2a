"""Every request goes through `muster bridge`, a child process.

So the server is found, verified and waited for by the code of the command line, and a local cluster stays while such
a process lives. `crates/muster/src/bridge.rs` describes the exchange.
"""

from __future__ import annotations

import contextlib
import functools
import json
import logging
import os
import shutil
import subprocess
import weakref
from collections import deque
from collections.abc import Mapping
from typing import IO, Any, NamedTuple, NoReturn, cast

from ._errors import InvalidRequest, MusterError, of_kind

log = logging.getLogger("muster")

IDLE_BRIDGES = 4


class _Ended(MusterError):
    """The bridge has gone in the middle of a request."""


class Reply(NamedTuple):
    value: Any
    body: bytes


@functools.cache
def _bundled_binary() -> str | None:
    from importlib import metadata

    try:
        files = metadata.files("muster-cluster") or []
    except metadata.PackageNotFoundError:
        return None
    paths = (os.path.abspath(file.locate()) for file in files if file.name == "muster")
    return next((path for path in paths if os.path.isfile(path)), None)


def _binary() -> str:
    found = os.environ.get("MUSTER_BINARY") or _bundled_binary() or shutil.which("muster")
    if not found:
        raise MusterError("cannot find the `muster` program; install muster-cluster again, or set MUSTER_BINARY")
    return found


def _surroundings() -> tuple[str | None, dict[str, str]]:
    try:
        return os.getcwd(), dict(os.environ)
    except FileNotFoundError:
        return None, dict(os.environ)


class _Bridge:
    """One process, which serves one request at a time."""

    def __init__(self, flags: list[str], variables: Mapping[str, str]) -> None:
        self.owner = os.getpid()
        self.surroundings = _surroundings()
        program = _binary()
        try:
            self._process = subprocess.Popen(
                [program, "bridge", *flags],
                env={**os.environ, **variables},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                # Ctrl-C is for Python to act on, which may still want to cancel a job.
                start_new_session=True,
            )
        except OSError as error:
            raise MusterError(f"cannot start {program}: {error.strerror}") from None
        self._input = cast("IO[bytes]", self._process.stdin)
        self._output = cast("IO[bytes]", self._process.stdout)
        self.is_between_requests = False

    def is_usable(self) -> bool:
        return self.owner == os.getpid() and self.is_between_requests and self._process.poll() is None

    def send(self, request: Mapping[str, object]) -> None:
        line = json.dumps(request, ensure_ascii=False) + "\n"
        try:
            data = line.encode()
        except UnicodeEncodeError as error:
            text = line[max(error.start - 30, 0) : error.end + 30]
            raise InvalidRequest(f"Muster takes only text that is valid as UTF-8, unlike {text!r}") from None
        self.is_between_requests = False
        # If the process has gone, reading says so.
        with contextlib.suppress(BrokenPipeError):
            self._input.write(data)
            self._input.flush()

    def receive(self) -> Reply:
        note = ""
        while (line := self._output.readline()).endswith(b"\n"):
            if not line.startswith(b"{"):
                note = line.decode(errors="replace").rstrip()
                log.warning("%s", note)
                continue
            reply = json.loads(line)
            body = self._output.read(reply.get("bytes", 0))
            if len(body) < reply.get("bytes", 0):
                break
            self.is_between_requests = True
            if "error" in reply:
                raise of_kind(reply["error"], reply["message"])
            return Reply(reply["value"], body)
        raise _Ended(f"`muster bridge` ended with status {self._process.wait()}. {note}".strip())

    def close(self) -> None:
        # After a fork the process is still the parent's.
        if self.owner == os.getpid():
            self._process.kill()
            self._process.wait()
        with contextlib.suppress(BrokenPipeError):
            self._input.close()
        self._output.close()


def _close_all(bridges: deque[_Bridge]) -> None:
    with contextlib.suppress(IndexError):
        while True:
            bridges.pop().close()


class Connection:
    """The way to one cluster, for any number of threads: each request borrows a bridge."""

    def __init__(self, server: str | None, token: str | None, token_file: str | None) -> None:
        given = {"server": server, "token-file": token_file}
        self._flags = [f"--{name}={value}" for name, value in given.items() if value is not None]
        # Anybody can read a process's arguments.
        self._variables = {} if token is None else {"MUSTER_TOKEN": token}
        self._idle: deque[_Bridge] = deque()
        weakref.finalize(self, _close_all, self._idle)

        bridge, found = self._open()
        self._idle.append(bridge)
        try:
            self.get("whoami")
        except BaseException:
            self.close()
            raise
        # A job's id means another job on another cluster, so later bridges do not look again.
        self.server: str | None = found.get("server")
        if self.server is None:
            self._flags, self._variables = ["--known", "--local"], {"MUSTER_HOME": found["home"]}
        else:
            self._flags, self._variables = ["--known", f"--server={self.server}"], {"MUSTER_TOKEN": found["token"]}

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Muster client holds a token, and cannot be pickled; make a new one where it is needed")

    def close(self) -> None:
        _close_all(self._idle)

    def get(self, *path: object, wait: float = 0, timeout: float | None = None, **query: object) -> Any:
        return json.loads(self.relay(*path, wait=wait, timeout=timeout, query=query).body)

    def relay(
        self,
        *path: object,
        post: bool = False,
        wait: float = 0,
        timeout: float | None = None,
        query: Mapping[str, object] | None = None,
    ) -> Reply:
        """`wait` is how long the server may hold its answer for news. The reply's value is the headers."""
        request = {
            "post": post,
            "path": [str(segment) for segment in path],
            "query": {name: str(value) for name, value in (query or {}).items() if value is not None},
            "wait_ms": int(wait * 1000),
        }
        try:
            return self.perform("relay", request, timeout)
        except _Ended:
            # A wait of hours must not end because somebody has killed a stray `muster` process.
            if post:
                raise
            self.close()
            return self.perform("relay", request, timeout)

    def perform(self, action: str, details: object, timeout: float | None = None) -> Reply:
        # On the local cluster, tasks get the folder and the variables of the process that submits them.
        bridge = self._borrow(must_be_current=action != "relay")
        try:
            bridge.send({"action": {action: details}, "timeout_ms": None if timeout is None else int(timeout * 1000)})
            return bridge.receive()
        finally:
            if bridge.is_usable() and len(self._idle) < IDLE_BRIDGES:
                self._idle.append(bridge)
            else:
                bridge.close()

    def _borrow(self, must_be_current: bool) -> _Bridge:
        while True:
            try:
                bridge = self._idle.pop()
            except IndexError:
                return self._open()[0]
            if bridge.is_usable() and (not must_be_current or bridge.surroundings == _surroundings()):
                return bridge
            bridge.close()

    def _open(self) -> tuple[_Bridge, dict[str, str]]:
        bridge = _Bridge(self._flags, self._variables)
        try:
            return bridge, bridge.receive().value
        except BaseException:
            bridge.close()
            raise
