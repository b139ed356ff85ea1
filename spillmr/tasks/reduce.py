"""A reduce task: merge a partition's runs, call the job's reducer, and write what it yields."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain

import numpy as np

from spillmr.codec.columns import to_python
from spillmr.errors import brief
from spillmr.operators.combine import widens
from spillmr.operators.long_top import Room
from spillmr.operators.partitioning import Partitioning
from spillmr.operators.reducers import reduce_pairs
from spillmr.results.survey import Survey
from spillmr.results.write.writer import KeyOrder, Pairs
from spillmr.shuffle.merge import Merger, Run
from spillmr.shuffle.partition import BY_NAME
from spillmr.shuffle.rows import SortedRows
from spillmr.shuffle.runs import Spill
from spillmr.system.process import release_freed_memory
from spillmr.tasks.task import Progress, Report, Task, Work
from spillmr.tasks.write import Output, read_pairs, write_output

HEAVIEST_KEYS = 5
_FEW_ROWS = 16


@dataclass(kw_only=True)
class ReduceWork(Work):
    partitioning: Partitioning
    spills: list[Spill]
    boundaries: list[bytes]
    output: Output

    def run(self, task: Task, report: Report, progress: Progress) -> None:
        number, name = task.number, self.partitioning.name
        if name == "none":
            batches = self._unreduced(number, report)
        else:
            fan_in = self.budget.fan_in([spill.heaviest_block for spill in self.spills])
            merger = Merger(self.storage, fan_in, self.budget.merge_batch, widens(self.job))
            merged = merger.merge([self._run(spill, number) for spill in self.spills])
            report.merge_passes = merger.passes
            started = self.combine and self.job.combiner is None

            def consumed(rows: float) -> None:
                progress(min(rows / task.size, 1.0))

            watched = self._watched(merged, number, report, consumed)
            room = Room(self.storage, self.budget, self.output.format)
            batches = reduce_pairs(self.job, watched, started, room, consumed)
        belongs = partial(self.partitioning.holds, number) if name in BY_NAME else None
        order = KeyOrder(name != "none", belongs)
        write_output(self.output, self.storage, batches, order, Survey(), report)

    def _run(self, spill: Spill, number: int) -> Run:
        if self.partitioning.name != "range":
            return self.storage.read(spill, number)
        edges = [b"", *self.boundaries, None]
        return self.storage.read_between(spill, edges[number] or b"", edges[number + 1])

    def _unreduced(self, number: int, report: Report) -> Iterator[Pairs]:
        """A map-only job's part: its share of the spills, which are in input order."""
        count, parts = len(self.spills), self.partitioning.count
        mine = self.spills[-(-count * number // parts) : -(-count * (number + 1) // parts)]
        report.rows_in = sum(spill.rows for spill in mine)
        return read_pairs(chain.from_iterable(map(self.storage.read, mine)))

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
