"""Sending a job, with its code, to a process that did not inherit it."""

import io
import os
import pickle
import sys
import sysconfig
import threading
from collections.abc import Iterable
from functools import cache
from types import FunctionType, ModuleType
from typing import Any, BinaryIO

from spillmr.errors import UsageError, is_engine_file

_registry_lock = threading.Lock()


@cache
def _library_directories() -> tuple[str, ...]:
    paths = sysconfig.get_paths()
    return tuple(paths[name] + os.sep for name in ("stdlib", "platstdlib", "purelib", "platlib"))


def is_local_file(path: str) -> bool:
    """Whether code is the user's own, as opposed to Python's, a library's or spillmr's."""
    installed = path.startswith(_library_directories()) or "-packages" + os.sep in path
    return not installed and not is_engine_file(path)


def file_of(module: object) -> str | None:
    path = vars(module).get("__file__") if isinstance(module, ModuleType) else None
    return path if isinstance(path, str) else None


def local_modules() -> list[ModuleType]:
    modules = list(sys.modules.values())
    return [module for module in modules if (path := file_of(module)) and is_local_file(path)]


def modules_defining(objects: list[object]) -> list[ModuleType]:
    """The user's modules that hold these objects' classes, or the functions among them."""
    names = {kind.__module__ for each in objects for kind in type(each).__mro__}
    names |= {each.__module__ for each in objects if isinstance(each, FunctionType)}
    return [module for module in local_modules() if module.__name__ in names]


def pack(payload: Any, by_value: Iterable[ModuleType]) -> bytes:
    """Pickle `payload`, with the code that it uses from these modules, lambdas included."""
    import cloudpickle

    classes: list[type] = []

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, value: Any) -> Any:
            reduced = super().reducer_override(value)
            if isinstance(value, type) and reduced is not NotImplemented:
                classes.append(value)
            return reduced

    with _registry_lock:
        registered = cloudpickle.list_registry_pickle_by_value()
        added = {
            m for m in by_value if sys.modules.get(m.__name__) is m and m.__name__ not in registered
        }
        for module in added:
            cloudpickle.register_pickle_by_value(module)
        try:
            file = io.BytesIO()
            Pickler(file).dump((payload, classes))  # The list fills before it is reached.
        except Exception as error:
            raise UsageError(
                f"the job cannot be sent to its workers: {error}. Open files, locks and "
                "connections belong in setup(); or run with scheduler='sequential'"
            ) from None
        finally:
            for module in added:
                cloudpickle.unregister_pickle_by_value(module)
    return file.getvalue()


def unpack(packed: bytes | BinaryIO, own_process: bool) -> Any:
    payload, classes = pickle.loads(packed) if isinstance(packed, bytes) else pickle.load(packed)
    if own_process:
        _make_importable(classes)
    return payload


def _make_importable(classes: list[type]) -> None:
    """Give shipped classes a home, so that their instances pickle by name and not with code."""
    home = sys.modules.setdefault("spillmr_job", ModuleType("spillmr_job"))
    vars(home).setdefault("__file__", "<shipped>")
    for shipped in classes:
        if shipped.__module__ != "builtins" and not hasattr(home, shipped.__name__):
            shipped.__module__, shipped.__qualname__ = home.__name__, shipped.__name__
            setattr(home, shipped.__name__, shipped)
