"""Run commands and Python functions on a Muster cluster.

>>> import muster
>>> muster.Client().submit(command=["echo", "{{index}}"], array="1-3").wait().logs()
b'1\\n2\\n3\\n'
>>> with muster.Executor() as executor:
...     list(executor.map(lambda number: number**2, range(4)))
[0, 1, 4, 9]
"""

from ._client import Client
from ._errors import (
    AccessDenied,
    Conflict,
    InvalidRequest,
    JobError,
    JobFailed,
    JobHeld,
    MusterError,
    NotFound,
    PythonMismatch,
    RemoteError,
    RemoteTraceback,
    SerializationError,
    TaskFailed,
    Unreachable,
    WaitTimeout,
)
from ._executor import Executor
from ._job import Job
from ._records import Attempt, Fetched, JobInfo, JobState, Result, Secret, Task, TaskCounts, TaskState

__all__ = [
    "AccessDenied",
    "Attempt",
    "Client",
    "Conflict",
    "Executor",
    "Fetched",
    "InvalidRequest",
    "Job",
    "JobError",
    "JobFailed",
    "JobHeld",
    "JobInfo",
    "JobState",
    "MusterError",
    "NotFound",
    "PythonMismatch",
    "RemoteError",
    "RemoteTraceback",
    "Result",
    "Secret",
    "SerializationError",
    "Task",
    "TaskCounts",
    "TaskFailed",
    "TaskState",
    "Unreachable",
    "WaitTimeout",
]
