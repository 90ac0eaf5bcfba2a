"""How calls become a job: the code goes in the upload, and each task's arguments in its row of `each`."""

from __future__ import annotations

import base64
import json
import os
import pickle
import sys
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from . import _sources, _worker
from ._client import Client
from ._errors import InvalidRequest
from ._job import Job

# In base64 this fits a row of `each`. Larger arguments go in the upload.
ROW_BYTES = 90_000
NOT_FOR_CALLS = (
    *("command", "array", "each", "grid", "random", "early_stopping"),
    *("nodes", "ends_with", "ok_codes", "output_to"),
)
FIRST_THAT_EXISTS = """\
script=$1; shift
for python do command -v "$python" >/dev/null && exec "$python" "$script"; done
echo "this node has none of $*; name its Python with python=" >&2
exit 127"""


def _as_list(value: Any) -> list[Any]:
    if value is None:
        return []
    return [value] if isinstance(value, (str, os.PathLike)) else list(value)


def pack(calls: Sequence[bytes]) -> bytes:
    """One task's arguments, in a protocol that a Python of the wrong version can still count them in."""
    return pickle.dumps(list(calls), protocol=4)


class Shipper:
    def __init__(
        self, python: str | os.PathLike[str] | Sequence[str] | None, modules: Iterable[str], keys: Mapping[str, Any]
    ) -> None:
        self._python = [os.fspath(word) for word in _as_list(python)]
        self._modules = _as_list(modules)
        self._keys = {key: value for key, value in keys.items() if value is not None}
        for key in NOT_FOR_CALLS:
            if key in self._keys:
                raise InvalidRequest(f"{key}: an executor's jobs cannot have this key; use Client.submit")
        self._folder_keys = [key for key in ("upload", "inputs", "outputs") if key in self._keys]
        if "workdir" in self._keys and self._folder_keys:
            raise InvalidRequest(f"workdir: an executor cannot have this with {self._folder_keys[0]}; keep one")
        if not str(self._keys.get("retries", 0)).isdecimal():
            raise InvalidRequest(f"retries: {self._keys['retries']!r} is not a whole number")

    def submit(self, client: Client, name: str, function: bytes, tasks: Sequence[bytes]) -> Job:
        keys = {"name": name, **self._keys}
        is_here = client.server is None and "image" not in keys
        workdir = self._workdir(keys, client.server is None)
        main = vars(sys.modules["__main__"])
        settings = {
            "python": _worker.python_version(),
            "workdir": workdir,
            # On this machine modules are read where they are, with their data and their compiled parts.
            "path": [os.path.abspath(folder) for folder in sys.path] if is_here and not self._python else [],
            "retries": int(keys.get("retries", 0)),
            "classes": [name for name, value in list(main.items()) if issubclass(type(value), type)],
        }
        with tempfile.TemporaryDirectory(prefix="muster-") as scratch:
            folder = Path(scratch, _worker.FOLDER)
            folder.mkdir()
            (folder / _worker.RUNTIME).write_bytes(_sources.runtime())
            (folder / _worker.MODULES).write_bytes(_sources.modules(self._modules, with_own=not settings["path"]))
            (folder / _worker.SETTINGS).write_text(json.dumps(settings))
            (folder / _worker.FUNCTION).write_bytes(function)
            for index, calls in enumerate(tasks):
                if len(calls) > ROW_BYTES:
                    (folder / str(index)).write_bytes(calls)
            users = os.fspath(keys["upload"]) if "upload" in keys else None
            keys["upload"] = {"archive": client._connection.perform("upload", {"users": users, "own": scratch}).value}
        keys["outputs"] = [*_as_list(keys.get("outputs")), f"{_worker.FOLDER}/{_worker.RESULTS}"]
        keys["each"] = (
            {_worker.PARAMETER: f"@{index}" if len(calls) > ROW_BYTES else base64.b64encode(calls).decode()}
            for index, calls in enumerate(tasks)
        )
        return client.submit(self._command(is_here), **keys)

    def _workdir(self, keys: dict[str, Any], is_local: bool) -> str | None:
        """A job has a `workdir` or an upload, so it is the worker that goes there. Takes the key out."""
        if "workdir" not in keys:
            return os.getcwd() if is_local and "image" not in keys and not self._folder_keys else None
        workdir: str = os.path.abspath(keys.pop("workdir")) if is_local else os.fspath(keys.pop("workdir"))
        volumes = keys.get("volumes")
        # As a volume it is checked on the node, and seen in a container.
        if isinstance(volumes, Mapping):
            keys["volumes"] = {workdir: workdir, **volumes}
        elif workdir not in (os.fspath(volume).split(":")[0] for volume in _as_list(volumes)):
            keys["volumes"] = [*_as_list(volumes), workdir]
        return workdir

    def _command(self, is_here: bool) -> list[str]:
        script = f"{_worker.FOLDER}/{_worker.RUNTIME}"
        if self._python:
            return [*self._python, script]
        if is_here:
            return [sys.executable, script]
        if "image" in self._keys:
            return ["python3", script]
        same_version = f"python{sys.version_info.major}.{sys.version_info.minor}"
        return ["/bin/sh", "-c", FIRST_THAT_EXISTS, "sh", script, sys.executable, same_version, "python3"]
