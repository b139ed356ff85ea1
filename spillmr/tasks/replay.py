"""A small sample of each kept map task, which a later run maps again to compare.

It catches what no observer sees, such as a file that a library reads in C.
"""

import os
import pickle
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from spillmr.codec.columns import to_python
from spillmr.codec.frozen import dumps
from spillmr.errors import JobError
from spillmr.job.base import restore_counters
from spillmr.job.calls import Mapper
from spillmr.operators.collect import pairs_from_job
from spillmr.reuse.uses import digest
from spillmr.system import fs
from spillmr.system.units import KIB
from spillmr.tasks.stage import Stage
from spillmr.tasks.task import Progress, Report, SampleFile, Task, Work

_RECORDS, _PAIRS, _SECONDS = 100, 300, 0.05
"""A sample ends with the record that reaches one of these."""
_MOST_BYTES, _MOST_PAIRS, _MOST_SECONDS = 256 * KIB, 20_000, 2.0
"""A record that passes one of these is left out."""
_SPELT = {str, bytes, int, float, bool, type(None)}


class _Call(NamedTuple):
    input_name: str
    arguments: bytes
    gave: str
    """A digest of the pairs in any order, since mappers often go through sets."""


def _pair_digest(pair: Any) -> str:
    from spillmr.reuse.walk import digest_of

    return repr(pair) if type(pair) is tuple and all(map(_is_spelt, pair)) else digest_of(pair)


def _is_spelt(item: Any) -> bool:
    """Whether its `repr` tells all."""
    return type(item) in _SPELT or (type(item) is tuple and _SPELT.issuperset(map(type, item)))


def _gives(mapper: Mapper, first: Any, records: Any) -> str | None:
    """Call a mapper apart from any task. None if it fails, or yields too much to look at."""
    digests: list[str] = []
    try:
        pairs = mapper.call(first, iter([records]) if mapper.form == "map_stream" else records)
        for pair in _one_by_one(pairs, mapper.form) if mapper.columnar else pairs:
            digests.append(_pair_digest(pair))
            if len(digests) > _MOST_PAIRS:
                return None
    except (Exception, SystemExit):
        return None
    return digest(sorted(digests))


def _one_by_one(batches: Iterable[Any], form: str) -> Iterator[tuple[Any, Any]]:
    for keys, values, _ in pairs_from_job(batches, form):
        some = slice(_MOST_PAIRS + 1)
        yield from zip(to_python(keys[some]), to_python(values[some]), strict=True)


class SampleTaker:
    """Takes one task's sample. Records are noted as they pass, so each is still mapped once.

    A batch has no such seam, so its first rows are mapped a second time when the task ends.
    """

    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._calls: list[_Call] = []
        self._records = self._pairs = self._bytes = 0
        self._seconds = 0.0
        self._rows: tuple[str, bytes] | None = None

    def tap(self, mapper: Mapper, input_name: str) -> None:
        plain = mapper.call

        def on_record(first: Any, record: Any) -> Iterable[Any]:
            if self._is_full():
                mapper.call = plain  # From the next batch on, at no cost.
                return plain(first, record)
            return self._noted(plain, input_name, first, record)

        def on_batch(path: str, batch: Any) -> Iterable[Any]:
            self._hold_rows(input_name, path, batch)
            return plain(path, batch)

        def on_stream(path: str, batches: Iterator[Any]) -> Iterable[Any]:
            return plain(path, (self._hold_rows(input_name, path, batch) for batch in batches))

        taps = {"mapper": on_record, "map_batch": on_batch, "map_stream": on_stream}
        mapper.call = taps[mapper.form]

    def _is_full(self) -> bool:
        enough = self._records >= _RECORDS or self._pairs >= _PAIRS or self._seconds >= _SECONDS
        return enough or self._bytes >= _MOST_BYTES

    def _noted(
        self, call: Callable[..., Any], input_name: str, first: Any, record: Any
    ) -> Iterator[Any]:
        self._records += 1
        arguments, began = _pickled(first, record), time.perf_counter()
        digests: list[str] | None = [] if arguments else None
        for pair in call(first, record):
            if digests is not None:
                try:
                    digests.append(_pair_digest(pair))
                except (RecursionError, ValueError):
                    digests = None
                digests = digests if digests and len(digests) <= _MOST_PAIRS else None
            yield pair
        seconds = time.perf_counter() - began
        if arguments and digests is not None and seconds < _MOST_SECONDS:
            self._calls.append(_Call(input_name, arguments, digest(sorted(digests))))
            self._pairs, self._bytes = self._pairs + len(digests), self._bytes + len(arguments)
            self._seconds += seconds
        else:
            self._records = _RECORDS

    def _hold_rows(self, input_name: str, path: str, batch: Any) -> Any:
        if not self._records:
            self._records, count = 1, min(len(batch), _RECORDS)
            while count and batch.slice(0, count).nbytes > _MOST_BYTES // 2:
                count //= 2
            # A slice would be pickled with the whole batch.
            if count and (arguments := _pickled(path, batch.take(np.arange(count)))):
                self._rows = input_name, arguments
        return batch

    def save(self, scratch: str, number: int) -> SampleFile | None:
        if self._rows:
            # On a copy, so that what the job counts stays as it is.
            (input_name, arguments), twin = self._rows, object.__new__(type(self._stage.job))
            vars(twin).update(vars(self._stage.job))
            restore_counters(twin, {})
            began = time.perf_counter()
            gave = _gives(self._stage.mapper(input_name, on=twin), *pickle.loads(arguments))
            self._seconds += time.perf_counter() - began
            self._calls += [_Call(input_name, arguments, gave)] if gave else []
        if not self._calls:
            return None
        path = os.path.join(scratch, fs.unique_name("sample"))
        fs.write_file(path, [pickle.dumps(self._calls)])
        return SampleFile(path, fs.checksum(path), number, self._seconds)


def _pickled(first: Any, record: Any) -> bytes | None:
    if isinstance(record, str | bytes) and len(record) > _MOST_BYTES:
        return None
    try:
        data = dumps((first, record))
    except (JobError, RecursionError):
        return None
    return data if len(data) <= _MOST_BYTES else None


@dataclass(kw_only=True)
class ReplayWork(Work):
    """Its one task has a list of samples, maybe none: what `setup` leaves is reported too."""

    def run(self, task: Task, report: Report, progress: Progress) -> None:
        report.agrees = all(map(self._agrees, task.input))

    def _agrees(self, sample: SampleFile) -> bool:
        self._enter(sample.task)
        with fs.reader(sample.path) as file:
            calls: list[_Call] = pickle.load(file)
        mappers = {name: self.stage.mapper(name) for name in {call.input_name for call in calls}}
        try:
            return all(
                _gives(mappers[name], *pickle.loads(arguments)) == gave
                for name, arguments, gave in calls
            )
        except (pickle.UnpicklingError, AttributeError, ImportError):
            return False  # A class among the records is no longer there.
