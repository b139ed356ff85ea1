"""Digests of what a task's output depends on, equal from one process to the next."""

import contextlib
import copyreg
import functools
import os
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import PurePath
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import xxhash

from spillmr.engine.shipping import file_of, is_local_file
from spillmr.errors import InputError, UsageError, is_engine_file
from spillmr.job import Job, parameters

_ATOMS = (str, bytes, int, float, complex, type(None), type(...), re.Pattern)
_CLASS_BOOKKEEPING = {"__dict__", "__weakref__", "__doc__", "__slotnames__", "_abc_impl"}


def digest(*parts: object) -> str:
    """Of values whose `repr` tells all."""
    return xxhash.xxh3_128_hexdigest(repr(parts).encode(errors="backslashreplace"))


def job_digest(steps: list[Job], *more: object) -> str:
    """Covers the jobs' code, the values that it refers to, and the files that the jobs name."""
    hasher = xxhash.xxh3_128()
    try:
        for token in _Walk().tokens([steps, more]):
            hasher.update(token.encode(errors="backslashreplace") + b"\0")
    except RecursionError:
        raise UsageError("the job holds data nested too deeply to fingerprint") from None
    return digest(
        hasher.hexdigest(), [_stamps(path) for job in steps for path in _named_files(job)]
    )


def _named_files(job: Job) -> Iterator[str]:
    named = [job.depends_on] if isinstance(job.depends_on, str | PurePath) else job.depends_on
    for path in map(str, named):
        if not os.path.exists(path):
            raise InputError(f"{type(job).__name__}.depends_on names {path}, which does not exist")
        yield path
    for parameter in parameters(job):
        if issubclass(parameter.type, PurePath) and (value := getattr(job, parameter.name)):
            yield from map(os.fspath, value if parameter.is_list else [value])


def _stamps(path: str) -> list[object]:
    inside = (os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names)
    return [(each, _stamp(each)) for each in (sorted(inside) if os.path.isdir(path) else [path])]


def _stamp(path: str) -> str:
    try:
        status = os.stat(path)
    except OSError:
        return "absent"
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def code_version(path: str) -> str:
    """The user's code by its text, so that a fresh checkout matches; a library by its stamp."""
    if not is_local_file(path):
        return _stamp(path)
    try:
        with open(path, "rb") as file:
            return xxhash.xxh3_128_hexdigest(file.read())
    except OSError:
        return "absent"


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
    """Text for every object that a job can reach. Pickles would differ between processes."""

    def __init__(self) -> None:
        self._seen: dict[int, tuple[int, object]] = {}

    def tokens(self, value: Any) -> Iterator[str]:
        if isinstance(value, _ATOMS):
            yield repr((value.pattern, value.flags) if isinstance(value, re.Pattern) else value)
        elif id(value) in self._seen:
            yield f"again {self._seen[id(value)][0]}"
        else:
            if not isinstance(value, tuple | frozenset):
                self._seen[id(value)] = len(self._seen), value
            yield type(value).__name__
            for part in self._parts(value):
                yield from self.tokens(part)
            yield "end"

    def _parts(self, value: Any) -> Iterable[Any]:
        if type(value) in (list, tuple):
            return value
        if type(value) is dict:
            return value.items()
        if isinstance(value, set | frozenset):
            return sorted("\0".join(_Walk().tokens(item)) for item in value)
        if isinstance(value, ModuleType):
            path = file_of(value)
            return [value.__name__, _public(vars(value)) if path and is_local_file(path) else None]
        if isinstance(value, CodeType):
            return [value.co_code, value.co_consts, value.co_names, value.co_exceptiontable]
        if isinstance(value, FunctionType):
            return _function_parts(value)
        if isinstance(value, MethodType):
            return [value.__func__, value.__self__]
        if isinstance(value, property):
            return [value.fget]
        if isinstance(value, functools.cached_property):
            return [value.func]
        if isinstance(value, type):
            return _class_parts(value)
        if hasattr(type(value), "__get__") and hasattr(value, "__wrapped__"):
            return [value.__wrapped__]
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
    return [function.__code__, function.__defaults__, function.__kwdefaults__, cells, values]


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
        return [type(value)]  # A lock or an open file.
    if isinstance(reduced, str):
        return [reduced]
    return [list(part) if isinstance(part, Iterator) else part for part in reduced]
