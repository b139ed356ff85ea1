"""The processes that read for `bind`, before there is any stage."""

import contextlib
import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import filterfalse, pairwise
from typing import Any

import msgspec

from spillmr.engine.directories import Directories
from spillmr.engine.monitor import Monitor
from spillmr.engine.phase import Phase
from spillmr.engine.scanning import Function, T, at_hand
from spillmr.engine.splitting import shares_of
from spillmr.inputs.reading import InputFile
from spillmr.reuse.journal import Journal
from spillmr.schedulers.apart import side_by_side
from spillmr.schedulers.events import Reporter
from spillmr.schedulers.local import Scheduler
from spillmr.shuffle.stores import InMemory
from spillmr.system import tuning
from spillmr.system.budget import Budget
from spillmr.system.machine import peak_resident_memory
from spillmr.system.objects.urls import is_url
from spillmr.tasks.ahead import addresses_of
from spillmr.tasks.task import Task


class Scanner(msgspec.Struct):
    scheduler: Scheduler
    workers: int
    memory: int
    directories: Directories | None
    """None under `--explain`, which starts no task."""
    reporter: Reporter
    own_process: bool

    @contextlib.contextmanager
    def on_call(self) -> Iterator[None]:
        before = at_hand.set(self if self.directories else None)
        try:
            yield
        finally:
            at_hand.reset(before)

    def _budget(self, most: int, files: int) -> Budget:
        held = peak_resident_memory() if self.own_process else 0
        return self.scheduler.budget(self.memory, min(self.workers, most), files, held)

    def in_forks(self, function: Callable[[range], T], files: int) -> list[T]:
        """What it gives for each stretch of the files' numbers."""
        count = min(files // tuning.HEADS_FOR_A_PROCESS, tuning.MOST_PROCESSES_FOR_A_CHORE)
        if (
            count < 2
            or not self.scheduler.forks
            or (count := self._budget(count, files).workers) < 2
        ):
            return [function(range(files))]
        edges = (files * number // count for number in range(count + 1))
        return side_by_side(count, function, [range(*each) for each in pairwise(edges)])

    def in_tasks(self, files: list[InputFile], function: Function[Any], most: int) -> list[Any]:
        from spillmr.engine.scanning.work import ScanWork, stage_for  # Few runs need it.

        assert self.directories
        paths = [file.location for file in files]
        budget = self._budget(most, len(files))
        budget = budget.with_requests(self.memory, any(map(is_url, paths)), uploads=False)
        storage = self.directories.storage(InMemory(), budget)
        workspace = self.directories.home if storage.prefix else self.directories.scratch
        storage = replace(storage, scratch=workspace.directory(os.path.basename(storage.scratch)))
        some = paths[:: len(paths) // 100 + 1]
        self.scheduler.check_sees([storage.shared], list(filterfalse(is_url, some)))
        work = ScanWork(
            stage=stage_for(function),
            budget=budget,
            storage=storage,
            parts="",
            profile=False,
            observer=None,
            addresses=addresses_of(files),
        )
        tasks = [
            Task(number, f"scan task {number} ({share.describe()})", share.size, share.splits)
            for number, share in enumerate(shares_of(files, budget.workers))
        ]
        monitor = Monitor(self.memory, storage.scratch, self.reporter, False, [])
        phase = Phase("scan", self.scheduler, Journal(None), monitor, self.reporter)
        result = phase.run(work, tasks, sum(task.size for task in tasks))
        return [report.found for report in result.reports]
