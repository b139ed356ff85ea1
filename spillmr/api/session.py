"""Running a job in this process, with its progress and messages on standard error."""

from collections.abc import Callable
from typing import Any

from spillmr.display.reporter import ConsoleReporter
from spillmr.engine.driver import Request, execute
from spillmr.job.arguments import Arguments
from spillmr.job.base import Job
from spillmr.job.options import Options
from spillmr.reuse.uses import Uses
from spillmr.system import process


def load_observed(load: Callable[[], Job], keeps_work: bool) -> tuple[Job, Uses]:
    """The job, and what loading it used. Observing has a cost that lasts, so only when needed."""
    if not keeps_work:
        return load(), {}
    from spillmr.reuse.observer import Observer

    with (observer := Observer()).observing():
        return load(), observer.uses()


def run_here(
    job: Job,
    inputs: Arguments,
    options: Options,
    *,
    own_process: bool,
    write: Callable[[Any], None] | None = None,
    **more: Any,
) -> dict[str, Any] | None:
    """`more` are the other fields of a `Request`."""
    if own_process:
        process.after_imports()
    reporter = ConsoleReporter(options, write)
    request = Request(job, inputs, options, reporter, own_process, write, **more)
    statistics = execute(request)
    reporter.done(statistics)
    return statistics
