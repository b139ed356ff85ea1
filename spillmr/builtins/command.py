"""Running a shell command as a filter: fed and drained at once, and never left behind."""

import contextlib
import fcntl
import os
import re
import select
import subprocess
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from spillmr.errors import JobError, describe_exit
from spillmr.fs import write_all
from spillmr.units import KIB, MIB

_COUNTER = re.compile(rb"^reporter:counter:([^,\n]*),([^\n]*),\s*(-?\d+)\s*?$", re.MULTILINE)
_REPORT = re.compile(rb"^reporter:.*\n", re.MULTILINE)
_LAST_LINES = 10


@dataclass
class Command:
    role: str
    text: str
    directory: str
    environment: dict[str, str]
    count: Callable[[str, int], None]
    echo: bool
    """Whether its standard error is passed on, and not only shown if it fails."""

    def filter(self, chunks: Iterator[Any]) -> Iterator[bytes]:
        """The command's output, in pieces of whole lines, given these chunks as its input."""
        self._partial_error = self._last_errors = b""
        with contextlib.ExitStack() as stack:
            # We keep the reading end too, to see afterwards whether any input was left unread.
            reading, writing = (
                stack.enter_context(open(fd, mode, 0))
                for fd, mode in zip(os.pipe(), ("rb", "wb"), strict=True)
            )
            child = self._start(reading, stack)
            fed_all = yield from self._pump(child, writing, chunks)
            writing.close()
            self._note_errors(b"\n")
            if child.wait():
                raise self._failure(describe_exit(child.returncode))
            if not fed_all or reading.read(1):
                raise self._failure("stopped before it had read all its input")

    def _start(self, stdin: Any, stack: contextlib.ExitStack) -> subprocess.Popen[bytes]:
        # However this process ends, the guard's input closes, and it kills the command's group.
        guard = subprocess.Popen(
            "read _; kill -9 0", shell=True, stdin=subprocess.PIPE, process_group=0
        )
        try:
            child = subprocess.Popen(
                self.text,
                shell=True,
                cwd=self.directory,
                env=os.environ | self.environment,
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                process_group=guard.pid,
            )
            stack.enter_context(child)
        finally:
            stack.enter_context(guard)
        return child

    def _pump(self, child: subprocess.Popen[bytes], stdin: Any, chunks: Iterator[Any]) -> Any:
        assert child.stdout and child.stderr
        out, errors, feed = child.stdout.fileno(), child.stderr.fileno(), stdin.fileno()
        os.set_blocking(feed, False)
        for pipe in (feed, out):
            with contextlib.suppress(OSError, AttributeError):  # Only Linux can, and within limits.
                fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, MIB)
        poller, draining = select.poll(), {out, errors}
        for pipe, event in ((out, select.POLLIN), (errors, select.POLLIN), (feed, select.POLLOUT)):
            poller.register(pipe, event)
        unsent, held = memoryview(b""), bytearray()
        while draining or (not stdin.closed and child.poll() is None):
            events, before = poller.poll(None if draining else 50), len(held)
            for pipe, _ in events:
                if pipe != feed:
                    if not (data := os.read(pipe, MIB)):
                        poller.unregister(pipe)
                        draining.remove(pipe)
                    if pipe == out:
                        held.extend(data)
                    else:
                        self._note_errors(data)
                elif unsent or (unsent := memoryview(next(filter(len, chunks), b""))):
                    unsent = unsent[os.write(feed, unsent) :]
                else:
                    poller.unregister(feed)
                    stdin.close()
            if 0 < len(held) - before < 16 * KIB and len(events) == 1:
                time.sleep(0.002)  # An unbuffered command would wake us for every line.
            if len(held) >= 512 * KIB and (end := held.rfind(b"\n") + 1):
                yield bytes(held[:end])
                del held[:end]
        if held:
            yield bytes(held if held.endswith(b"\n") else held + b"\n")
        return stdin.closed or not (unsent or next(filter(len, chunks), None) is not None)

    def _note_errors(self, data: bytes) -> None:
        lines, newline, rest = (self._partial_error + data).rpartition(b"\n")
        lines, self._partial_error = lines + newline, rest[-64 * KIB :]
        if b"reporter:" in lines:
            for group, name, amount in _COUNTER.findall(lines):
                self.count(b".".join([group, name]).decode(errors="replace"), int(amount))
            lines = _REPORT.sub(b"", lines)
        if self.echo and lines.strip():
            write_all(2, lines)
        self._last_errors = (self._last_errors + lines)[-4 * KIB :]

    def _failure(self, what: str) -> JobError:
        last = self._last_errors.decode(errors="replace").strip().splitlines()[-_LAST_LINES:]
        source = self.environment.get("mapreduce_map_input_file")
        on = f" on {source}" if source else ""
        return JobError("\n  ".join([f"the {self.role} `{self.text}` {what}{on}", *last]))
