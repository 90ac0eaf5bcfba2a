"""Holds an example's first attempt at a line that it prints, so that a fault meets it in mid-run on any machine."""

import builtins
import os
import time

plain_print = builtins.print


def print_and_hold(*words, **options):
    plain_print(*words, **options)
    if words and str(words[0]).startswith(os.environ["HOLD_AT"]):
        while os.path.exists(os.environ["HOLD_WHILE"]):
            time.sleep(0.05)


if os.environ.get("MUSTER_ATTEMPT") == "1":
    builtins.print = print_and_hold
