"""What every step of one run shares."""

from dataclasses import dataclass
from typing import Any

from spillmr.engine.budget import Budget
from spillmr.engine.events import Reporter
from spillmr.engine.journal import Journal
from spillmr.engine.monitor import Monitor
from spillmr.engine.options import Options
from spillmr.engine.phase import Phase
from spillmr.engine.schedulers import Scheduler
from spillmr.job import Job
from spillmr.shuffle.runs import Spill, Storage


@dataclass
class RunContext:
    options: Options
    scheduler: Scheduler
    budget: Budget
    storage: Storage
    journal: Journal
    monitor: Monitor
    reporter: Reporter
    spill_limit: int | None
    """What spills may hold together when they are kept in memory."""

    def phase(self, name: str, **more: Any) -> Phase:
        return Phase(name, self.scheduler, self.journal, self.monitor, self.reporter, **more)

    def work(self, job: Job, budget: Budget, combine: bool = False) -> dict[str, Any]:
        """The arguments that every kind of `Work` takes."""
        return {
            "job": job,
            "budget": budget,
            "storage": self.storage,
            "combine": combine,
            "profile": self.options.profile,
            "known_code": frozenset(self.journal.code) if self.options.keeps_work else None,
        }

    def free(self, spills: list[Spill]) -> None:
        for spill in spills:
            self.storage.store.delete(spill.handle)
            spill.handle = ""  # A handle may be the bytes themselves.
