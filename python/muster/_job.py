"""A job on a cluster."""

from __future__ import annotations

import base64
import math
import os
import time
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from ._bridge import Connection, log
from ._errors import Conflict, InvalidRequest, JobFailed, JobHeld, MusterError, NoAnswer, WaitTimeout
from ._records import (
    ENDED,
    PAGE,
    EndedTask,
    Fetched,
    JobInfo,
    JobState,
    Progress,
    Result,
    Stream,
    Task,
    TaskState,
    total_count,
)
from ._watch import Bar, Stalls

# The server wakes a waiting request for ends and holds, but not for a new reason or count.
LOOK_AGAIN_SECONDS = 1.0
REDRAW_SECONDS = 0.2
# Even a wait with no time left looks at the job.
ONE_LOOK_SECONDS = 1.0
# What matters is known already, and is not kept waiting for its details.
DETAILS_SECONDS = 5.0
CAUSES_SHOWN = 5


class Job:
    """Comes from `Client.submit` or `Client.job`. It caches nothing: every call asks the server."""

    def __init__(self, connection: Connection, id: int) -> None:
        self._connection = connection
        self.id = id

    def __repr__(self) -> str:
        return f"<muster.Job {self.id}>"

    def info(self) -> JobInfo:
        """What `muster job show --json` prints."""
        info: JobInfo = self._get()
        return info

    @property
    def state(self) -> JobState:
        return self.info()["state"]

    def wait(
        self, timeout: float | timedelta | None = None, *, check: bool = True, progress: bool | None = None
    ) -> Job:
        """Waits until the job has ended, and returns it.

        Raises `JobFailed` unless it succeeded or `check` is false, `JobHeld` if it needs a person, and `WaitTimeout`
        after `timeout` seconds. Neither that nor Ctrl-C cancels the job. A progress bar is drawn on a terminal and in
        a notebook, or as `progress` says.
        """
        seconds = timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
        bar = Bar(progress)
        try:
            info = self._watch(math.inf if seconds is None else seconds, bar)
        finally:
            bar.close()
        if info["state"] == "held":
            raise JobHeld(self._explain(info), self)
        if check and info["state"] != "succeeded":
            raise JobFailed(self._explain(info), self)
        return self

    def _watch(self, seconds: float, bar: Bar) -> JobInfo:
        deadline, stalls, wait = time.monotonic() + seconds, Stalls(), 0.0
        late = f"job {self.id} has not ended after {seconds:g}s"
        while True:
            left = max(deadline - time.monotonic(), 0)
            try:
                patience = None if math.isinf(left) else left + ONE_LOOK_SECONDS
                info: JobInfo = self._get(wait=min(wait, left), timeout=patience)
            except NoAnswer as error:
                raise WaitTimeout(f"{late}: {error}", self) from None
            bar.draw(info)
            if info["state"] in (*ENDED, "held"):
                return info
            if time.monotonic() >= deadline:
                raise WaitTimeout(f"{late}: it is {info['state']}" + _reason(info), self)
            if stalls.is_news(info):
                bar.make_room()
                log.warning("%s", self._explain(info))
            wait = REDRAW_SECONDS if bar.is_shown else LOOK_AGAIN_SECONDS

    def why(self) -> str:
        """What `muster why` says: how the job stands, the evidence, its failures by cause, and what comes next."""
        return _sentences(self._get("why"))

    def _explain(self, info: JobInfo) -> str:
        try:
            return _sentences(self._get("why", timeout=DETAILS_SECONDS))
        except MusterError:
            return f"job {self.id} is {info['state']}" + _reason(info)

    def tasks(self, state: TaskState | None = None) -> list[Task]:
        """The tasks by index, with their parameters and attempts."""
        tasks: list[Task] = []
        while True:
            page = self._get("tasks", state=state, after=tasks[-1]["index"] if tasks else None)
            # A page leaves the parameters out once they have grown large. The next one starts there.
            if page and "params" in page[0] and "params" not in page[-1]:
                tasks += (task for task in page if "params" in task)
                continue
            for task in page:
                task.setdefault("params", {})
            tasks += page
            if len(page) < PAGE:
                return tasks

    def results(self) -> list[Result]:
        """The tasks by index, with their parameters and the latest value of each metric that they have reported."""
        rows: list[Result] = []
        while True:
            page = self._get("results", after=rows[-1]["index"] if rows else None)
            for row in page["rows"]:
                row["metrics"] = _numbers(row["metrics"])
            rows += page["rows"]
            if not page["more"]:
                return rows

    def metrics(self, task: int, *, attempt: int | None = None) -> list[dict[str, Any]]:
        """All that one attempt of a task has reported so far, in order."""
        points: list[dict[str, Any]] = []
        offset = 0
        while True:
            page = self._get("tasks", task, "metrics", attempt=attempt, offset=offset)
            points += map(_numbers, page["points"])
            attempt, offset = page["attempt"], page["next"]
            if not page["more"]:
                return points

    def logs(self, task: int | None = None, *, stream: Stream = "stdout", attempt: int | None = None) -> bytes:
        """The bytes that one task has written so far, or those of all tasks in the order of their indexes.

        They are of the attempt that decided the task, or else of the newest.
        """
        _check(stream)
        if task is None and attempt is not None:
            task = self._only_task()
            if task is None:
                raise InvalidRequest(f"job {self.id} has several tasks; say whose attempt with task=")
        if task is not None:
            return b"".join(self._pages(task, stream, attempt))
        # Listed before the feed, so that a task that ends meanwhile is in both and not in neither.
        running = {task["index"] for task in self.tasks("running")}
        logs = {ended["index"]: self._captured(ended, stream) for ended in self._feed(follow=False)}
        logs.update({index: self.logs(index, stream=stream) for index in running - logs.keys()})
        return b"".join(logs[index] for index in sorted(logs))

    def follow(self, task: int | None = None, *, stream: Stream = "stdout") -> Iterator[bytes]:
        """Yields output until the end: live for one task, attempt after attempt, and for more each task's as it ends.

        Raises `JobHeld` if the job is held and there is nothing more to come.
        """
        _check(stream)
        index = self._only_task() if task is None else task
        if index is not None:
            return self._follow_task(index, stream)
        return filter(None, (self._captured(ended, stream) for ended in self._feed(follow=True)))

    def fetch(self, folder: str | os.PathLike[str]) -> Fetched:
        """Downloads the files that `outputs` has kept so far, as `FOLDER/INDEX/PATH`."""
        fetched: Fetched = self._connection.perform("fetch", {"job": self.id, "dir": os.fspath(folder)}).value
        return fetched

    def cancel(self) -> None:
        """Stops the running tasks and starts no more. It does nothing to a job that has ended."""
        try:
            self._change("cancel")
        except Conflict:
            if self.state not in ENDED:
                raise

    def hold(self) -> None:
        """Starts no more tasks until `resume`. Running ones go on."""
        self._change("hold")

    def resume(self) -> None:
        self._change("resume")

    def retry(self) -> Job:
        """Queues the failed and canceled tasks again."""
        self._change("retry")
        return self

    def _change(self, verb: str) -> None:
        self._connection.relay("jobs", self.id, verb, post=True)

    def _get(self, *path: object, **options: Any) -> Any:
        return self._connection.get("jobs", self.id, *path, **options)

    def _only_task(self) -> int | None:
        return self._get("tasks")[0]["index"] if total_count(self.info()) == 1 else None

    def _progress(self, after: int, wait: float) -> Progress:
        page: Progress = self._get("progress", after=after, wait=wait)
        return page

    def _feed(self, follow: bool) -> Iterator[EndedTask]:
        after, stalls = 0, Stalls()
        while True:
            page = self._progress(after, LOOK_AGAIN_SECONDS if follow else 0)
            for ended in page["ended"]:
                after = ended["sequence"]
                yield ended
            if page["more"]:
                continue
            if not follow or page["job"]["state"] in ENDED:
                return
            self._mind(page["job"], stalls)
            if page["job"]["state"] == "held":
                # The server answers at once for such a job.
                time.sleep(REDRAW_SECONDS)

    def _mind(self, info: JobInfo, stalls: Stalls) -> None:
        if info["state"] == "held" and not info["tasks"]["running"]:
            raise JobHeld(self._explain(info), self)
        if stalls.is_news(info):
            log.warning("%s", self._explain(info))

    def _captured(self, ended: EndedTask, stream: Stream) -> bytes:
        captured, attempt = ended[stream], ended["attempt"]
        if "base64" in captured or attempt is None:
            return base64.b64decode(captured.get("base64", ""))
        return b"".join(self._pages(ended["index"], stream, attempt["number"]))

    def _pages(
        self, index: int, stream: Stream, attempt: int | None, offset: int = 0, follow: bool = False
    ) -> Iterator[bytes]:
        """Every request names its attempt and its offset, so a broken connection loses and repeats nothing."""
        while True:
            path = ("jobs", self.id, "tasks", index, "logs", stream)
            query = {"attempt": attempt, "offset": offset}
            headers, data = self._connection.relay(*path, query=query, wait=10 if follow else 0)
            attempt, offset = headers.get("muster-attempt"), offset + len(data)
            if data:
                yield data
            if headers.get("muster-complete") == "true" or not (data or follow):
                return

    def _follow_task(self, index: int, stream: Stream) -> Iterator[bytes]:
        shown: dict[int, int] = {}
        began, stalls, first = time.monotonic(), Stalls(), None
        while True:
            task: Task = self._get("tasks", index)
            numbers = [attempt["number"] for attempt in task["attempts"]]
            first = first or task["result"] or max(numbers, default=1)
            number = min((number for number in numbers if number >= first and number not in shown), default=None)
            is_last = number is None and task["state"] not in ("pending", "running")
            if is_last:
                # An attempt that was given up for lost may have come back with the result, and with more to say.
                number = task["result"]
            if number is not None:
                for data in self._pages(index, stream, number, shown.setdefault(number, 0), follow=True):
                    shown[number] += len(data)
                    yield data
            if is_last:
                return
            if number is None:
                self._mind(self.info(), stalls)
                time.sleep(min(max((time.monotonic() - began) / 4, 0.01), LOOK_AGAIN_SECONDS))


def _check(stream: str) -> None:
    if stream not in ("stdout", "stderr"):
        raise InvalidRequest(f"there is no stream {stream!r}; there are 'stdout' and 'stderr'")


def _numbers(point: dict[str, Any]) -> dict[str, Any]:
    """JSON has these three only as strings."""
    return {name: float(value) if value in ("NaN", "Infinity", "-Infinity") else value for name, value in point.items()}


def _reason(info: JobInfo) -> str:
    return f": {info['reason']}" if info["reason"] else ""


def _sentences(why: Any) -> str:
    lines = list(why["evidence"])
    for group in why["failures"][:CAUSES_SHOWN]:
        example = group["example"]
        place = f"task {example['task']} on {example['node']}"
        many = f"{group['count']:,} attempts, such as " if group["count"] > 1 else ""
        lines += [f"{many}{place}: {group['cause']}", *(f"  | {line}" for line in example["last_lines"])]
    return "\n  ".join([why["summary"], *lines, *why["next"]])
