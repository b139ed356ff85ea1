"""Run a workload with some constants changed, in a fork of a process that has imported spillmr."""

import cProfile
import gc
import importlib
import os
import pickle
import pkgutil
import resource
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from benchmark.measure import RunError
from benchmark.sweep.inputs import Input
from benchmark.sweep.workloads import Workload
from spillmr.system import process, tuning
from spillmr.system.units import parse_size

T = TypeVar("T")
_NOT_PRELOADED = ("__main__", "cluster", "dask", "mrjob.library", "objects.")
_STRAY_CALLS = 30
"""Progress goes by the clock, so equal runs differ by a few."""


@dataclass
class Trial:
    seconds: float
    peak: int
    written: int
    """Bytes, scratch included, by the main process."""
    system_calls: int
    allocations: int
    """By Arrow. What follows is known only of a traced trial."""
    calls: int = 0
    read: set[str] = field(default_factory=set)
    digest: str = ""
    skew: float = 1.0
    """The largest part against the mean."""

    def did_the_same_as(self, other: "Trial") -> bool:
        return (
            abs(self.calls - other.calls) <= _STRAY_CALLS
            and abs(self.system_calls - other.system_calls) <= 2
            and self.allocations == other.allocations
        )


def forked(function: Callable[[], T]) -> T:
    """Call it in a child process and an empty folder."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as reply:
        sys.stdout.flush()
        if not (child := os.fork()):
            try:
                os.environ["XDG_CACHE_HOME"] = folder
                with chdir(folder):
                    pickle.dump(function(), reply)
                reply.flush()
                os._exit(0)
            except BaseException:
                traceback.print_exc(-3)
            os._exit(1)
        if os.waitpid(child, 0)[1]:
            raise RunError("a trial failed")
        reply.seek(0)
        return pickle.load(reply)


def path_of(source: Input, data: Path) -> Path:
    """Another process makes it, if need be, so that this one's memory stays as it is."""
    path = data / source.name
    return path if path.exists() else forked(lambda: source.under(data))


@contextmanager
def _watching() -> Iterator[set[str]]:
    """The names of the constants that are read meanwhile."""
    names = set()

    class Watched(ModuleType):
        def __getattribute__(self, name: str, get: Any = ModuleType.__getattribute__) -> Any:
            names.add(name)
            return get(self, name)

    tuning.__class__ = Watched
    yield names
    tuning.__class__ = ModuleType


def _import_spillmr() -> None:
    package = importlib.import_module("spillmr")
    for module in pkgutil.walk_packages(package.__path__, "spillmr."):
        if not any(part in module.name for part in _NOT_PRELOADED):
            importlib.import_module(module.name)
    own = sys.modules["spillmr.system.process"]
    own.after_imports()
    own.exit_now = sys.exit  # The figures are yet to be reported.
    gc.freeze()


@cache
def read_on_import() -> set[str]:
    """Import spillmr. A trial with one of these constants has to import it again."""
    with _watching() as names:
        _import_spillmr()
    return names


def trial(workload: Workload, data: Path, changes: dict[str, Any], traced: bool = False) -> Trial:
    """Tracing takes time, so a traced trial's is of no use."""
    paths = [path_of(each, data) for each in workload.inputs]

    def run() -> Trial:
        vars(tuning).update(workload.settings | changes)
        # As in a worker.
        process.before_imports()
        process.reuse_freed_memory(parse_size(workload.memory, "--memory"))
        if changes.keys() & read_on_import():
            for name in [name for name in sys.modules if name.partition(".")[0] == "spillmr"]:
                if name != tuning.__name__:
                    del sys.modules[name]
            _import_spillmr()
        if not traced:
            return _timed(lambda: workload.run(paths, workload.memory))
        profile = cProfile.Profile()
        with _watching() as names:
            found = _timed(lambda: profile.runcall(workload.run, paths, workload.memory))
        found.calls = sum(entry.callcount for entry in profile.getstats())
        found.read = names | read_on_import()
        found.digest, found.skew = _result()
        return found

    return forked(run)


def _timed(function: Callable[[], None]) -> Trial:
    def counters() -> tuple[float, int, int, int]:
        io = dict(line.split(": ") for line in Path("/proc/self/io").read_text().splitlines())
        calls = int(io["syscr"]) + int(io["syscw"])
        return cpu_seconds(), int(io["wchar"]), calls, pa.system_memory_pool().num_allocations()

    before = counters()
    function()
    seconds, *counts = (late - early for early, late in zip(before, counters(), strict=True))
    return Trial(seconds, 1024 * max(each.ru_maxrss for each in _usages()), *counts)


def _usages() -> Iterator[resource.struct_rusage]:
    return map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))


def cpu_seconds() -> float:
    """Of this process and the children that have ended."""
    return sum(each.ru_utime + each.ru_stime for each in _usages())


def _result() -> tuple[str, float]:
    """A digest that does not depend on where parts or row groups end, and the parts' skew."""
    [output] = Path().glob("out*")
    found = sorted(output.rglob("part*")) if output.is_dir() else [output]
    parts = [path for path in found if path.suffix != ".idx"]
    sizes = [part.stat().st_size for part in parts]
    if not sum(sizes):
        raise RunError("the result is empty")
    digest = xxhash.xxh3_128()
    for part in [*parts, *output.glob("_skipped.jsonl")]:
        if part.suffix != ".parquet":
            digest.update(part.read_bytes())
    for folder in dict.fromkeys(part.parent for part in parts if part.suffix == ".parquet"):
        files = (pq.ParquetFile(part) for part in parts if part.parent == folder)
        table = pa.concat_tables(file.read(use_threads=False) for file in files)
        sink = pa.BufferOutputStream()
        pq.write_table(table.combine_chunks(), sink, compression="none", use_dictionary=False)
        digest.update(os.fsencode(folder) + sink.getvalue().to_pybytes())
    return digest.hexdigest(), max(sizes) * len(sizes) / sum(sizes)
