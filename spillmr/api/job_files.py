"""A user's job by its name: `file.py`, `file.py:name` or `package.module:name`."""

import contextlib
import importlib
import inspect
import os
import re
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from spillmr import builtins
from spillmr.builtins import mrjob
from spillmr.builtins.mrjob.importer import real_package_hidden, stand_in
from spillmr.builtins.octo import is_octo, octo_job
from spillmr.errors import UsageError
from spillmr.job.base import Job, Pipeline, as_job
from spillmr.job.calls import running
from spillmr.system.objects.urls import shown


def users_job(spec: str) -> Job:
    where, name = spec.rsplit(":", 1) if ":" in spec and not spec.endswith(".py") else (spec, "")
    with running(f"loading {spec} failed"):
        if where.endswith(".py") or (os.path.isfile(where) and name):
            module = _run_file(where)
        elif name and all(map(str.isidentifier, where.split("."))):
            module = _import(where)
        else:
            raise UsageError(
                f"no job named {shown(spec)!r}; JOB is file.py, file.py:name, "
                f"package.module:name or a built-in: {', '.join(builtins.SUMMARIES)}"
            )
        if name and not hasattr(module, name):
            raise UsageError(f"{where} has no {name!r}")
        return _job_of(getattr(module, name)) if name else _only_job(module, where)


def _job_of(member: Any) -> Job:
    return mrjob.mrjob_job(member) if mrjob.is_mrjob(member) else as_job(member)


def _run_file(path: str) -> ModuleType:
    try:
        with open(path, "rb") as file:
            source = file.read()
    except OSError as error:
        raise UsageError(f"cannot read the job file {path}: {error.strerror}") from None
    location = os.path.abspath(path)
    module = ModuleType(
        "spillmr_job_" + re.sub(r"\W", "_", os.path.basename(path).removesuffix(".py"))
    )
    module.__file__ = location
    sys.modules[module.__name__] = module
    _look_in(os.path.dirname(location))
    exec(compile(source, location, "exec", dont_inherit=True), vars(module))
    return module


def _look_in(directory: str) -> None:
    sys.path.insert(0, directory)
    stand_in()
    # Cached bytecode is trusted by size and whole seconds, so a quick edit could go unseen.
    sys.dont_write_bytecode = True


@contextlib.contextmanager
def imports_restored() -> Iterator[None]:
    """Undo what loading a job does to the import settings, in a process that is not ours."""
    path, dont_write_bytecode = list(sys.path), sys.dont_write_bytecode
    try:
        with real_package_hidden():
            yield
    finally:
        sys.path[:], sys.dont_write_bytecode = path, dont_write_bytecode


def _import(name: str) -> ModuleType:
    _look_in(os.getcwd())
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if error.name and f"{name}.".startswith(f"{error.name}."):
            raise UsageError(f"no module named {error.name!r}") from None
        raise


def _only_job(module: ModuleType, path: str) -> Job:
    members = vars(module)
    classes = {
        name: value
        for name, value in members.items()
        if isinstance(value, type)
        and (issubclass(value, Job) or mrjob.is_mrjob(value))
        and value.__module__ == module.__name__
    }
    instances = {name: value for name, value in members.items() if isinstance(value, Job)}
    pipelines = {name: value for name, value in instances.items() if isinstance(value, Pipeline)}
    bases = {base for each in classes.values() for base in each.__mro__[1:]}
    leaves = {name: value for name, value in classes.items() if value not in bases}
    found: dict[str, object] = {**(pipelines or instances or leaves)}
    if len(classes) > 1 and all(map(mrjob.is_mrjob, found.values())):
        # The one that the file's main block runs.
        called = re.findall(r"^[^#\n]*?(\w+)\.run\(\)", inspect.getsource(module), re.MULTILINE)
        found = {name: classes[name] for name in called if name in classes} or found
    if len(found) == 1:
        return _job_of(*found.values())
    if found:
        raise UsageError(
            f"{path} has several jobs; name one: " + ", ".join(f"{path}:{n}" for n in found)
        )
    if is_octo(module):
        return octo_job(module)
    raise UsageError(
        f"{path} defines no spillmr.Job or MRJob, nor octo.py's source, mapfn and reducefn"
    )
