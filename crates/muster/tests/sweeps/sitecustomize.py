"""Holds a trial of the example at each rung until the test has seen it pass, so no machine's speed decides the steps."""

import builtins
import os
import time

plain_print = builtins.print


def print_and_hold(*words, **options):
    plain_print(*words, **options)
    epoch = str(words[0]).removeprefix("epoch ").split(":")[0] if words else ""
    if epoch in os.environ["HOLD_AT"].split():
        while not os.path.exists(f"{os.environ['PASSES']}/{os.environ['MUSTER_TASK_INDEX']}-{epoch}"):
            time.sleep(0.02)


builtins.print = print_and_hold
