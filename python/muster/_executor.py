"""Plain Python functions on the cluster."""

from __future__ import annotations

import concurrent.futures
import itertools
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from types import TracebackType
from typing import TYPE_CHECKING, Any, TypeVar

from . import _shipment
from ._client import Client
from ._collector import Batch, Call, Collector
from ._errors import InvalidRequest, SerializationError
from ._pickling import pickled

if TYPE_CHECKING:
    from typing_extensions import ParamSpec

    P = ParamSpec("P")

T = TypeVar("T")

# Every task unpacks its job's whole upload, so a map whose large arguments come to more is split into several jobs.
UPLOADED_ARGUMENTS_BYTES = 64 << 20
# Well within the limits on an `each` file.
ROWS_BYTES = 512 << 20
NAME_CHARS = 128


class Executor(concurrent.futures.Executor):
    """A `concurrent.futures.Executor` whose calls run as tasks, each in a new process.

    `client` is the cluster, by default that of `Client()`. `python` is the interpreter on the nodes, which must be of
    the caller's version. The caller's own modules go along by themselves, and `modules` names more. `max_workers` is another
    name for `max_parallel`. All other arguments are keys of the job file, such as `cpus`, `gpus`, `image` or `retries`.
    """

    def __init__(
        self,
        client: Client | None = None,
        *,
        python: str | os.PathLike[str] | Sequence[str] | None = None,
        modules: Iterable[str] = (),
        max_workers: int | None = None,
        **keys: object,
    ) -> None:
        if client is not None and not isinstance(client, Client):
            raise TypeError("the first argument is a muster.Client; max_parallel= limits how many tasks run at once")
        if max_workers is not None:
            if keys.get("max_parallel") is not None:
                raise InvalidRequest("max_workers and max_parallel are the same limit; keep one")
            keys["max_parallel"] = max_workers
        self._shipper = _shipment.Shipper(python, modules, keys)
        self._owns_client = client is None
        self.client = client or Client()
        self._collector = Collector(self.client._connection)
        # Held while a job is submitted, so that a shutdown misses none.
        self._submitting = threading.RLock()
        self._is_shut_down = False

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        """One call, as a job of its own. For many calls `map` and `submit_each` are much quicker."""
        return self._start(fn, [(args, kwargs)], 1)[0]

    def submit_each(self, fn: Callable[..., T], *iterables: Iterable[Any], chunksize: int = 1) -> list[Future[T]]:
        """As `map`, but gives a future for each item, so that an exception hides no other item's result."""
        if chunksize < 1:
            raise ValueError("chunksize must be at least 1")
        return self._start(fn, ((args, {}) for args in zip(*iterables)), chunksize)

    def map(
        self, fn: Callable[..., T], *iterables: Iterable[Any], timeout: float | None = None, chunksize: int = 1
    ) -> Iterator[T]:
        """The results in order, from one job with a task for each `chunksize` items.

        As with any executor, the first exception ends the iteration, and what has not finished by then is canceled.
        """
        deadline = None if timeout is None else time.monotonic() + timeout
        return _results(self.submit_each(fn, *iterables, chunksize=chunksize)[::-1], deadline)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """`cancel_futures` also stops the calls that are running, and so does Ctrl-C during the wait."""
        with self._submitting:
            self._is_shut_down = True
        if cancel_futures:
            self._collector.cancel_all()
        if not wait:
            return
        try:
            self._collector.join()
        except KeyboardInterrupt:
            self._collector.cancel_all()
            raise
        if self._owns_client:
            self.client.close()

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.shutdown(cancel_futures=isinstance(error, KeyboardInterrupt))

    def _start(
        self, fn: Callable[..., T], arguments: Iterable[tuple[tuple[Any, ...], Mapping[str, Any]]], chunksize: int
    ) -> list[Future[T]]:
        self._check_open()
        name = "".join(filter(str.isprintable, getattr(fn, "__name__", type(fn).__name__)))[:NAME_CHARS] or "call"
        futures: list[Future[T]] = []
        try:
            function = pickled(fn, f"the function {name}")
        except SerializationError as error:
            for _ in arguments:
                futures.append(Call())
                futures[-1].set_exception(error)
            return futures

        def sendable() -> Iterator[tuple[Call, bytes]]:
            for item in arguments:
                futures.append(call := Call())
                try:
                    yield call, pickled(item, f"the arguments of {name}")
                except SerializationError as error:
                    call.set_exception(error)

        try:
            for calls, tasks in _jobs(sendable(), chunksize):
                with self._submitting:
                    self._check_open()
                    self._collector.add(Batch(self._shipper.submit(self.client, name, function, tasks), calls))
        except BaseException:
            # Nobody could ever ask for these.
            for future in futures:
                future.cancel()
            raise
        return futures

    def _check_open(self) -> None:
        if self._is_shut_down:
            raise RuntimeError("cannot schedule new futures after shutdown")


def _jobs(items: Iterator[tuple[Call, bytes]], chunksize: int) -> Iterator[tuple[list[list[Call]], list[bytes]]]:
    """For each job, the futures and the packed arguments of each of its tasks."""
    calls: list[list[Call]] = []
    tasks: list[bytes] = []
    in_upload = in_rows = 0
    while chunk := list(itertools.islice(items, chunksize)):
        calls.append([call for call, _ in chunk])
        tasks.append(_shipment.pack([arguments for _, arguments in chunk]))
        if len(tasks[-1]) > _shipment.ROW_BYTES:
            in_upload += len(tasks[-1])
        else:
            in_rows += len(tasks[-1])
        if in_upload >= UPLOADED_ARGUMENTS_BYTES or in_rows >= ROWS_BYTES:
            yield calls, tasks
            calls, tasks, in_upload, in_rows = [], [], 0, 0
    if tasks:
        yield calls, tasks


def _results(last_first: list[Future[T]], deadline: float | None) -> Iterator[T]:
    try:
        while last_first:
            last_first[-1].exception(None if deadline is None else deadline - time.monotonic())
            yield last_first.pop().result()
    finally:
        for future in last_first:
            future.cancel()
