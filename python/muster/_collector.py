"""One thread that settles the futures of all of an executor's jobs."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, InvalidStateError
from typing import Any

from . import _outcomes
from ._bridge import Connection, log
from ._errors import JobHeld, MusterError, NotFound, TaskFailed, Unreachable
from ._job import Job
from ._outcomes import Outcome
from ._records import ENDED, PAGE, JobInfo, ended_count
from ._watch import Stalls

# How long a new job or a cancel can wait for the thread's attention.
ROUND_SECONDS = 0.25
SHORTEST_PAUSE_SECONDS = 0.02


class Call(Future[Any]):
    """It can be canceled until it is done, since the cluster can stop a task that runs."""

    def __init__(self) -> None:
        super().__init__()
        self.task: tuple[Job, int] | None = None
        self._cancel_once = threading.Lock()

    def cancel(self) -> bool:
        if not super().cancel():
            return False
        # Only this wakes those in `wait` and `as_completed`.
        if self._cancel_once.acquire(blocking=False):
            self.set_running_or_notify_cancel()
        return True

    def running(self) -> bool:
        if self.done() or self.task is None:
            return False
        job, index = self.task
        return bool(job._get("tasks", index)["state"] == "running")

    def settle(self, outcome: Outcome) -> None:
        with contextlib.suppress(InvalidStateError):
            if outcome.error is None:
                self.set_result(outcome.value)
            else:
                self.set_exception(outcome.error)


class Batch:
    """A job, and the calls of each of its tasks that has not been heard of."""

    def __init__(self, job: Job, tasks: Sequence[list[Call]]) -> None:
        self.job = job
        self.open = dict(enumerate(tasks))
        self.after = 0
        self.heard = 0
        self._wanted = [call for calls in tasks for call in calls]
        for index, calls in self.open.items():
            for call in calls:
                call.task = job, index

    def is_wanted(self) -> bool:
        while self._wanted and self._wanted[-1].done():
            self._wanted.pop()
        return bool(self._wanted)

    def calls(self) -> list[Call]:
        return list(self._wanted)

    def fail(self, error: BaseException) -> None:
        for call in self.calls():
            call.settle(Outcome(error=error))


class Collector:
    """Its thread lives while a job is open, and the interpreter waits for it, as for any executor's work."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._changed = threading.Condition()
        self._batches: dict[int, Batch] = {}
        self._thread: threading.Thread | None = None
        self._stalls = Stalls()

    def add(self, batch: Batch) -> None:
        with self._changed:
            self._batches[batch.job.id] = batch
            if self._thread is None:
                self._thread = threading.Thread(target=self._run, name="muster-executor", daemon=False)
                self._thread.start()

    def cancel_all(self) -> None:
        for batch in self._open():
            for call in batch.calls():
                call.cancel()

    def join(self) -> None:
        with self._changed:
            # A future's callback may shut the executor down.
            self._changed.wait_for(lambda: self._thread in (None, threading.current_thread()))

    def _open(self) -> list[Batch]:
        with self._changed:
            return sorted(self._batches.values(), key=lambda batch: batch.job.id)

    def _drop(self, batch: Batch) -> None:
        with self._changed:
            self._batches.pop(batch.job.id, None)

    def _run(self) -> None:
        while True:
            with self._changed:
                batches = self._open()
                if not batches:
                    self._thread = None
                    self._changed.notify_all()
                    return
            try:
                self._round(batches)
            except BaseException as error:
                # No future may be left waiting for a thread that has given up. The jobs go on.
                for batch in batches:
                    self._drop(batch)
                    batch.fail(error)

    def _round(self, batches: list[Batch]) -> None:
        # The newest first, or each would start in the slot that the one before has left.
        for batch in reversed(batches):
            if not batch.is_wanted():
                self._drop(batch)
                self._abandon(batch)
        batches = [batch for batch in batches if batch.is_wanted()]
        if len(batches) == 1:
            info = self._collect(batches[0], ROUND_SECONDS)
            infos, pause = [info] if info else [], ROUND_SECONDS if info and info["state"] == "held" else 0
        else:
            began = time.monotonic()
            listed = {info["id"]: info for info in self._list([batch.job.id for batch in batches])}
            pause = min(max(4 * (time.monotonic() - began), SHORTEST_PAUSE_SECONDS), ROUND_SECONDS) if batches else 0
            infos = []
            for batch in batches:
                info = listed.get(batch.job.id)
                if info is None or info["state"] in (*ENDED, "held") or ended_count(info) > batch.heard:
                    info = self._collect(batch, 0)
                infos += [info] if info else []
        self._tell(infos)
        time.sleep(pause)

    def _list(self, ids: list[int]) -> Iterator[JobInfo]:
        """Many jobs in one request, and none for the stretches of other people's jobs between them."""
        reached = 0
        for id in ids:
            if id > reached:
                page: list[JobInfo] = self._connection.get("jobs", after=id - 1, limit=min(ids[-1] - id + 1, PAGE))
                reached = page[-1]["id"] if page else ids[-1]
                yield from page

    def _collect(self, batch: Batch, wait: float) -> JobInfo | None:
        """Gives the job as it stands, if it is still open."""
        job = batch.job
        try:
            page = job._progress(batch.after, wait)
        except NotFound:
            self._drop(batch)
            batch.fail(TaskFailed(f"job {job.id} was deleted", job))
            return None
        for ended in page["ended"]:
            batch.after, batch.heard = ended["sequence"], batch.heard + 1
            calls = batch.open.pop(ended["index"], [])
            if all(call.done() for call in calls):
                continue
            try:
                outcomes = _outcomes.read(job, ended, len(calls))
            except Unreachable:
                raise
            except Exception as error:
                outcomes = [Outcome(error=error)] * len(calls)
            for call, outcome in zip(calls, outcomes):
                call.settle(outcome)
        info = page["job"]
        if page["more"]:
            return info
        if info["state"] in ENDED:
            self._drop(batch)
            if batch.is_wanted():
                batch.fail(TaskFailed(job._explain(info), job))
            return None
        # Nothing of it has ever worked. Any other hold can be lifted, and is waited out with a warning.
        if info["state"] == "held" and not info["tasks"]["succeeded"] and job._get("why")["failures"]:
            held = JobHeld(job._explain(info) + f"\nthe executor has canceled job {job.id}", job)
            self._drop(batch)
            self._abandon(batch)
            batch.fail(held)
            return None
        return info

    def _abandon(self, batch: Batch) -> None:
        try:
            if batch.open:
                batch.job.cancel()
        except Unreachable:
            raise
        except MusterError as error:
            log.warning("cannot cancel job %s: %s", batch.job.id, error)

    def _tell(self, infos: list[JobInfo]) -> None:
        if not infos:
            return
        # To wait behind the executor's own work is no news.
        info = min(infos, key=lambda info: (info["state"] not in ("paused", "held"), not info["tasks"]["running"]))
        if self._stalls.is_news(info):
            log.warning("%s", Job(self._connection, info["id"])._explain(info))
