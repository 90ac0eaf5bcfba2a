"""Pickling for the way to a node."""

from __future__ import annotations

import io
from types import CodeType
from typing import Any

import cloudpickle

from ._errors import SerializationError
from ._worker import describe


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: object) -> Any:
        if type(value) is not CodeType:
            return super().reducer_override(value)
        # Some releases of cloudpickle drop the file's name, without which a traceback is of little use.
        make, parts = self.dispatch_table[CodeType](value)
        return make, tuple(
            value.co_filename if type(part) is str and part == "<dynamic-code>" else part for part in parts
        )


def pickled(value: object, what: str) -> bytes:
    data = io.BytesIO()
    try:
        _Pickler(data).dump(value)
    except Exception as error:
        raise SerializationError(f"cannot pickle {what}: {describe(error)}") from error
    return data.getvalue()
