"""The progress bars. They are drawn only when told to, since a thread would make forking unsafe."""

import time

from rich.console import Console
from rich.progress import (
    BarColumn,
    Progress,
    TaskID,
    TaskProgressColumn,
    TextColumn,
    TimeRemainingColumn,
)

from spillmr.display.terminal import one_line
from spillmr.units import format_size

_SECONDS_BETWEEN_FRAMES = 0.1


class ProgressBars:
    def __init__(self) -> None:
        self._progress = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=24),
            TaskProgressColumn(),
            TextColumn("{task.fields[rate]}"),
            TimeRemainingColumn(compact=True, elapsed_when_finished=True),
            TextColumn("{task.fields[spilled]}"),
            console=Console(stderr=True),
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._progress.start()
        self._bar: TaskID | None = None
        self._in_bytes = False
        self._began = self._drawn = 0.0

    def phase(self, name: str, total: int | None, in_bytes: bool) -> None:
        if self._bar is not None:
            self._progress.update(self._bar, total=1, completed=1)
        self._bar = self._progress.add_task(one_line(name), total=total, rate="", spilled="")
        self._in_bytes, self._began = in_bytes, time.monotonic()

    def advance(self, done: float, spilled: int) -> None:
        now = time.monotonic()
        if self._bar is None or now - self._drawn < _SECONDS_BETWEEN_FRAMES:
            return
        self._drawn, speed = now, done / max(now - self._began, 1e-3)
        self._progress.update(
            self._bar,
            completed=done,
            rate=f"{format_size(speed)}/s" if self._in_bytes else f"{speed:,.0f} records/s",
            spilled=f"{format_size(spilled)} spilled" if spilled or self._in_bytes else "",
            refresh=True,
        )

    def say(self, line: str) -> None:
        self._progress.console.print(
            line, markup=False, highlight=False, emoji=False, soft_wrap=True
        )

    def stop(self) -> None:
        self._progress.stop()
