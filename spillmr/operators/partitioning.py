"""A step's partitioner and number of reducers."""

import operator
from dataclasses import dataclass
from typing import Any

import numpy as np

from spillmr.codec.buffers import Column, Numbers
from spillmr.codec.columns import cut_by_size, to_python
from spillmr.errors import JobError, UsageError, brief
from spillmr.job.calls import running
from spillmr.job.options import MOST_REDUCERS, PARTITIONERS
from spillmr.shuffle.partition import (
    BY_NAME,
    Each,
    in_sorted_order,
    range_boundaries,
    uniform_boundaries,
)
from spillmr.shuffle.rows import SortedRows
from spillmr.shuffle.runs import Spill, Storage
from spillmr.shuffle.spiller import Layout
from spillmr.system import tuning

LETTERS = 26


@dataclass(frozen=True)
class Partitioning:
    name: str
    """One of the partitioners, or "custom"."""
    count: int
    function: Any = None
    is_uniform: bool = False
    """Whether its ranges are equal shares of all possible bytes, whatever the keys are."""

    @classmethod
    def of(
        cls, partitioner: Any, own: int | None, reducers: int | None, default: int
    ) -> "Partitioning | None":
        """None for a map-only job. `reducers` is the option, which wins over the job's `own`."""
        count = own if reducers is None else reducers
        if count is not None and not (isinstance(count, int) and 0 <= count <= MOST_REDUCERS):
            raise UsageError(f"the number of reducers must be from 0 to {MOST_REDUCERS:,}")
        if count == 0:
            return None
        if callable(partitioner):
            return cls("custom", count or default, partitioner)
        if partitioner == "uniform":
            return cls("range", count or default, is_uniform=True)
        if partitioner not in PARTITIONERS:
            raise UsageError(
                f"partitioner is one of {', '.join(PARTITIONERS)}, uniform, or a method"
            )
        if partitioner != "first-letter":
            return cls(partitioner, count or default)
        if reducers not in (None, LETTERS, LETTERS + 1):
            raise UsageError("the first-letter partitioner has a reducer for each letter")
        return cls(partitioner, LETTERS + 1)

    @property
    def layout(self) -> Layout:
        return Layout() if self.name == "range" else Layout(self.count, self._assign)

    def boundaries(self, storage: Storage, spills: list[Spill], each: Each) -> list[bytes]:
        """The key at which each range but the first starts."""
        if self.is_uniform:
            return uniform_boundaries(self.count)
        return range_boundaries(storage, spills, self.count, each) if self.name == "range" else []

    def _assign(self, batch: SortedRows, partitions: int) -> Numbers:
        if self.function is None:
            return in_sorted_order(BY_NAME[self.name](batch.rows.keys, partitions), batch)
        keys = batch.heads().decoded_keys()
        chosen = [
            self._ask(keys[start:stop])
            for start, stop in cut_by_size(keys, *tuning.PARTITIONED_AT_ONCE)
        ]
        return np.repeat(np.concatenate(chosen), np.diff(batch.starts, append=len(batch)))

    def _ask(self, keys: Column) -> Numbers:
        chosen, key = [], None
        with running(lambda: f"the partitioner failed on key {brief(key)}"):
            for key in to_python(keys):
                number = self.function(key, self.count)
                if not (hasattr(number, "__index__") and 0 <= number < self.count):
                    raise JobError(
                        f"the partitioner gave {brief(number)} for key {brief(key)}; "
                        f"it must give an int from 0 to {self.count - 1}"
                    )
                chosen.append(operator.index(number))
        return np.array(chosen, np.uint16)

    def check_stable(self, batch: SortedRows, partition: int) -> None:
        """Ask a job's own partitioner again about a few keys that it sent to this reducer."""
        if self.function is None:
            return
        keys = batch.first(min(len(batch), 64)).heads().decoded_keys()
        if len(strays := np.flatnonzero(self._ask(keys) != partition)):
            key = brief(to_python(keys)[strays[0]])
            raise JobError(
                f"the partitioner gave different answers for key {key}; "
                "hash() of text differs between processes, so use zlib.crc32 or the like"
            )

    def holds(self, partition: int, key_bytes: Column) -> bool:
        return bool((BY_NAME[self.name](key_bytes, self.count) == partition).all())
