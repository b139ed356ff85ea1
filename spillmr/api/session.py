"""Running a job in this process, with its progress and messages on standard error."""

from collections.abc import Callable
from typing import Any

from spillmr.display.reporter import ConsoleReporter
from spillmr.engine import process
from spillmr.engine.driver import Request, execute
from spillmr.engine.listing import Arguments
from spillmr.engine.options import Options
from spillmr.job import Job


def run_here(
    job: Job,
    inputs: Arguments,
    options: Options,
    *,
    own_process: bool,
    durable: bool = True,
    write: Callable[[Any], None] | None = None,
) -> dict[str, Any] | None:
    if own_process:
        process.after_imports()
    reporter = ConsoleReporter(options, write)
    statistics = execute(Request(job, inputs, options, reporter, own_process, write, durable))
    reporter.done(statistics)
    return statistics
