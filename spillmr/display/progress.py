"""The progress bars. They are drawn only when told to, since a thread would make forking unsafe."""

import math
import time
from collections import deque
from dataclasses import dataclass, field
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn

from spillmr.display.terminal import one_line
from spillmr.system.units import format_size

_SECONDS_BETWEEN_FRAMES = 0.1
_RECENT_FRAMES = 100


def _clock(seconds: float) -> str:
    minutes, rest = divmod(math.ceil(seconds), 60)
    return (
        f"{minutes // 60}:{minutes % 60:02}:{rest:02}" if minutes >= 60 else f"{minutes}:{rest:02}"
    )


def _rounded(count: float) -> str:
    for suffix, unit in (("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if count >= unit:
            return f"{count / unit:.1f}{suffix}"
    return f"{count:.0f}"


@dataclass
class _Bar:
    task: TaskID
    total: int | None
    in_bytes: bool
    began: float
    done: float = 0.0
    spilled: int = 0
    recent: deque[tuple[float, float]] = field(default_factory=lambda: deque(maxlen=_RECENT_FRAMES))

    def speed(self, now: float) -> float:
        """Over recent frames, so it falls in a stall and forgets the tasks that were reused."""
        then, done_then = self.recent[0] if self.recent else (self.began, 0.0)
        self.recent.append((now, self.done))
        return max(self.done - done_then, 0) / max(now - then, 1e-3)

    def amount(self, count: float) -> str:
        return format_size(count) if self.in_bytes else f"{_rounded(count)} records"

    def fields(self, speed: float, timing: str) -> dict[str, Any]:
        spilled = f"{format_size(self.spilled)} spilled" if self.spilled or self.in_bytes else ""
        return {"rate": f"{self.amount(speed)}/s", "timing": timing, "spilled": spilled}


class ProgressBars:
    """A line for each phase: its bar, percent, throughput, time left and bytes spilled."""

    def __init__(self) -> None:
        self._progress = Progress(
            TextColumn("{task.description:<6}", style="bold", markup=False),
            BarColumn(bar_width=22),
            TaskProgressColumn(),
            TextColumn("{task.fields[rate]:>16}"),
            TextColumn("{task.fields[timing]:>11}", style="progress.remaining"),
            TextColumn("{task.fields[spilled]:>16}"),
            console=Console(stderr=True),
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._progress.start()
        self._bar: _Bar | None = None
        self._drawn = 0.0

    def phase(self, name: str, total: int | None, in_bytes: bool, began: float) -> None:
        if (bar := self._bar) is not None:
            seconds = max(began - bar.began, 1e-3)
            fields = bar.fields(bar.done / seconds, f"took {_clock(seconds)}")
            self._progress.update(bar.task, total=1, completed=1, **fields)
        task = self._progress.add_task(one_line(name), total=total, rate="", timing="", spilled="")
        self._bar = _Bar(task, total, in_bytes, began)

    def advance(self, done: float, spilled: int) -> None:
        now, bar = time.monotonic(), self._bar
        assert bar is not None
        bar.done, bar.spilled = done, spilled
        if now - self._drawn < _SECONDS_BETWEEN_FRAMES:
            return
        self._drawn = now
        speed = bar.speed(now)
        if bar.total is None:
            timing = f"{bar.amount(done)} read"
        else:
            timing = f"{_clock(max(bar.total - done, 0) / speed)} left" if speed else ""
        self._progress.update(bar.task, completed=done, refresh=True, **bar.fields(speed, timing))

    def say(self, line: str) -> None:
        self._progress.console.print(
            line, markup=False, highlight=False, emoji=False, soft_wrap=True
        )

    def stop(self) -> None:
        self._progress.stop()
