"""From Python's values to a job file. The binary checks the keys, so that they mean here what they mean there."""

from __future__ import annotations

import json
import numbers
import os
from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import Any

from ._errors import InvalidRequest
from ._job import Job


def _plain(value: Any) -> object:
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, timedelta):
        return f"{round(value.total_seconds() * 1000)}ms"
    if isinstance(value, Job):
        return value.id
    if isinstance(value, Mapping):
        return dict(value)
    # The numbers and arrays of NumPy and PyTorch.
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Iterable) and not isinstance(value, (bytes, bytearray)):
        return list(value)
    raise TypeError(f"a job cannot hold a value of type {type(value).__name__}; give text, a number, a list or a map")


def _to_json(value: object, what: str, ensure_ascii: bool) -> str:
    try:
        return json.dumps(value, default=_plain, allow_nan=False, ensure_ascii=ensure_ascii)
    except (TypeError, ValueError) as error:
        not_finite = "a job cannot hold NaN or an infinity; fill or drop it, or give it as text"
        raise InvalidRequest(f"{what}: {not_finite if 'not JSON compliant' in str(error) else error}") from None


def _row_to_json(row: Mapping[Any, object], what: str) -> str:
    try:
        return _to_json(row, what, ensure_ascii=True)
    except InvalidRequest:
        for column, value in row.items():
            _to_json(value, f"{what}, column {column!r}", ensure_ascii=True)
        raise


def _indexes(array: range) -> str:
    if not array:
        raise InvalidRequest(f"array: {array} is empty, so the job would have no tasks")
    rising = array if array.step > 0 else array[::-1]
    return f"{rising[0]}-{rising[-1]}:{rising.step}"


def _write_rows(rows: Any, path: str) -> None:
    if hasattr(rows, "columns") and hasattr(rows, "to_dict"):
        # A pandas table would give its columns' names.
        rows = rows.to_dict("records")
    if not isinstance(rows, Iterable):
        raise InvalidRequest(f"each: give a file or a list of rows, not a value of type {type(rows).__name__}")
    with open(path, "w", encoding="ascii") as file:
        for index, row in enumerate(rows):
            row = row if isinstance(row, Mapping) else {"line": row}
            file.write(_row_to_json(row, f"each: row {index}") + "\n")
        if not file.tell():
            raise InvalidRequest("each: the list is empty, so the job would have no tasks")


def render(keys: Mapping[str, object], scratch: str) -> str:
    """Rows go into a file under `scratch`, since a job file holds only a short list."""
    keys = dict(keys)
    array, each = keys.get("array"), keys.get("each")
    if isinstance(array, numbers.Real):
        raise InvalidRequest(f'array: give range({array}) for {array} tasks, or "{array}" for one task with that index')
    if isinstance(array, range):
        keys["array"] = _indexes(array)
    if isinstance(each, (str, os.PathLike)):
        # To the binary a bare `-` is its standard input.
        keys["each"] = "./-" if os.fspath(each) == "-" else each
    elif each is not None and not isinstance(each, Mapping):
        keys["each"] = path = os.path.join(scratch, "each.jsonl")
        _write_rows(each, path)
    members = (f"{json.dumps(key)}: {_to_json(value, key, ensure_ascii=False)}" for key, value in keys.items())
    return "{" + ", ".join(members) + "}"
