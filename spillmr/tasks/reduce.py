"""A reduce task: merge a partition's runs, call the job's reducer, and write what it yields."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from sortedcontainers import SortedList

from spillmr.codec.buffers import Numbers
from spillmr.codec.columns import to_python
from spillmr.errors import brief
from spillmr.operators.partitioning import Partitioning
from spillmr.operators.reducers import reduce_pairs
from spillmr.operators.room import Room
from spillmr.results.write.writer import KeyOrder
from spillmr.shuffle.merge import Merger, Run
from spillmr.shuffle.partition import BY_NAME
from spillmr.shuffle.rows import SortedRows, with_continuations
from spillmr.shuffle.runs import Spill
from spillmr.system import tuning
from spillmr.system.process import release_freed_memory
from spillmr.tasks.task import Progress, Report, Task, Work
from spillmr.tasks.write import Delivery

HEAVIEST_KEYS = 5


@dataclass(kw_only=True)
class ReduceWork(Work):
    partitioning: Partitioning
    spills: list[Spill]
    boundaries: list[bytes]

    def run(self, task: Task, report: Report, progress: Progress) -> None:
        number, stage = task.number, self.stage
        merger = Merger.within(self.budget, self.storage, self.spills, widen=stage.reducer.widens)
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
        heaviest = _HeaviestKeys()
        for batch in with_continuations(merged):
            if batch.rows.size > self.budget.bulky and len(batch.rows) < tuning.FEW_BULKY_ROWS:
                release_freed_memory()
            self.partitioning.check_stable(batch, number)
            heaviest.note(batch)
            report.heaviest = heaviest.listed()
            report.keys += int(np.count_nonzero(batch.is_first)) - batch.continues
            report.rows_in += len(batch)
            yield batch
            del batch  # Not held while the next is merged.
            consumed(report.rows_in)


def _has_more_rows(is_first: Numbers, least: int, carried: int) -> bool:
    """Whether any key has over `least` rows, if the first had `carried` before this batch."""
    if carried and not is_first[1 : max(least - carried + 1, 1)].any():
        return True
    repeats, span = ~is_first, 1  # Where so many rows on end each repeat the key before.
    while span < least:
        step = min(span, least - span)
        repeats, span = repeats[step:] & repeats[:-step], span + step
    return bool(repeats.any())


class _HeaviestKeys:
    """The keys with the most rows, the earlier one on a tie. A key of one row is not heavy."""

    def __init__(self) -> None:
        self._best = SortedList()
        """Each key's negated size, its number among all the keys, and its text."""
        self._keys = self._last_size = 0

    def note(self, batch: SortedRows) -> None:
        first, count = self._keys - batch.continues, int(np.count_nonzero(batch.is_first))
        carried = self._last_size if batch.continues else 0
        if batch.continues:
            for stale in [each for each in self._best if each[1] == first]:
                self._best.remove(stale)
        least = -self._best[-1][0] if len(self._best) == HEAVIEST_KEYS else 1
        self._keys = first + count
        self._last_size = int(batch.is_first[::-1].argmax()) + 1 + carried * (count == 1)
        if not _has_more_rows(batch.is_first, least, carried):
            return
        sizes = np.diff(batch.starts, append=len(batch))
        sizes[0] += carried
        larger = np.flatnonzero(sizes > least)
        for group in larger[np.argsort(-sizes[larger], kind="stable")[:HEAVIEST_KEYS]].tolist():
            text = brief(to_python(batch.key_of(group).decoded_keys())[0])
            self._best.add((-int(sizes[group]), first + group, text))
            if len(self._best) > HEAVIEST_KEYS:
                self._best.pop()

    def listed(self) -> list[tuple[int, str]]:
        return [(-size, text) for size, _, text in self._best]
