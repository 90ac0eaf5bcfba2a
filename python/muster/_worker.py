"""What an executor's task runs on a node, as the `__main__` of the runtime's archive.

Any Python 3 must get as far as saying that its version is wrong. So this file uses no newer syntax, and loads
cloudpickle only after that check.

An outcome is `(KIND, PICKLE, TEXT, TRACEBACK)`. The task succeeds whatever its calls raise: to the cluster, a run of
failed tasks would look like a broken node.
"""

import binascii
import io
import json
import os
import pickle
import sys
import types

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Outcome = tuple[str, bytes, str, str]

# Under the upload. The files in it are named here for both sides.
FOLDER = ".muster-executor"
RUNTIME = "runtime.zip"
MODULES = "modules.zip"
SETTINGS = "settings.json"
FUNCTION = "function.pickle"
RESULTS = "results.pickle"
# The task's parameter: its calls in base64, or `@` and the name of a file that holds them.
PARAMETER = "calls"
# Starts the last line of standard output. The outcomes follow in base64, or nothing if they are in RESULTS.
MARK = b"muster-results:"
# In base64 this still travels with the task's result, and needs no request of its own.
INLINE_BYTES = 2800


def python_version() -> str:
    return sys.implementation.name + " " + ".".join(map(str, sys.version_info[:2]))


def describe(error: BaseException) -> str:
    import traceback

    return "".join(traceback.format_exception_only(type(error), error)).strip()


def trace(error: BaseException) -> str:
    import traceback

    below_ours = error.__traceback__.tb_next if error.__traceback__ else None
    return "".join(traceback.format_exception(type(error), error, below_ours))


def pickler(callers_classes: "list[str]") -> "Callable[[object], bytes]":
    import cloudpickle

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, value: "Any") -> "Any":
            # Sent back whole, a class would overwrite the methods of the caller's own with detached copies.
            if isinstance(value, type) and value.__module__ == "__main__" and value.__qualname__ in callers_classes:
                import pkgutil

                return pkgutil.resolve_name, ("__main__:" + value.__qualname__,)
            return super().reducer_override(value)

    def dump(value: object) -> bytes:
        data = io.BytesIO()
        Pickler(data).dump(value)
        return data.getvalue()

    return dump


def load(data: bytes) -> "Any":
    """Gives what came from the caller's `__main__` its name in ours, where `multiprocessing` looks it up."""
    if b"__main__" not in data:
        return pickle.loads(data)
    unpickler = pickle.Unpickler(io.BytesIO(data))
    value = unpickler.load()
    # Last to first, so that a decorator's wrapper wins over the function of the same name inside it.
    loaded: Any = unpickler.memo.copy()
    for _, part in sorted(loaded.items(), reverse=True):
        if issubclass(type(part), (type, types.FunctionType)) and part.__module__ == "__main__":
            setattr(sys.modules["__main__"], part.__qualname__, part)
    return value


def call(function: "Any", arguments: bytes, dump: "Callable[[object], bytes]") -> "Outcome":
    try:
        positional, named = load(arguments)
    except Exception as error:
        return "unpicklable", b"", "cannot load the arguments on the node: " + describe(error), trace(error)
    try:
        value = function(*positional, **named)
    except BaseException as error:
        try:
            data = dump(error)
        except Exception:
            data = b""
        return "raised", data, describe(error), trace(error)
    try:
        return "returned", dump(value), "", ""
    except Exception as error:
        return "unpicklable", b"", "cannot pickle the result: " + describe(error), ""


def run(folder: str, calls: "list[bytes]") -> "list[Outcome]":
    with open(os.path.join(folder, SETTINGS), "rb") as file:
        settings = json.loads(file.read().decode())
    if settings["python"] != python_version():
        text = python_version() + " (" + sys.executable + "), and the caller " + settings["python"]
        advice = "; functions move only between equal versions, so name another with python= or image="
        return [("mismatch", b"", "the node runs " + text + advice, "")] * len(calls)

    if settings["workdir"]:
        os.chdir(settings["workdir"])
        os.environ["PWD"] = os.getcwd()
    sys.path[:1] = [os.path.join(folder, RUNTIME), *settings["path"], os.getcwd(), os.path.join(folder, MODULES)]
    try:
        with open(os.path.join(folder, FUNCTION), "rb") as file:
            function = load(file.read())
    except Exception as error:
        text = "cannot load the function on the node: " + describe(error)
        if isinstance(error, ImportError):
            text += "; install that there, or send it along with modules="
        return [("unpicklable", b"", text, trace(error))] * len(calls)

    outcomes, dump = [], pickler(settings["classes"])
    for arguments in calls:
        for tries_left in range(settings["retries"], -1, -1):
            outcome = call(function, arguments, dump)
            if outcome[0] != "raised":
                break
            sys.stderr.write(outcome[3] + ("trying again\n" if tries_left else ""))
        outcomes.append(outcome)
    return outcomes


def main() -> None:
    folder = os.path.abspath(FOLDER)
    # Whatever the function and its children print goes to standard error, so that nothing can follow our line.
    ours = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    sys.stdout = open(1, "w", buffering=1, encoding="utf-8", errors="backslashreplace", closefd=False)  # noqa: SIM115

    parameter = os.environ.pop("MUSTER_PARAM_" + PARAMETER.upper())
    if parameter.startswith("@"):
        with open(os.path.join(folder, parameter[1:]), "rb") as file:
            calls = pickle.load(file)
    else:
        calls = pickle.loads(binascii.a2b_base64(parameter))

    # The caller's names must not replace those of this file.
    sys.modules["__main__"] = types.ModuleType("__main__")
    outcomes = run(folder, calls)
    if sum(len(part) for outcome in outcomes for part in outcome) <= INLINE_BYTES:
        ours.write(b"\n" + MARK + binascii.b2a_base64(pickle.dumps(outcomes, protocol=4)))
    else:
        with open(os.path.join(folder, RESULTS), "wb") as results:
            pickle.dump(outcomes, results, protocol=4)
        ours.write(b"\n" + MARK + b"\n")
    ours.close()


if __name__ == "__main__":
    main()
