"""A map task that leaves one spill, for very many reducers that read from an object store.

Each run there costs requests. A table cut among thousands of reducers makes runs of a few
kilobytes, so the task spills to its own disk, and merges those spills as it uploads.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from spillmr.shuffle.merge import Merger
from spillmr.shuffle.rows import Rows, SortedRows
from spillmr.shuffle.runs import Spill
from spillmr.system import tuning
from spillmr.tasks.map import MapWork
from spillmr.tasks.task import Progress, Report, Task


def has_short_runs(table: int, reducers: int) -> bool:
    return table < reducers * tuning.LEAST_DISTANT_RUN


@dataclass(kw_only=True)
class MergingMapWork(MapWork):
    def run(self, task: Task, report: Report, progress: Progress) -> None:
        nearby = self.storage.nearby()
        MapWork.run(replace(self, storage=nearby), task, report, lambda done: progress(done / 2))
        spills, rows_in_all, rows_done = report.spills, report.rows_out, 0

        def merged(some: list[Spill], partition: int) -> Iterator[Rows]:
            nonlocal rows_done
            merger = Merger.within(self.budget, nearby, some, widen=self.stage.reducer.widens)
            runs = [nearby.read(spill, partition) for spill in some]
            for rows in map(SortedRows.to_spill, merger.merge(runs)):
                rows_done += len(rows)
                yield rows
                del rows  # It may be one very large row.
                progress((1 + rows_done / rows_in_all) / 2)

        def uploaded(some: list[Spill]) -> Spill:
            spill = self.storage.write(merged(some, n) for n in range(some[0].partitions))
            nearby.delete(some)
            return spill

        # Several very large rows at once need the larger share that only reducers are given.
        can_merge = all(spill.heaviest_block <= self.budget.bulky for spill in spills)
        groups = [spills] if can_merge and spills else [[spill] for spill in spills]
        report.spills = list(map(uploaded, groups))
