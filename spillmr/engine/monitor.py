"""Watching what a run holds in memory and in scratch, at a small and bounded cost."""

import contextlib
import os
import time

from spillmr.engine.events import Reporter
from spillmr.engine.machine import proportional_memory
from spillmr.engine.tasks import Task
from spillmr.units import format_size

_SHARE_OF_TIME = 0.01
_LEAST_INTERVAL = 0.25


class Monitor:
    def __init__(self, memory: int, scratch: str, reporter: Reporter, own_process: bool) -> None:
        self.peak_memory = self.peak_scratch = self.scratch_in_use = 0
        self.memory, self._scratch, self._reporter = memory, scratch, reporter
        self._own_process = own_process
        self._due = time.monotonic() + _LEAST_INTERVAL
        self._warned = False

    def sample(self, workers: dict[int, Task | None], now_or_never: bool = False) -> None:
        began = time.monotonic()
        if began < self._due and not now_or_never:
            return
        holders = {"the main process": proportional_memory(os.getpid())}
        for pid, task in workers.items():
            holders[task.name if task else f"idle worker {pid}"] = proportional_memory(pid)
        self.note(max(holders, key=holders.__getitem__), sum(holders.values()))
        self.sample_scratch()
        self._due = began + max((time.monotonic() - began) / _SHARE_OF_TIME, _LEAST_INTERVAL)

    def sample_scratch(self) -> None:
        # A task may remove a file meanwhile.
        with contextlib.suppress(OSError), os.scandir(self._scratch) as entries:
            self.scratch_in_use = sum(entry.stat().st_size for entry in entries)
        self.peak_scratch = max(self.peak_scratch, self.scratch_in_use)

    def note(self, largest: str, held: int) -> None:
        """The run held at least this much, and `largest` the most of it."""
        self.peak_memory = max(self.peak_memory, held)
        if held > self.memory and self._own_process and not self._warned:
            self._warned = True
            self._reporter.warn(
                f"the job held {format_size(held)}, over --memory {format_size(self.memory)}; "
                f"most of it in {largest}. spillmr bounds its own buffers, "
                "but not what the job's own code keeps"
            )
