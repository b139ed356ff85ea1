"""Sending a job, with its code, to a process that did not inherit it."""

import contextlib
import functools
import importlib
import io
import linecache
import marshal
import os
import pickle
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, BinaryIO

from spillmr.errors import UsageError
from spillmr.job.base import settle_annotations
from spillmr.reuse.code import file_of, is_local_file

_registry_lock = threading.Lock()
_IMMUTABLE_TYPE = 1 << 8
_CACHED_FUNCTION: Any = type(functools.cache(len))


def local_modules() -> list[ModuleType]:
    modules = list(sys.modules.values())
    return [module for module in modules if (path := file_of(module)) and is_local_file(path)]


def modules_defining(objects: list[object]) -> list[ModuleType]:
    """The user's modules that hold these objects' classes, and functions among or set on them."""
    members = [value for each in objects for value in getattr(each, "__dict__", {}).values()]
    functions = [f for f in (*objects, *members) if isinstance(f, FunctionType | MethodType)]
    names = {kind.__module__ for each in objects for kind in type(each).__mro__}
    names |= {function.__module__ for function in functions}
    return [module for module in local_modules() if module.__name__ in names]


@contextlib.contextmanager
def sending() -> Iterator[None]:
    """Explain a failure to pickle or copy a job."""
    try:
        yield
    except Exception as error:
        raise UsageError(
            f"the job cannot be sent to its workers: {error}. Open files, locks and "
            "connections belong in setup(), and generators in source(); "
            "or run with scheduler='sequential'"
        ) from None


def pack(
    payload: Any,
    by_value: Iterable[ModuleType],
    on_function: Callable[[CodeType, str | None], None] = lambda code, package: None,
    stand_ins: Mapping[int, Any] | None = None,
) -> bytes:
    """Pickle `payload`, with the code that it uses from these modules, lambdas included.

    `on_function` hears of each such function. `stand_ins` replace the objects with these ids.
    """
    import cloudpickle

    classes: list[type] = []
    sources: dict[str, list[str]] = {}

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, value: Any) -> Any:
            settle_annotations(value)
            if isinstance(value, CodeType):  # cloudpickle would drop what tracebacks need.
                sources[value.co_filename] = linecache.getlines(value.co_filename)
                return marshal.loads, (marshal.dumps(value),)
            if isinstance(value, functools.cached_property):  # It holds a lock.
                return type(value), (value.func,), {"attrname": value.attrname}
            if isinstance(value, _CACHED_FUNCTION) and _is_users(value):  # It pickles by name.
                return _cached, (value.__wrapped__, value.cache_parameters())
            reduced = super().reducer_override(value)
            if reduced is not NotImplemented and _is_python_class(value):
                classes.append(value)
            if reduced is not NotImplemented and isinstance(value, FunctionType):
                on_function(value.__code__, value.__globals__.get("__package__"))
            return reduced

    if stand_ins:
        Pickler.persistent_id = lambda _, value: stand_ins.get(id(value))
    with _registry_lock:
        registered = cloudpickle.list_registry_pickle_by_value()
        added = {
            m for m in by_value if sys.modules.get(m.__name__) is m and m.__name__ not in registered
        }
        for module in added:
            cloudpickle.register_pickle_by_value(module)
        file = io.BytesIO()
        try:
            with sending():
                # The last two fill up while the payload is pickled.
                Pickler(file).dump((payload, classes, sources))
        finally:
            for module in added:
                cloudpickle.unregister_pickle_by_value(module)
    return file.getvalue()


def _is_python_class(value: Any) -> bool:
    """Not one of the interpreter's own, such as the type of `list[int]`."""
    return isinstance(value, type) and not value.__flags__ & _IMMUTABLE_TYPE


def _is_users(function: Any) -> bool:
    path = file_of(sys.modules.get(function.__module__))
    return function.__module__ == "__main__" or path is None or is_local_file(path)


def _cached(function: Any, settings: dict[str, Any]) -> Any:
    return functools.lru_cache(**settings)(function)


def _unpack(load: Callable[[], Any]) -> tuple[Any, list[type]]:
    payload, classes, sources = load()
    for path, lines in sources.items():  # A notebook's cell, or a file on another machine.
        if not os.path.exists(path):
            linecache.cache[path] = (0, None, lines, path)
    return payload, classes


# Instances of a class that pickle cannot find by name would each be pickled with its code. So
# both ways to unpack give the shipped classes a name.


def unpack_in_launcher(file: BinaryIO) -> Any:
    """Classes move to a module of ours, since importing their own could run the caller again."""
    payload, classes = _unpack(pickle.Unpickler(file).load)
    home = _empty_module("spillmr_job")
    for shipped in classes:
        if not hasattr(home, shipped.__name__):
            shipped.__module__, shipped.__qualname__ = home.__name__, shipped.__name__
            setattr(home, shipped.__name__, shipped)
    return payload


def unpack_in_worker(packed: bytes, for_stand_in: Any = None) -> Any:
    """Classes keep their names, since the main process reads and writes such values too."""

    class Unpickler(pickle.Unpickler):
        persistent_load = staticmethod(for_stand_in)

    payload, classes = _unpack(Unpickler(io.BytesIO(packed)).load)
    for shipped in classes:
        if shipped.__qualname__.isidentifier():
            setattr(_module_named(shipped.__module__), shipped.__qualname__, shipped)
    return payload


def _module_named(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ImportError:
        if package := name.rpartition(".")[0]:
            _module_named(package)
        return _empty_module(name)


def _empty_module(name: str) -> ModuleType:
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = "<shipped>"
    return module
