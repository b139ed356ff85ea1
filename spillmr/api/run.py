"""`spillmr.run`."""

import contextlib
import io
import os
import weakref
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NoReturn, TypeAlias

from spillmr.api.loading import JobRequest, imports_restored
from spillmr.engine.options import Options
from spillmr.errors import UsageError
from spillmr.job import Job, as_job
from spillmr.results.destination import Destination
from spillmr.results.result import Result
from spillmr.workspace import Workspace, cache_root

Paths: TypeAlias = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


def run(
    job: Job | type[Job] | str | os.PathLike[str],
    *inputs: Paths | Mapping[str, Paths],
    params: Mapping[str, Any] | None = None,
    **options: Any,
) -> Result:
    """Run a job and return its result.

    `job` is a `Job`, or a name as on the command line. Each input is a path, a directory, a glob,
    an earlier `Result`, a list of those, or a dict of them by input name. Keyword arguments are
    the command line's options, such as `output="out/"` and `memory="512M"`. Without `output` the
    result is temporary, and is removed when the returned object is. `params` sets fields by name,
    as `--param` does.
    """
    given = os.fspath(job) if isinstance(job, str | os.PathLike) else as_job(job)
    request = JobRequest(given, dict(params or {}))
    arguments = _arguments(inputs, None)
    chosen = Options.of(**({"quiet": True} | options))
    temporary = None
    if chosen.output is None and not chosen.sample:
        temporary = Workspace(chosen.scratch or cache_root())
        chosen.output = os.path.join(temporary.path, "result")
    try:
        statistics = _execute(request, arguments, chosen, durable=temporary is None)
        if chosen.sample or Destination.of(chosen.output).file_format:
            return _NoDirectory(None if chosen.sample else chosen.output, statistics or {})
        result = Result(chosen.output)
    except BaseException:
        if temporary:
            temporary.close()
        raise
    if temporary:
        weakref.finalize(result, temporary.close)
    return result


def _execute(request: JobRequest, arguments: Any, options: Options, durable: bool) -> Any:
    in_workers = isinstance(options.scheduler, str) and options.scheduler != "sequential"
    if in_workers and not options.sample:
        from spillmr.api.launcher import launch

        return launch(request, arguments, options, durable)
    from spillmr.api.session import run_here

    with imports_restored() if isinstance(request.job, str) else contextlib.nullcontext():
        return run_here(request.load(), arguments, options, own_process=False, durable=durable)


def _arguments(given: Any, name: str | None) -> list[tuple[str | None, str]]:
    if isinstance(given, str | os.PathLike):
        return [(name, os.fsdecode(given))]
    if isinstance(given, Mapping):
        return [each for key, paths in given.items() for each in _arguments(paths, key)]
    if isinstance(given, Iterable) and not isinstance(given, bytes | io.IOBase):
        return [each for paths in given for each in _arguments(paths, name)]
    raise UsageError(
        f"an input is a path, not {type(given).__name__}; for other data, define source()"
    )


class _NoDirectory(Result):
    """After a run that wrote one file, or only showed a sample. It has `stats` and `parts`."""

    def __init__(self, path: str | None, statistics: dict[str, Any]) -> None:
        self.path, self._is_file, self._statistics = Path(path or ""), bool(path), statistics

    def __repr__(self) -> str:
        return f"<spillmr.Result in {str(self.path)!r}>" if self._is_file else "<spillmr sample>"

    def __len__(self) -> int:
        if not self._statistics:
            raise UsageError(f"{self.path} was up to date, so its records were not counted")
        return int(self._statistics["result"]["records"])

    @property
    def parts(self) -> list[Path]:
        return [self.path] if self._is_file else []

    @property
    def stats(self) -> dict[str, Any]:
        return self._statistics

    @property
    def manifest(self) -> NoReturn:  # type: ignore[override]
        raise UsageError("only a result directory can be read back; this run wrote none")
