"""Watching what a run holds in memory and in scratch, at a small and bounded cost."""

import contextlib
import os
import time

from spillmr.job.base import Job
from spillmr.schedulers.events import Reporter
from spillmr.system.machine import memory_of_forks, proportional_memory
from spillmr.system.objects.urls import is_url
from spillmr.system.units import format_size
from spillmr.tasks.stage import is_built_in
from spillmr.tasks.task import Report, Task

_SHARE_OF_TIME = 0.01
_LEAST_INTERVAL = 0.25
_UNDERESTIMATE = 4
"""A report's `bulkiest` is one task's, and leaves out the copies that were made of it."""


class Monitor:
    def __init__(
        self, memory: int, scratch: str, reporter: Reporter, own_process: bool, jobs: list[Job]
    ) -> None:
        self.peak_memory = self.peak_scratch = self.scratch_in_use = 0
        self.memory, self._scratch, self._reporter = memory, scratch, reporter
        self._own_process, self._jobs = own_process, jobs
        self._due = time.monotonic() + _LEAST_INTERVAL
        self._largest, self._bulkiest = "", (0, "")

    def sample(self, workers: dict[int, Task | None], now_or_never: bool = False) -> None:
        began = time.monotonic()
        workers = {} if os.getpid() in workers else workers
        # A task that ran in this process reports its peak anyway.
        if began < self._due and not (now_or_never and workers):
            return
        holders = {"the main process": proportional_memory(os.getpid())}
        for pid, held in memory_of_forks(workers, self.memory - sum(holders.values())).items():
            holders[task.name if (task := workers[pid]) else f"idle worker {pid}"] = held
        self.note(max(holders, key=holders.__getitem__), sum(holders.values()))
        self.sample_scratch()
        self._due = began + max((time.monotonic() - began) / _SHARE_OF_TIME, _LEAST_INTERVAL)

    def sample_scratch(self) -> None:
        if not is_url(self._scratch):
            # A task may remove a file meanwhile.
            with contextlib.suppress(OSError), os.scandir(self._scratch) as entries:
                self.scratch_in_use = sum(entry.stat().st_size for entry in entries)
        self.peak_scratch = max(self.peak_scratch, self.scratch_in_use)

    def count_scratch(self, change: int) -> None:
        """An object store is not looked at, since that takes requests: its runs are added up."""
        if is_url(self._scratch):
            self.scratch_in_use = max(self.scratch_in_use + change, 0)
            self.sample_scratch()

    def note(self, largest: str, held: int) -> None:
        """The run held at least this much, and `largest` the most of it."""
        if held > self.peak_memory:
            if self.peak_memory <= self.memory < held:
                self._reporter.log(f"over --memory, most of it in {largest}")
            self.peak_memory, self._largest = held, largest

    def consider(self, report: Report) -> None:
        """Learn from a finished task what, other than the job's code, may have taken the memory."""
        self._bulkiest = max(self._bulkiest, report.bulkiest)
        self.count_scratch(sum(spill.size for spill in report.spills))

    def conclude(self) -> None:
        """Warn if the ceiling was passed. Only now is the peak known."""
        if self.peak_memory > self.memory and self._own_process:
            self._reporter.stop()
            self._reporter.warn(
                f"the job held {format_size(self.peak_memory)}, over --memory "
                f"{format_size(self.memory)}; most of it in {self._largest}. {self._cause()}"
            )

    def _cause(self) -> str:
        taken, what = self._bulkiest
        if taken * _UNDERESTIMATE >= self.peak_memory - self.memory:
            return f"The likely cause is {what}; raise --memory"
        if all(map(is_built_in, self._jobs)):
            return "This input needs more than spillmr planned for; raise --memory"
        return "spillmr bounds its own buffers, but not what the job's own code keeps"
