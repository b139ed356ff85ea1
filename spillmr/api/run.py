"""`spillmr.run`."""

import os
from collections.abc import Mapping
from contextlib import nullcontext
from functools import partial
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

from spillmr.api.inputs import Inputs, as_paths, flattened
from spillmr.api.launcher import launcher
from spillmr.api.loading import JobRequest
from spillmr.job.base import Job, as_job
from spillmr.job.options import Options

if TYPE_CHECKING:
    from spillmr.results.read.result import Result


def run(
    job: Job | type[Job] | str | os.PathLike[str],
    *inputs: Inputs | Mapping[str, Inputs],
    params: Mapping[str, Any] | None = None,
    **options: Any,
) -> "Result":
    """Run a job and return its result.

    `job` is a `Job`, or a name as on the command line. Each input is a path, a directory, a glob,
    an earlier `Result`, an Arrow stream such as a DataFrame, a list of those, or a dict of them by
    input name. Keyword arguments are the command line's options, such as `output="out/"` and
    `memory="512M"`. Without `output` the result is temporary: it is removed when the returned
    object is, or at exit if its path was asked for. `params` sets fields by name, as `--param`
    does.
    """
    given = os.fspath(job) if isinstance(job, str | os.PathLike) else as_job(job)
    request = JobRequest(given, dict(params or {}))
    named = flattened(inputs)
    chosen = Options.of(**({"quiet": True} | options))
    in_workers = isinstance(chosen.scheduler, str) and chosen.scheduler != "sequential"
    launches = in_workers and not chosen.publishes_nothing
    paths = [os.fsdecode(each) for _, each in named if isinstance(each, str | PurePath)]
    with launcher(paths) if launches else nullcontext(_run_in_caller) as runner:
        from spillmr.api.outcome import result_of  # While the launcher does its own imports.

        with as_paths(named, chosen) as arguments:
            return result_of(partial(runner, request, arguments), chosen)


def _run_in_caller(request: JobRequest, arguments: Any, options: Options, durable: bool) -> Any:
    from spillmr.api.job_files import imports_restored
    from spillmr.api.session import load_observed, run_here

    with imports_restored() if isinstance(request.job, str) else nullcontext():
        job, used = load_observed(request.load, options.keeps_work)
        return run_here(job, arguments, options, own_process=False, durable=durable, loaded=used)
