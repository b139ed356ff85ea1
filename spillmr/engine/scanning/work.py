"""A task that reads some input for a job's `bind`, and brings back what a function made of it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from spillmr.inputs.batch import ReadRequest
from spillmr.inputs.records import read_batches
from spillmr.inputs.splits import Limits
from spillmr.job.base import Job
from spillmr.job.calls import running
from spillmr.operators.reducers import Reducer
from spillmr.tasks.ahead import Addresses, reading_ahead
from spillmr.tasks.sinks import NextStage
from spillmr.tasks.stage import Stage
from spillmr.tasks.task import Progress, Report, Task, Work


def stage_for(function: Callable[[Iterator[pa.RecordBatch]], Any]) -> Stage:
    """The function is a job's member, so that its code is sent as a job's is."""
    job = Job()
    job.map_stream = function
    return Stage(
        number=0,
        name="scan",
        label="",
        job=job,
        files=(),
        source=None,
        mappers={},
        combines=False,
        combiner=None,
        order=None,
        partitioning=None,
        reducer=Reducer(None, None, None, False, False),
        sink=NextStage(format=None),
        setup=None,
        teardown=None,
    )


@dataclass(kw_only=True)
class ScanWork(Work):
    addresses: Addresses = field(repr=False)

    def run(self, task: Task, report: Report, progress: Progress) -> None:
        budget = self.budget
        limits = Limits(budget.input_block(columnar=True, json=False), budget.record)
        # Bad records are left for the map tasks to report.
        request = ReadRequest(True, limits, lambda *_: None, {}, budget.share, self.storage.scratch)

        def batches() -> Iterator[pa.RecordBatch]:
            for batch, done in read_batches(task.splits, request):
                yield batch.records
                del batch  # Or two would be held while the next is read.
                progress(done / max(task.size, 1))

        with (
            reading_ahead(task.splits, budget.read_ahead, self.addresses),
            running(f"{task.name} failed"),
        ):
            report.found = self.job.map_stream(batches())
