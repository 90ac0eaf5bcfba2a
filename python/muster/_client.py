"""The entry to a cluster."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Sequence
from typing import TYPE_CHECKING

from . import _job_file
from ._bridge import Connection
from ._errors import InvalidRequest
from ._job import Job
from ._records import PAGE, JobInfo, JobState, Secret

if TYPE_CHECKING:
    from typing_extensions import Self


class Client:
    """A cluster, found as the command line finds it.

    The server and the token each come from the arguments, or `MUSTER_SERVER` and `MUSTER_TOKEN`, or what `muster login`
    saved. With none of these it is the local cluster, which is started if need be and stays while the client is open.
    Threads may share a client.
    """

    def __init__(
        self,
        server: str | Sequence[str] | None = None,
        token: str | None = None,
        *,
        token_file: str | os.PathLike[str] | None = None,
    ) -> None:
        if token is not None and token_file is not None:
            raise InvalidRequest("token and token_file both give the token; keep one")
        if token == "":
            raise InvalidRequest("the token is empty")
        addresses = server if server is None or isinstance(server, str) else ",".join(server)
        if addresses and "muster1_" in addresses:
            raise InvalidRequest("that is a token where the server's address belongs; give it as token=")
        try:
            self._connection = Connection(addresses, token, None if token_file is None else os.fspath(token_file))
        except InvalidRequest as error:
            raise InvalidRequest(str(error).replace("--server", "server=").replace("--token-file", "token=")) from None

    @property
    def server(self) -> str | None:
        """The server's addresses, with commas between them; `None` for the local cluster."""
        return self._connection.server

    def submit(self, command: str | Sequence[object] | None = None, **keys: object) -> Job:
        """Submits a job, and returns without waiting for it.

        Every key of the job file is an argument. `array` may be a `range`, `each` a file or any iterable of lines or
        of dictionaries, `after` a `Job`, and a duration a `timedelta` or seconds.
        """
        if command is None:
            raise InvalidRequest("the job has no command; give a list of words, or a string for `sh -c`")
        with tempfile.TemporaryDirectory(prefix="muster-") as scratch:
            text = _job_file.render({"command": command, **keys}, scratch)
            try:
                return Job(self._connection, self._connection.perform("submit", text).value)
            except InvalidRequest as error:
                # The caller has seen neither of these files.
                message = re.sub(r"^job(:\d+)?: ", "", str(error))
                raise InvalidRequest(message.replace(os.path.join(scratch, "each.jsonl"), "each")) from None

    def job(self, id: int | str) -> Job:
        """A job that was submitted earlier, by anybody."""
        return Job(self._connection, self._connection.get("jobs", id)["id"])

    def jobs(self, state: JobState | None = None) -> list[Job]:
        """The cluster's jobs, oldest first."""
        jobs: list[Job] = []
        while True:
            page: list[JobInfo] = self._connection.get("jobs", state=state, after=jobs[-1].id if jobs else None)
            jobs += (Job(self._connection, info["id"]) for info in page)
            if len(page) < PAGE:
                return jobs

    def set_secret(self, name: str, value: str) -> None:
        """Stores a value, exactly as given, for the jobs that have its name in `secrets`. It needs the role `admin`."""
        if not isinstance(value, str) or re.search("[\ud800-\udfff]", value):
            raise InvalidRequest("the value must be text; encode it, with base64 for example")
        self._connection.perform("set_secret", {"name": str(name), "value": value})

    def secrets(self) -> list[Secret]:
        """The cluster's secrets by name, without their values."""
        secrets: list[Secret] = self._connection.get("secrets")
        return secrets

    def delete_secret(self, name: str) -> None:
        """Also holds the unfinished jobs that name it. It needs the role `admin`."""
        self._connection.perform("delete_secret", str(name))

    def close(self) -> None:
        """Lets an idle local cluster leave. Jobs go on, and a later call connects again."""
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<muster.Client of {self.server or 'the local cluster'}>"
