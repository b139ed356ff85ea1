"""A run as seen from standard error: bars on a terminal, log lines if asked, else silence."""

import sys
import time
from typing import TYPE_CHECKING, Any

from spillmr.display.terminal import harmless, one_line
from spillmr.errors import brief
from spillmr.job.options import Options
from spillmr.schedulers.events import Reporter

if TYPE_CHECKING:
    from spillmr.display.progress import ProgressBars

_SECONDS_BEFORE_BARS = 0.3
"""A shorter job would only flicker, and would pay for importing rich."""


class ConsoleReporter(Reporter):
    def __init__(self, options: Options, write: Any = None) -> None:
        """`write` takes the bytes of a sample; by default it is printed."""
        self._options, self._write = options, write
        self._interactive = sys.stderr.isatty() and not (options.quiet or options.sample)
        # Bars would be in the way of log lines, or of a debugger's prompt.
        self._wants_bars = (
            self._interactive and not options.verbose and options.scheduler != "sequential"
        )
        self._bars: ProgressBars | None = None
        self._began = time.monotonic()
        self._phase: tuple[str, int | None, bool, float] | None = None
        self._stage = ""

    def phase(self, name: str, total: int | None, in_bytes: bool) -> None:
        self.log(f"{name}: started")
        self._phase = name, total, in_bytes, time.monotonic()
        if self._bars:
            self._bars.phase(*self._phase)

    def advance(self, done: float, spilled: int) -> None:
        due = self._wants_bars and time.monotonic() - self._began >= _SECONDS_BEFORE_BARS
        if due and self._phase and not self._bars:
            from spillmr.display.progress import ProgressBars

            self._bars = ProgressBars()
            self._bars.phase(*self._phase)
        if self._bars:
            self._bars.advance(done, spilled)

    def stop(self) -> None:
        self._phase = None
        if self._bars:
            self._bars.stop()
            self._bars = None

    def _say(self, text: str) -> None:
        if self._bars:
            self._bars.say(text)
        else:
            print(text, file=sys.stderr, flush=True)

    def log(self, message: str) -> None:
        if self._options.verbose:
            self._say(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {one_line(message)}")

    def warn(self, message: str) -> None:
        self._say(f"spillmr: {harmless(message)}")

    def sampled(self, stage: str, pairs: list[tuple[Any, Any]]) -> None:
        lines = [f"{stage}:"] * (stage != self._stage)
        lines += [
            f"  {one_line(brief(key, 200))} -> {one_line(brief(value, 200))}"
            for key, value in pairs
        ]
        self._stage = stage
        self.show("".join(line + "\n" for line in lines))

    def show(self, text: str) -> None:
        if self._write:
            self._write(text.encode(errors="surrogateescape"))
        else:
            print(text, end="", flush=True)

    def done(self, statistics: dict[str, Any] | None) -> None:
        """`statistics` is None if the result was up to date."""
        options = self._options
        if options.explain or not (self._interactive or options.stats or options.profile):
            return
        from spillmr.display import statistics as views

        if statistics is None:
            if self._interactive or options.stats:
                self._say(f"Nothing has changed; {one_line(options.output)} is up to date.")
        elif options.stats:
            self._say(views.report(statistics, sys.stderr))
        elif options.profile:
            self._say(views.profile(statistics, sys.stderr))
        else:
            self._say(views.summary(statistics, options.output))
