"""What can go wrong. Each error carries the command line's exit code."""

import os
import signal
from typing import Any

_PACKAGE_DIRECTORY = os.path.dirname(__file__) + os.sep


class SpillmrError(Exception):
    """A failure whose message is written for the user."""

    exit_code = 1


class UsageError(SpillmrError):
    """The options or the job's definition are wrong."""

    exit_code = 2


class InputError(SpillmrError):
    """An input is missing or cannot be read as asked."""


class JobError(SpillmrError):
    """The job's own code raised, or yielded something that it may not."""


class OutputError(SpillmrError):
    """Scratch or results cannot be written."""


class DamagedError(SpillmrError):
    """A file that spillmr wrote is not as it was written."""


class WorkerError(SpillmrError):
    """A task's process kept dying, or the scheduler failed."""


class MemoryLimitError(SpillmrError):
    """The job cannot go on inside `--memory`."""


class RecordTooLargeError(MemoryLimitError):
    """One record is more than a worker may hold."""


class TimeLimitError(SpillmrError):
    """The run, or one of its tasks, took longer than it was allowed."""


class OutputBusyError(SpillmrError):
    """Another run holds this output."""

    exit_code = 75


class BadRecord(ValueError):
    """Raise this in a mapper to report a record by file, line and cause, with no traceback."""


class BadCells(BadRecord):
    """All the bad cells of one of a batch's columns, so that nobody need search for them."""

    def __init__(self, rows: Any, causes: Any, size: int) -> None:
        """Numpy arrays of the rows, in order, and of their causes; and the column's length."""
        super().__init__(rows, causes, size)
        self.rows, self.causes, self.size = rows, causes, size

    def __str__(self) -> str:
        return str(self.causes[0])


class TooDeepError(JobError, BadRecord):
    """A value is nested too deeply to be stored. From a mapper, that is its record's fault."""


class Interrupted(KeyboardInterrupt):
    """A signal asked the run to stop."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.exit_code = 128 + signal_number


def is_engine_file(filename: str) -> bool:
    return filename.startswith((_PACKAGE_DIRECTORY, "<frozen ", "<spillmr"))


def user_failure(error: BaseException, where: str) -> BaseException:
    """Turn what a job's code raised into a `JobError` whose traceback shows only that code."""
    import traceback

    is_ours = isinstance(error, SpillmrError) and type(error).__module__.startswith("spillmr.")
    if is_ours or isinstance(error, KeyboardInterrupt):
        return error
    if isinstance(error, RuntimeError) and isinstance(error.__cause__, StopIteration):
        error = error.__cause__
    report = traceback.TracebackException.from_exception(error)
    own_frames = [frame for frame in report.stack if not is_engine_file(frame.filename)]
    if own_frames or isinstance(error, SyntaxError):  # That names its own file and line.
        report.stack = traceback.StackSummary.from_list(own_frames)
    return JobError(f"{where}\n{''.join(report.format()).rstrip()}")


def brief(value: object, limit: int = 80) -> str:
    """A repr that is short enough for a message."""
    text = repr(value[: limit + 1] if isinstance(value, str | bytes) else value)
    return text if len(text) <= limit else text[: limit - 3] + "..."


def printable(value: Any) -> Any:
    """A file's name may hold bytes that JSON cannot."""
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value


def describe_exit(code: int | None) -> str:
    if code is None or code >= 0:
        return f"exited with status {code}"
    name = signal.Signals(-code).name if -code in list(signal.Signals) else f"signal {-code}"
    hint = " (the system may be out of memory)" if name == "SIGKILL" else ""
    return f"was killed by {name}{hint}"
