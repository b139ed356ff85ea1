"""What `spillmr.run` returns, and where a result with no output of its own lives."""

import contextlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from spillmr.api.temporary import TemporaryFolder
from spillmr.errors import UsageError
from spillmr.job.options import Options
from spillmr.results.publishing.destination import Destination
from spillmr.results.read.result import Result, absolute, path_or_url
from spillmr.system.workspace import local_root


def result_of(execute: Callable[[Options, bool], Any], options: Options) -> Result:
    """`execute` is given the options and whether the result must be durable. It runs the job."""
    if options.publishes_nothing:
        return _NoDirectory(None, execute(options, True) or {})
    if options.output is not None:
        statistics = execute(options, True)
        if Destination.of(options.output).file_format:
            return _NoDirectory(options.output, statistics or {})
        return Result(options.output)
    with contextlib.ExitStack() as cleanup:
        folder = TemporaryFolder(local_root(options.scratch))
        cleanup.callback(folder.remove)
        options.output = os.path.join(folder.path, "result")
        execute(options, False)
        result = TemporaryResult(options.output, folder)
        cleanup.pop_all()
        return result


class TemporaryResult(Result):
    """It goes with this object, unless its path was given out: a string holds no reference."""

    def __init__(self, path: str, folder: TemporaryFolder) -> None:
        super().__init__(path)
        self._folder, self._is_spared = folder, False

    def __reduce__(self) -> tuple[Any, ...]:
        return Result, (self.path,)

    def __fspath__(self) -> str:
        return str(self.path)

    @property
    def path(self) -> Path:
        if not self._is_spared:
            self._is_spared = True
            self._folder.spare()
        return super().path

    def close(self) -> None:
        self._folder.remove()


class _NoDirectory(Result):
    """After a run that wrote one file, or only showed a sample. It has `stats` and `parts`."""

    def __init__(self, path: str | None, statistics: dict[str, Any]) -> None:
        self._path, self._file = path_or_url(path or ""), absolute(path or "")
        self._is_file, self._statistics = bool(path), statistics

    def __repr__(self) -> str:
        return f"<spillmr.Result in {str(self.path)!r}>" if self._is_file else "<spillmr sample>"

    def __len__(self) -> int:
        if not self._statistics:
            why = f"{self.path} was up to date" if self._is_file else "the job was only explained"
            raise UsageError(f"{why}, so its records were not counted")
        return int(self._statistics["result"]["records"])

    @property
    def location(self) -> str:
        if not self._is_file:
            raise UsageError("this run wrote no result, so there is nothing to read")
        return self._file

    @property
    def parts(self) -> list[Path]:
        return [self.path] if self._is_file else []

    @property
    def stats(self) -> dict[str, Any]:
        return self._statistics

    @property
    def manifest(self) -> NoReturn:  # type: ignore[override]
        raise UsageError("only a result directory can be read back; this run wrote none")
