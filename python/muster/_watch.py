"""Keeping a person informed while a job is waited for."""

from __future__ import annotations

import re
import sys
import time
import warnings
from collections import deque
from typing import Any

from ._records import JobInfo, ended_count, total_count

# A shorter wait, such as for an agent to dial again, needs no explanation.
PATIENCE_SECONDS = 3
CAUSES_REMEMBERED = 16


class Stalls:
    """Says when a job's standing still is news: once it has lasted, and once for each cause."""

    def __init__(self) -> None:
        self._since: float | None = None
        self._told: deque[str] = deque(maxlen=CAUSES_REMEMBERED)

    def is_news(self, info: JobInfo) -> bool:
        is_stopped = info["state"] in ("paused", "held")
        if not is_stopped and (not info["reason"] or info["tasks"]["running"]):
            self._since = None
            return False
        if self._since is None:
            self._since = time.monotonic()
        # Numbers, names and the details at the end change while the cause stays.
        cause = info["state"] if is_stopped else re.sub(r'[;:(].*|"[^"]*"|[\d,]+|s\b', "", info["reason"] or "")
        if cause in self._told or (not is_stopped and time.monotonic() - self._since < PATIENCE_SECONDS):
            return False
        self._told.append(cause)
        return True


def _in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


class Bar:
    """Unless told otherwise, it is drawn only on a terminal or in a notebook."""

    def __init__(self, wanted: bool | None) -> None:
        is_seen = _in_notebook() or (sys.stderr is not None and sys.stderr.isatty())
        self.is_shown = is_seen if wanted is None else wanted
        self._bar: Any = None

    def draw(self, info: JobInfo) -> None:
        if not self.is_shown:
            return
        if self._bar is None:
            with warnings.catch_warnings():
                # Without ipywidgets tqdm warns, and then draws as text, which a notebook shows well.
                warnings.simplefilter("ignore")
                from tqdm.auto import tqdm
            title = f"job {info['id']}"
            self._bar = tqdm(desc=title, total=total_count(info), initial=ended_count(info), unit="task", miniters=0)
        counts = info["tasks"]
        remarks = [info["state"] if info["state"] != "running" else f"{counts['running']} running"]
        remarks += [f"{counts['failed']} failed"] if counts["failed"] else []
        self._bar.set_postfix_str(", ".join(remarks), refresh=False)
        self._bar.update(ended_count(info) - self._bar.n)

    def make_room(self) -> None:
        if self._bar is not None:
            self._bar.clear()

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
