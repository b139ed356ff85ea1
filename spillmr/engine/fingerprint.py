"""Digests of what a task's output depends on, equal from one process to the next."""

import contextlib
import copyreg
import functools
import os
import sys
from collections import ChainMap
from collections.abc import Iterable, Iterator, MappingView
from itertools import chain
from pathlib import PurePath
from types import CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

import xxhash

from spillmr import fs
from spillmr.engine.shipping import file_of, is_local_file
from spillmr.errors import InputError, UsageError, is_engine_file
from spillmr.job import Job, parameters
from spillmr.workspace import ROOT_NAME

_ATOMS = {str, bool, float, complex, type(None), type(...)}
_CLASS_BOOKKEEPING = {
    "__dict__",
    "__weakref__",
    "__doc__",
    "__slotnames__",
    "__firstlineno__",
    "_abc_impl",
}
_CODE_MEMBERS = (
    *("code", "consts", "exceptiontable", "flags"),
    *("names", "varnames", "freevars", "argcount", "kwonlyargcount"),
)
"""What a function does, without where it was written."""


def digest(*parts: object) -> str:
    """Of values whose `repr` tells all."""
    return xxhash.xxh3_128_hexdigest(repr(parts).encode(errors="backslashreplace"))


def job_digest(jobs: list[Job], *more: object) -> str:
    """Covers the jobs' code, the values that it refers to, and the files that the jobs name."""
    try:
        code = _Walk(ChainMap()).digest([jobs, more])
    except RecursionError:
        raise UsageError("the job holds data nested too deeply to fingerprint") from None
    named = dict.fromkeys(path for job in jobs for path in _named_files(job))
    return digest(code, [list(_stamps(path, set())) for path in named])


def _named_files(job: Job) -> Iterator[str]:
    named = [job.depends_on] if isinstance(job.depends_on, str | PurePath) else job.depends_on
    for path in map(str, named):
        if not os.path.exists(path):
            raise InputError(f"{type(job).__name__}.depends_on names {path}, which does not exist")
        yield path
    for parameter in parameters(job):
        if issubclass(parameter.type, PurePath) and (value := getattr(job, parameter.name)):
            yield from map(os.fspath, value if parameter.is_list else [value])


def _stamps(path: str, above: set[str]) -> Iterator[tuple[str, str]]:
    """Of a file, or of all the files under a directory, through symbolic links too."""
    if not os.path.isdir(path):
        yield path, _stamp(path)
    elif (resolved := os.path.realpath(path)) not in above and os.access(path, os.R_OK):
        for name in sorted(set(os.listdir(path)) - {ROOT_NAME}):
            yield from _stamps(os.path.join(path, name), above | {resolved})


def _stamp(path: str) -> str:
    try:
        status = os.stat(path)
    except OSError:
        return "absent"
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def code_version(path: str) -> str:
    """The user's code by its text, so that a fresh checkout matches; a library by its stamp."""
    return (fs.checksum(path) or "absent") if is_local_file(path) else _stamp(path)


def changed_since(path: str, nanoseconds: int) -> bool:
    try:
        return os.stat(path).st_ctime_ns >= nanoseconds
    except OSError:
        return False


def loaded_code(known: Iterable[str]) -> dict[str, str]:
    """Versions of the modules loaded by now, beyond those `known`. A library counts once."""
    paths = set()
    for name, module in list(sys.modules.items()):
        path = file_of(module)
        is_library = "." not in name and name not in sys.stdlib_module_names
        if path and (is_local_file(path) or (is_library and not is_engine_file(path))):
            paths.add(path)
    return {path: code_version(path) for path in paths.difference(known)}


class _Walk:
    """Hashes every object that a job can reach. Pickles would differ between processes."""

    def __init__(self, seen: ChainMap[int, tuple[str, object]]) -> None:
        self._seen = seen
        self._hasher = xxhash.xxh3_128()

    def digest(self, value: Any) -> str:
        self._visit(value)
        return self._hasher.hexdigest()

    def _write(self, token: str) -> None:
        self._hasher.update(token.encode(errors="backslashreplace") + b"\0")

    def _visit(self, value: Any) -> None:
        kind = type(value)
        if kind in _ATOMS:
            self._write(repr(value))
        elif kind is int:
            self._write(hex(value))  # Python refuses to write a long one in decimal.
        elif kind is bytes:
            self._write(f"bytes {xxhash.xxh3_128_hexdigest(value)}")
        elif id(value) in self._seen:
            self._write(self._seen[id(value)][0])
        else:
            if not isinstance(value, tuple | frozenset):  # Whether these are shared is chance.
                # The object is held, so that no other can take its id.
                name = f"again {len(self._seen.maps)} {len(self._seen.maps[0])}"
                self._seen[id(value)] = name, value
            self._write(kind.__name__)
            for part in self._parts(value):
                self._visit(part)
            self._write("end")

    def _set_parts(self, items: Any) -> Iterator[Any]:
        """In an order that does not depend on `hash`, with no item's walk affecting another's."""
        kinds = {type(items), *map(type, items)}
        yield sorted(kinds, key=lambda kind: (kind.__module__, kind.__qualname__))
        yield getattr(items, "__dict__", None)
        yield sorted(_Walk(self._seen.new_child()).digest(item) for item in items)

    def _parts(self, value: Any) -> Iterable[Any]:
        if type(value) in (list, tuple) or isinstance(value, MappingView):
            return value
        if type(value) in (dict, MappingProxyType):
            return chain.from_iterable(value.items())
        if isinstance(value, set | frozenset):
            return self._set_parts(value)
        if isinstance(value, ModuleType):
            path = file_of(value)
            return [value.__name__, _public(vars(value)) if path and is_local_file(path) else None]
        if isinstance(value, CodeType):
            return [getattr(value, f"co_{name}") for name in _CODE_MEMBERS]
        if isinstance(value, FunctionType):
            return _function_parts(value)
        if isinstance(value, MethodType):
            return [value.__func__, value.__self__]
        if isinstance(value, property):
            return [value.fget, value.fset]
        if isinstance(value, functools.cached_property):
            return [value.func]
        if isinstance(value, type):
            return _class_parts(value)
        if hasattr(type(value), "__get__") and hasattr(value, "__wrapped__"):
            return [type(value), value.__wrapped__, _public(getattr(value, "__dict__", {}))]
        return _object_parts(value)


def _public(names: Any) -> dict[str, Any]:
    return {name: value for name, value in names.items() if not name.startswith("__")}


def _function_parts(function: FunctionType) -> list[Any]:
    cells = []
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # A variable that is not assigned yet.
            cells.append(cell.cell_contents)
    if not is_local_file(function.__code__.co_filename):
        return [function.__module__, function.__qualname__, cells]
    used = sorted(_names_in(function.__code__) & function.__globals__.keys())
    values = {name: function.__globals__[name] for name in used}
    defaults = function.__defaults__, function.__kwdefaults__
    return [function.__code__, defaults, cells, values, _public(vars(function))]


def _names_in(code: CodeType) -> set[str]:
    inner = (_names_in(each) for each in code.co_consts if isinstance(each, CodeType))
    return set(code.co_names).union(*inner)


def _class_parts(kind: type) -> list[Any]:
    path = file_of(sys.modules.get(kind.__module__))
    is_users = kind.__module__ == "__main__" or (path and is_local_file(path))
    if not is_users and kind.__module__ in sys.modules:
        return [kind.__module__, kind.__qualname__, path and _stamp(path)]
    members = sorted((n, v) for n, v in vars(kind).items() if n not in _CLASS_BOOKKEEPING)
    return [kind.__name__, kind.__bases__, members]


def _object_parts(value: Any) -> list[Any]:
    if value is os.environ:
        return []  # It differs between any two runs; a job takes what matters as a field.
    try:
        reduce = copyreg.dispatch_table.get(type(value))
        reduced = reduce(value) if reduce else value.__reduce_ex__(4)
    except Exception:
        return [type(value)]  # A lock, a connection or an open file.
    if isinstance(reduced, str):
        return [reduced]
    return [list(part) if isinstance(part, Iterator) else part for part in reduced]
