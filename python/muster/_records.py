"""The JSON of the HTTP API, as dictionaries with known keys. A newer server may add more."""

from __future__ import annotations

from typing import Any, Literal, TypedDict

JobState = Literal["pending", "running", "paused", "held", "succeeded", "failed", "canceled"]
TaskState = Literal["pending", "running", "succeeded", "failed", "canceled"]
Stream = Literal["stdout", "stderr"]

ENDED = ("succeeded", "failed", "canceled")
# The most entries in a page of a list.
PAGE = 1000


class Secret(TypedDict):
    name: str
    author: str
    updated: str


class TaskCounts(TypedDict):
    pending: int
    running: int
    succeeded: int
    failed: int
    canceled: int


class JobInfo(TypedDict):
    id: int
    name: str
    owner: str
    state: JobState
    reason: str | None
    tasks: TaskCounts
    stopped_early: int
    submitted: str
    started: str | None
    ended: str | None


class Attempt(TypedDict):
    number: int
    node: str
    outcome: str
    exit_code: int | None
    signal: int | None
    charged: bool
    reason: str | None
    started: str | None
    elapsed_seconds: float | None
    cpu_seconds: float | None
    peak_memory_bytes: int | None


class Task(TypedDict):
    index: int
    state: TaskState
    params: dict[str, str]
    result: int | None
    attempts: list[Attempt]


class Result(TypedDict):
    index: int
    state: TaskState
    attempt: int | None
    stopped_early: str | None
    params: dict[str, str]
    metrics: dict[str, Any]


class Fetched(TypedDict):
    tasks: int
    files: int
    bytes: int


class Captured(TypedDict, total=False):
    bytes: int
    base64: str


class EndedTask(TypedDict):
    sequence: int
    index: int
    state: TaskState
    attempt: Attempt | None
    stdout: Captured
    stderr: Captured
    outputs_bytes: int


class Progress(TypedDict):
    job: JobInfo
    ended: list[EndedTask]
    more: bool


def ended_count(info: JobInfo) -> int:
    counts = info["tasks"]
    return counts["succeeded"] + counts["failed"] + counts["canceled"]


def total_count(info: JobInfo) -> int:
    return ended_count(info) + info["tasks"]["pending"] + info["tasks"]["running"]
