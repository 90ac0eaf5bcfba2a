"""Errors, sorted by what the caller does next."""

from __future__ import annotations

import pickle
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._job import Job


class MusterError(Exception):
    """The base of every error of this package."""


class InvalidRequest(MusterError, ValueError):
    """A bad key, value or file, or one past a limit. Nothing was changed."""


class NotFound(MusterError, LookupError):
    """There is no such job, task or attempt."""


class Conflict(MusterError):
    """The job is in the wrong state for this."""


class AccessDenied(MusterError):
    """The token or its role was refused, or the server is not the token's."""


class Unreachable(MusterError, ConnectionError):
    """The server was never reached, or has been away for 10 minutes. No job was canceled."""


class JobError(MusterError):
    """A job did not do what was waited for."""

    def __init__(self, message: str, job: Job) -> None:
        super().__init__(message)
        self.job = job

    def __reduce__(self) -> tuple[object, ...]:
        # A job holds its client's token, which stays in this process.
        return type(self), (str(self), None)


class JobFailed(JobError):
    """The job ended with failed or canceled tasks."""


class JobHeld(JobError):
    """The job needs a person."""


class WaitTimeout(JobError, TimeoutError):
    """The time ran out. The job goes on."""


class TaskFailed(JobError):
    """The process of an executor's call crashed, ran out of time or memory, or was canceled from outside."""


class SerializationError(MusterError, pickle.PickleError):
    """A function, an argument or a result cannot be pickled, or cannot be loaded on the other side."""


class PythonMismatch(MusterError):
    """A node's Python is of another version than the caller's."""


class RemoteError(MusterError):
    """Stands for an exception of a call that cannot itself be brought back."""


class RemoteTraceback(MusterError):
    """The `__cause__` of an exception from a node. Its text is the traceback there."""


def of_kind(kind: str, message: str) -> MusterError:
    """From the `error` of the API, or of the bridge."""
    classes: dict[str, type[MusterError]] = {
        "invalid": InvalidRequest,
        "too_large": InvalidRequest,
        "not_found": NotFound,
        "conflict": Conflict,
        "unauthenticated": AccessDenied,
        "forbidden": AccessDenied,
        "untrusted": AccessDenied,
        "unreachable": Unreachable,
        "unavailable": Unreachable,
        "timeout": NoAnswer,
    }
    return classes.get(kind, MusterError)(message)


class NoAnswer(Unreachable):
    """A request's own time ran out."""
