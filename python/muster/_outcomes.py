"""From a task that has ended to the results and exceptions of its calls."""

from __future__ import annotations

import base64
import io
import linecache
import pickle
import re
import tarfile
from typing import Any, NamedTuple

from . import _worker
from ._errors import PythonMismatch, RemoteError, RemoteTraceback, SerializationError, TaskFailed
from ._job import Job
from ._records import EndedTask

LINES_SHOWN = 10
TAIL_BYTES = 4096
FRAME_WITHOUT_SOURCE = re.compile(r'^  File "(.+)", line (\d+), in .*\n(?!    )', re.MULTILINE)


class Outcome(NamedTuple):
    value: Any = None
    error: BaseException | None = None


def read(job: Job, ended: EndedTask, calls: int) -> list[Outcome]:
    attempt = ended["attempt"]
    place = f"task {ended['index']} of job {job.id}" + (f" on node {attempt['node']}" if attempt else "")
    if ended["state"] == "succeeded":
        _, mark, line = job._captured(ended, "stdout").rpartition(b"\n" + _worker.MARK)
        line = line.partition(b"\n")[0]
        if mark and (line or ended["outputs_bytes"]):
            packed = pickle.loads(base64.b64decode(line)) if line else _download(job, ended["index"])
            return [_unpack(place, *outcome) for outcome in packed]
        cause = "exited before its call had returned"
    elif ended["state"] == "canceled":
        cause = "was canceled"
    else:
        cause = f"failed: {attempt['reason'] or attempt['outcome']}" if attempt else "failed"
    message = "\n  | ".join([f"{place} {cause}", *_last_lines(job, ended)])
    return [Outcome(error=TaskFailed(message, job)) for _ in range(calls)]


def _last_lines(job: Job, ended: EndedTask) -> list[str]:
    size, attempt = ended["stderr"].get("bytes", 0), ended["attempt"]
    if attempt is None or size <= TAIL_BYTES:
        tail = job._captured(ended, "stderr")
    else:
        tail = b"".join(job._pages(ended["index"], "stderr", attempt["number"], size - TAIL_BYTES))
    return tail.decode(errors="replace").splitlines()[-LINES_SHOWN:]


def _download(job: Job, index: int) -> Any:
    body = job._connection.relay("jobs", job.id, "tasks", index, "outputs").body
    with tarfile.open(fileobj=io.BytesIO(body), mode="r:") as archive:
        file = archive.extractfile(f"{_worker.FOLDER}/{_worker.RESULTS}")
        if file is None:
            raise SerializationError(f"the results of task {index} of job {job.id} are not a file")
        return pickle.load(file)


def _with_source(traceback: str) -> str:
    """A node cannot show the lines of the caller's script or notebook."""

    def complete(frame: re.Match[str]) -> str:
        line = linecache.getline(frame[1], int(frame[2])).strip()
        return frame[0] + (f"    {line}\n" if line else "")

    return FRAME_WITHOUT_SOURCE.sub(complete, traceback)


def _unpack(place: str, kind: str, data: bytes, text: str, traceback: str) -> Outcome:
    error: BaseException
    if kind == "returned":
        try:
            return Outcome(pickle.loads(data))
        except Exception as cause:
            error = SerializationError(f"{place}: cannot load the result: {_worker.describe(cause)}")
            error.__cause__ = cause
            return Outcome(error=error)
    if kind == "raised":
        try:
            loaded = pickle.loads(data)
        except Exception:
            loaded = None
        error = loaded if isinstance(loaded, BaseException) else RemoteError(text)
    else:
        error = (PythonMismatch if kind == "mismatch" else SerializationError)(f"{place}: {text}")
    if traceback:
        # A frozen dataclass refuses an ordinary assignment.
        BaseException.__setattr__(error, "__cause__", RemoteTraceback(f"{place}\n{_with_source(traceback).rstrip()}"))
    return Outcome(error=error)
