"""Tasks that make kept runs into other runs. Their input is a list of spills, in input order."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

from spillmr.operators.combine import combining_of
from spillmr.shuffle.merge import Merger
from spillmr.shuffle.rows import Rows, SortedRows
from spillmr.shuffle.runs import Spill
from spillmr.shuffle.spiller import Combining, Spiller, TableSizes
from spillmr.system import tuning
from spillmr.tasks.task import Progress, Report, Task, Work


def cost_of(spill: Spill) -> int:
    """To the reducers, as a weight of rows."""
    return (
        spill.raw_size + tuning.BYTES_TO_SORT_A_ROW * spill.rows + tuning.COST_OF_A_RUN * spill.runs
    )


def merging_pays(spills: list[Spill], kept_share: float) -> bool:
    """`kept_share` is how much of their rows' weight is left once combined."""
    before = sum(map(cost_of, spills))
    runs = [tuning.COST_OF_A_RUN * spill.runs for spill in spills]
    return (before - sum(runs)) * kept_share + max(runs) < tuning.MERGING_RUNS_PAYS_BELOW * before


@dataclass(kw_only=True)
class RepartitionWork(Work):
    """Cuts the runs among another number of reducers."""

    def run(self, task: Task, report: Report, progress: Progress) -> None:
        assert self.stage.partitioning
        budget, widens = self.budget, self.stage.reducer.widens
        sizes = TableSizes(budget.largest_table, budget.largest_table, budget.hash_window)
        layout = self.stage.partitioning.layout
        spiller = Spiller(self.storage, layout, Combining(widen=widens), sizes)
        runs = (self.storage.read(s, n) for s in task.input for n in range(s.partitions))
        for rows in chain.from_iterable(runs):
            spiller.add(rows)
            if rows.size > budget.bulky:
                spiller.spill()
            del rows  # It may be one very large row.
            progress(spiller.rows_in / task.size)
        report.spills = spiller.close()


@dataclass(kw_only=True)
class MergeWork(Work):
    """Merges and combines the runs into one spill; or makes none, if that would not pay."""

    def run(self, task: Task, report: Report, progress: Progress) -> None:
        spills: list[Spill] = task.input
        combining = combining_of(self.stage.combiner, self.stage.reducer.widens, self.budget)

        def combined(partition: int) -> Iterator[Rows]:
            for batch in self._merged(spills, partition):
                report.rows_in += len(batch)
                yield from filter(len, [combining.apply(batch).gathered()])
                del batch  # Not held while the next is merged.
                progress(report.rows_in / task.size)

        if merging_pays(spills, 1.0) or merging_pays(spills, self._kept_share(spills, combining)):
            report.spills = [self.storage.write(map(combined, range(spills[0].partitions)))]

    def _merged(self, spills: list[Spill], partition: int) -> Iterator[SortedRows]:
        merger = Merger.within(self.budget, self.storage, spills, widen=self.stage.reducer.widens)
        return merger.merge([self.storage.read(spill, partition) for spill in spills])

    def _kept_share(self, spills: list[Spill], combining: Combining) -> float:
        """Judged by the first merged batch."""
        batch = next(self._merged(spills, max(spill.last_filled for spill in spills)))
        return combining.apply(batch).gathered().weight / batch.gathered().weight
