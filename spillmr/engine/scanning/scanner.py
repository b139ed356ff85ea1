"""A scan's phase, which runs before there is any stage."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import replace
from itertools import filterfalse
from typing import Any

import msgspec

from spillmr.engine.directories import Directories
from spillmr.engine.monitor import Monitor
from spillmr.engine.phase import Phase
from spillmr.engine.scanning import Function, in_tasks
from spillmr.engine.splitting import shares_of
from spillmr.inputs.reading import InputFile
from spillmr.reuse.journal import Journal
from spillmr.schedulers.events import Reporter
from spillmr.schedulers.local import Scheduler
from spillmr.shuffle.stores import InMemory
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
        before = in_tasks.set(self._run if self.directories else None)
        try:
            yield
        finally:
            in_tasks.reset(before)

    def _run(self, files: list[InputFile], function: Function[Any], most: int) -> list[Any]:
        from spillmr.engine.scanning.work import ScanWork, stage_for  # Few runs need it.

        assert self.directories
        paths = [file.location for file in files]
        held = peak_resident_memory() if self.own_process else 0
        budget = self.scheduler.budget(self.memory, min(self.workers, most), len(files), held)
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
