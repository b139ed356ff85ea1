"""The last stage's output, on its way to the user."""

from collections.abc import Iterator
from dataclasses import dataclass
from importlib import import_module
from itertools import pairwise
from typing import Any

import msgspec

from spillmr.codec.columns import holds_pickles, to_column, to_python
from spillmr.codec.long_list import with_plain_lists
from spillmr.engine.context import RunContext
from spillmr.engine.stage_run import StageResult, spills_of
from spillmr.results.manifest import needs_merging
from spillmr.results.survey import Columns
from spillmr.results.write.writer import Pairs
from spillmr.shuffle.partition import range_boundaries
from spillmr.tasks.stage import Stage
from spillmr.tasks.task import Report, Task
from spillmr.tasks.write import Stretch


@dataclass
class Outcome:
    """The last stage's work, and what is needed to present it."""

    context: RunContext
    stage: Stage
    result: StageResult

    def __post_init__(self) -> None:
        self.sink, self.reports = self.stage.sink, self.result.last_phase.reports
        self.partitioner = self.stage.partitioning.name if self.stage.partitioning else "none"
        self.survey = self.result.survey()
        self.columns: Columns = (
            self.survey.keyless_columns(self.sink.keyless)
            if self.sink.keyless
            else self.survey.columns(self.sink.columns, self.sink.declared)
        )
        self.spills = spills_of(self.result.last_phase)

    def stretches(self, count: int) -> list[Stretch]:
        """All pairs in the order that `cat` would give, from tasks that kept them as runs."""
        spills = self.spills
        if not needs_merging(self.partitioner, self.reports):
            return [Stretch(spills, share=(number, count)) for number in range(count)]
        each = self.context.each_for(count, spills)
        cuts = range_boundaries(self.context.storage, spills, count, each)
        edges: list[Any] = [b"", *cuts, None]
        return [Stretch(spills, keys) for keys in pairwise(edges)]

    def batches(self) -> Iterator[Pairs]:
        return self.stretches(1)[0].pairs(self.context.storage, self.context.budget.among(1))

    def pairs(self) -> Iterator[tuple[Any, Any]]:
        for keys, values, _ in self.batches():
            objects = to_python(values)
            if holds_pickles(to_column(values).type):
                objects = list(map(with_plain_lists, objects))
            yield from zip(to_python(keys), objects, strict=True)

    def write(
        self, kind: Any, inputs: list[tuple[int, Any]], phase: str = "write", **more: Any
    ) -> list[Report]:
        """Run a phase, with a task for each size and input."""
        context = self.context
        if self.sink.format == "parquet":  # Once, for all the workers that will be forked.
            import_module("spillmr.results.write.parquet")
        stage = msgspec.structs.replace(self.stage, setup=None, teardown=None)
        shared = context.work(stage, context.budget_for(self.spills))
        work = kind(**shared, columns=self.columns, **more)
        tasks = [Task(n, f"{phase} task {n}", *each) for n, each in enumerate(inputs)]
        return context.phase(phase).run(work, tasks, sum(t.size for t in tasks)).reports
