"""Run a command, and measure its wall time and the memory of all its processes together.

Reading a process's PSS makes the kernel walk its page tables, which takes milliseconds. So the
sampler rests in proportion to what each sample cost: timed runs give it 1% of one core, and runs
that exist to find the peak give it a third.
"""

import os
import shlex
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

Command = Sequence[str | Path]

SPARSE, DENSE = 0.01, 0.33
SCRIPTS = Path(__file__).resolve().parents[1]


class RunError(Exception):
    """A program failed or gave a wrong result."""

    def __init__(self, summary: str, details: str = "") -> None:
        super().__init__(summary)
        self.details = details or summary


@dataclass
class Measurement:
    seconds: float = 0.0
    peak_pss: int = 0
    peak_scratch: int = 0


def shell(script: str, *arguments: str | Path) -> Command:
    """A pipeline that sees ``arguments`` as $1, $2..., and compares bytes in any locale."""
    return ["env", "LC_ALL=C", "bash", "-o", "pipefail", "-c", script, "bash", *arguments]


def summed_pss(root: int) -> int:
    """Bytes in memory for a process and its descendants, with each shared page counted once."""
    total = 0
    with suppress(psutil.NoSuchProcess):
        for pid in [root, *(child.pid for child in psutil.Process(root).children(recursive=True))]:
            with suppress(FileNotFoundError, ProcessLookupError, PermissionError):
                rollup = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
                total += sum(int(ln.split()[1]) * 1024 for ln in rollup if ln.startswith("Pss:"))
    return total


def allocated(directory: Path) -> int:
    """Bytes on disk under ``directory``, while files come and go."""
    total = 0
    for parent, _, names in os.walk(directory):
        for name in names:
            with suppress(FileNotFoundError):
                total += os.lstat(os.path.join(parent, name)).st_blocks * 512
    return total


@contextmanager
def started(command: Command, **streams: Any) -> Iterator[subprocess.Popen[bytes]]:
    """Start a process group. On the way out, SIGKILL whatever is left of it."""
    search_path = os.pathsep.join(filter(None, [str(SCRIPTS), os.environ.get("PYTHONPATH")]))
    with subprocess.Popen(
        command,
        env=os.environ | {"PYTHONPATH": search_path},
        stdin=subprocess.DEVNULL,
        start_new_session=True,
        **streams,
    ) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@contextmanager
def checked(command: Command, stdout: Any) -> Iterator[subprocess.Popen[bytes]]:
    """Like ``started``, but wait for the command, and raise ``RunError`` if it fails."""
    with tempfile.TemporaryFile() as errors:
        with started(command, stdout=stdout, stderr=errors) as process:
            yield process
            status = process.wait()
        if status:
            errors.seek(0)
            tail = errors.read().decode(errors="replace").strip().splitlines()[-12:]
            cause = tail[-1] if tail else "no message"
            details = "\n".join([f"$ {shlex.join(map(str, command))}", *tail])
            raise RunError(f"exit {status}: {cause}", details)


def output_of(command: Command) -> str:
    with checked(command, subprocess.PIPE) as process:
        assert process.stdout
        return process.stdout.read().decode()


@contextmanager
def sampling(sample: Callable[[], None], share: float) -> Iterator[None]:
    """Call ``sample`` again and again in a thread that uses ``share`` of one core."""
    done = threading.Event()

    def loop() -> None:
        rest = 0.02
        while not done.wait(rest):
            before = time.thread_time()
            sample()
            rest = max((time.thread_time() - before) * (1 / share - 1), 0.005)

    thread = threading.Thread(target=loop)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def measure(
    command: Command,
    *,
    share: float = SPARSE,
    stdout: Path | None = None,
    scratch: Path | None = None,
) -> Measurement:
    result = Measurement()

    def sample() -> None:
        result.peak_pss = max(result.peak_pss, summed_pss(process.pid))
        if scratch:
            result.peak_scratch = max(result.peak_scratch, allocated(scratch))

    with open(stdout or os.devnull, "wb") as sink:
        start = time.perf_counter()
        with checked(command, sink) as process, sampling(sample, share):
            process.wait()
            result.seconds = time.perf_counter() - start
    return result
