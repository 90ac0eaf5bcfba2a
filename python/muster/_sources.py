"""The code that goes along with an executor's job, as archives that Python imports from."""

from __future__ import annotations

import functools
import importlib.util
import io
import marshal
import os
import site
import sys
import sysconfig
import zipfile
from collections.abc import Iterable, Iterator

from ._errors import InvalidRequest
from ._worker import RUNTIME

# They are in the runtime's archive. `muster` is, because the module of a function often imports it.
RUNTIME_PACKAGES = ("cloudpickle", "muster")
# The flags of a compiled file that is not checked against its source.
UNCHECKED = (1).to_bytes(4, "little")

Entry = tuple[str, str]
"""A file's name in an archive, and its path."""


def runtime() -> bytes:
    home = os.path.dirname(os.path.dirname(__file__))
    if os.path.basename(home) == RUNTIME:
        # This process is itself a call, and has the package only as that archive.
        with open(home, "rb") as file:
            return file.read()
    worker = ("__main__.py", os.path.join(os.path.dirname(__file__), "_worker.py"))
    return _archive_of([worker, *(entry for name in RUNTIME_PACKAGES for entry in _named(name))])


def modules(names: Iterable[str], with_own: bool) -> bytes:
    return _archive_of([*(_own() if with_own else ()), *(entry for name in names for entry in _named(name))])


def _package(name: str, folder: str) -> Iterator[Entry]:
    for parent, folders, files in os.walk(folder):
        # The others cannot be imported, such as `.venv`.
        folders[:] = [inner for inner in folders if inner.isidentifier() and inner != "__pycache__"]
        if "pyvenv.cfg" in files:
            folders.clear()
        for path in (os.path.join(parent, file) for file in files if file.endswith(".py")):
            yield f"{name}/{os.path.relpath(path, folder)}", path


def _named(name: str) -> Iterator[Entry]:
    spec = importlib.util.find_spec(name) if name.isidentifier() else None
    if spec is not None and spec.submodule_search_locations:
        for folder in spec.submodule_search_locations:
            yield from _package(name, folder)
    elif spec is not None and spec.origin and spec.origin.endswith(".py"):
        yield f"{name}.py", spec.origin
    else:
        raise InvalidRequest(f"modules: {name!r} is not a top-level module or package with Python source")


@functools.cache
def _installed_folders() -> tuple[str, ...]:
    folders = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")]
    return tuple(os.path.realpath(folder) + os.sep for folder in [*folders, site.getusersitepackages()])


@functools.cache
def _is_own(path: str) -> bool:
    real = os.path.realpath(path)
    is_installed = real.startswith(_installed_folders()) or "/site-packages/" in path or "/dist-packages/" in path
    return not is_installed and os.path.isfile(real)


def _own() -> Iterator[Entry]:
    """The modules that are loaded and were not installed. Of a package, also the files that are not loaded yet."""
    files = {}
    for name, module in list(sys.modules.items()):
        # An ordinary look-up would make a lazy module load itself.
        path = object.__getattribute__(module, "__dict__").get("__file__") if isinstance(module, type(sys)) else None
        if isinstance(path, str) and not name.startswith("__") and _is_own(path):
            files[name] = path
    # Without its compiled parts a package would only hide the one that the node has.
    compiled = {name.partition(".")[0] for name, path in files.items() if not path.endswith(".py")}
    for name, path in files.items():
        if name.partition(".")[0] in (*compiled, *RUNTIME_PACKAGES):
            continue
        if os.path.basename(path) != "__init__.py":
            yield name.replace(".", "/") + ".py", path
        elif name.rpartition(".")[0] not in files:
            yield from _package(name.replace(".", "/"), os.path.dirname(path))


def _archive_of(entries: Iterable[Entry]) -> bytes:
    present = ((name, path) for name, path in sorted(dict(entries).items()) if os.path.isfile(path))
    return _archive(tuple((name, path, os.stat(path).st_mtime_ns) for name, path in present))


@functools.lru_cache(maxsize=4)
def _archive(entries: tuple[tuple[str, str, int], ...]) -> bytes:
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        # A package without `__init__.py` is found only by its folder's entry.
        folders = {name[: end + 1] for name, _, _ in entries for end, letter in enumerate(name) if letter == "/"}
        for folder in sorted(folders):
            archive.writestr(zipfile.ZipInfo(folder), b"")
        for name, path, _ in entries:
            with open(path, "rb") as file:
                source = file.read()
            archive.writestr(zipfile.ZipInfo(name), source)
            try:
                code = compile(source, path, "exec", dont_inherit=True)
            except (SyntaxError, ValueError):
                continue
            # Or every task would compile it again. Another version of Python passes over this, and takes the source.
            header = importlib.util.MAGIC_NUMBER + UNCHECKED + importlib.util.source_hash(source)
            archive.writestr(zipfile.ZipInfo(name + "c"), header + marshal.dumps(code))
    return data.getvalue()
