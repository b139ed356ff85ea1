"""A reduce task: merge a partition's runs, call the job's reducer, and write what it yields."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from spillmr.codec.columns import to_python
from spillmr.errors import brief
from spillmr.operators.long_top import Room
from spillmr.operators.partitioning import Partitioning
from spillmr.operators.reducers import reduce_pairs
from spillmr.results.write.writer import KeyOrder
from spillmr.shuffle.merge import Merger, Run
from spillmr.shuffle.partition import BY_NAME
from spillmr.shuffle.rows import SortedRows
from spillmr.shuffle.runs import Spill
from spillmr.system.process import release_freed_memory
from spillmr.tasks.task import Progress, Report, Task, Work
from spillmr.tasks.write import Delivery

HEAVIEST_KEYS = 5
_FEW_ROWS = 16


@dataclass(kw_only=True)
class ReduceWork(Work):
    partitioning: Partitioning
    spills: list[Spill]
    boundaries: list[bytes]

    def run(self, task: Task, report: Report, progress: Progress) -> None:
        number, stage = task.number, self.stage
        fan_in = self.budget.fan_in([spill.heaviest_block for spill in self.spills])
        merger = Merger(self.storage, fan_in, self.budget.merge_batch, stage.reducer.widens)
        merged = merger.merge([self._run(spill, number) for spill in self.spills])
        report.merge_passes = merger.passes

        def consumed(rows: float) -> None:
            progress(min(rows / task.size, 1.0))

        watched = self._watched(merged, number, report, consumed)
        room = Room(self.storage, self.budget, stage.sink.format)
        by_name = self.partitioning.name in BY_NAME
        order = KeyOrder(True, partial(self.partitioning.holds, number) if by_name else None)
        Delivery(self, order, report).write(reduce_pairs(stage.reducer, watched, room, consumed))

    def _run(self, spill: Spill, number: int) -> Run:
        if self.partitioning.name != "range":
            return self.storage.read(spill, number)
        edges = [b"", *self.boundaries, None]
        return self.storage.read_between(spill, edges[number] or b"", edges[number + 1])

    def _watched(
        self,
        merged: Iterator[SortedRows],
        number: int,
        report: Report,
        consumed: Callable[[float], None],
    ) -> Iterator[SortedRows]:
        """The batches, with their keys counted and the heaviest noted."""
        heaviest: dict[bytes, tuple[int, str]] = {}
        last, last_size = None, 0
        for batch in merged:
            if batch.rows.size > self.budget.bulky and len(batch.rows) < _FEW_ROWS:
                release_freed_memory()
            self.partitioning.check_stable(batch, number)
            sizes = np.diff(batch.starts, append=len(batch))
            continues = batch.key_bytes(0) == last
            sizes[0] += last_size * continues
            least = min(heaviest.values())[0] if len(heaviest) == HEAVIEST_KEYS else 1
            larger = np.flatnonzero(sizes > least)
            for group in larger[np.argsort(-sizes[larger], kind="stable")[:HEAVIEST_KEYS]]:
                head = batch.key_of(group)
                spelt = brief(to_python(head.decoded_keys())[0])
                heaviest[head.keys[0].as_py()] = int(sizes[group]), spelt
            heaviest = dict(sorted(heaviest.items(), key=lambda item: -item[1][0])[:HEAVIEST_KEYS])
            last, last_size = batch.key_bytes(-1), int(sizes[-1])
            report.heaviest = list(heaviest.values())
            report.keys += len(sizes) - continues
            report.rows_in += len(batch)
            del sizes, larger
            yield batch
            del batch
            consumed(report.rows_in)
