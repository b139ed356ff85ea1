"""What every stage of one run shares."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from spillmr.engine.monitor import Monitor
from spillmr.engine.phase import Phase
from spillmr.job.base import restore_counters, take_counters
from spillmr.job.options import Options
from spillmr.reuse.journal import Journal
from spillmr.reuse.observer import Observer
from spillmr.schedulers.events import Reporter
from spillmr.schedulers.local import Scheduler
from spillmr.shuffle.runs import Spill, Storage
from spillmr.system.budget import Budget
from spillmr.tasks.stage import Stage
from spillmr.tasks.task import Report, Task, Work


@dataclass
class RunContext:
    options: Options
    scheduler: Scheduler
    budget: Budget
    storage: Storage
    parts: str
    journal: Journal
    monitor: Monitor
    reporter: Reporter
    spill_limit: int | None
    """What spills may hold together when they are kept in memory."""
    observer: Callable[[], Observer | None] = lambda: None
    """Makes one for each phase, if work is kept."""
    keeps_samples: bool = False

    def phase(self, name: str, **more: Any) -> Phase:
        return Phase(name, self.scheduler, self.journal, self.monitor, self.reporter, **more)

    def trial(self, work: Work, task: Task) -> Report:
        """Run one task that is no part of the result, its progress or its statistics."""
        counted = take_counters(work.job)  # By `prepare`.
        try:
            phase = Phase("check", self.scheduler, Journal(None), self.monitor, Reporter())
            return phase.run(work, [task], 1).reports[0]
        finally:
            restore_counters(work.job, counted)

    def work(self, stage: Stage, budget: Budget) -> dict[str, Any]:
        """The arguments that every kind of `Work` takes."""
        return {
            "stage": stage.for_tasks(),
            "budget": budget,
            "storage": self.storage,
            "parts": self.parts,
            "profile": self.options.profile,
            "observer": self.observer(),
        }

    def free(self, spills: list[Spill]) -> None:
        for spill in spills:
            self.storage.store.delete(spill.handle)
            spill.handle = ""  # A handle may be the bytes themselves.
