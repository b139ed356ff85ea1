"""Telling an input that has only grown from one that was rewritten while the job ran.

Listing notes a file's inode, size and times, and a hash of a *sample* of its bytes. While the
times stand, one `stat` shows that nothing has changed. Once they move, the sample decides:

    the sample differs           rewritten
    it agrees, in a longer file  grown
    it agrees, at the same size  a new mode or owner, if the time of modification stands; else
                                 touched or edited, which only a sample of the whole file can tell
"""

import contextlib
import fcntl
import os
import signal
import sys
import time
from collections.abc import Iterable

from xxhash import xxh3_64_intdigest

from spillmr.errors import InputError
from spillmr.inputs.reading import InputFile
from spillmr.system.units import KIB, MIB

_EDGE = 4 * KIB
"""The sample of a file that is not hashed whole is this much from each end."""
_HASHED_WHOLE = 8 * MIB
"""For a whole run, so that listing stays quick."""
_STEP = 256 * KIB
_HASH_MASK = (1 << 60) - 1  # Python keeps that many bits in a smaller object.
_TIME_BITS = 64
_MOMENT = 0.02
_QUIET_SECONDS = 2.0
"""How long a writer may pause in the middle of a line."""


def stamp_of(status: os.stat_result) -> int:
    """Both times in one number, which takes less memory than two."""
    return (status.st_mtime_ns << _TIME_BITS) + status.st_ctime_ns


class Sampler:
    """Takes the samples of one run's files."""

    def __init__(self) -> None:
        self._allowance = _HASHED_WHOLE

    def take(self, file: InputFile) -> None:
        file.sampled_whole = file.size <= max(self._allowance, 2 * _EDGE)
        self._allowance -= file.size * file.sampled_whole
        descriptor = os.open(file.path, os.O_RDONLY)
        try:
            file.sample = _sample(file, descriptor)
        finally:
            os.close(descriptor)


def _sample(file: InputFile, descriptor: int) -> int:
    if not file.sampled_whole:
        ends = os.pread(descriptor, _EDGE, 0) + os.pread(descriptor, _EDGE, file.size - _EDGE)
        return xxh3_64_intdigest(ends) & _HASH_MASK
    value = 0
    for offset in range(0, file.size, _STEP):
        value = xxh3_64_intdigest(
            os.pread(descriptor, min(file.size - offset, _STEP), offset), value
        )
    return value & _HASH_MASK


class ChangeGuard:
    """An open input, to be checked after each read."""

    def __init__(self, file: InputFile, descriptor: int) -> None:
        self._file, self._descriptor = file, descriptor
        self._accepted = file.inode, file.size, file.stamp

    def check(self) -> None:
        """Raise unless the bytes that were listed are still there."""
        status = os.fstat(self._descriptor)
        if (state := _state_of(status)) != self._accepted:
            if change := self._change(status):
                raise InputError(f"{self._file.path} was {change} while the job was running")
            self._accepted = state

    def _change(self, status: os.stat_result) -> str | None:
        file = self._file
        if status.st_ino != file.inode:
            return "replaced"
        if status.st_size < file.size:
            return "cut short"
        if _sample(file, self._descriptor) != file.sample:
            return "rewritten"
        is_modified = status.st_mtime_ns != file.stamp >> _TIME_BITS
        if is_modified and status.st_size == file.size and not file.sampled_whole:
            time.sleep(_MOMENT)  # An append sets the time first, and the size after.
            if os.fstat(self._descriptor).st_size <= file.size:
                return "rewritten or touched"
        return None

    def next_byte(self, inside_a_line: bool) -> bytes:
        """The first byte added since the file was listed, if any. A busy writer is waited for."""
        while inside_a_line and not self._has_grown():
            inside_a_line = self._is_fresh() and _may_have_a_writer(self._descriptor)
            if inside_a_line:
                time.sleep(_MOMENT)
            self.check()
        return os.pread(self._descriptor, 1, self._file.size) if self._has_grown() else b""

    def _has_grown(self) -> bool:
        return self._accepted[1] > self._file.size

    def _is_fresh(self) -> bool:
        return abs(time.time() - (self._file.stamp >> _TIME_BITS) / 1e9) < _QUIET_SECONDS


def _state_of(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_ino, status.st_size, stamp_of(status)


def _may_have_a_writer(descriptor: int) -> bool:
    """Linux grants a file's owner a read lease only if nobody has the file open for writing."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            # A writer that came in this instant would raise SIGIO, which kills; this is ignored.
            fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
            return False
    return True


def check_unchanged(files: Iterable[InputFile]) -> None:
    """A last look at inputs that have been read. One that is simply gone by now does no harm."""
    for file in files:
        if file.kind != "file":
            continue
        with contextlib.suppress(OSError):
            if _state_of(os.stat(file.location)) != (file.inode, file.size, file.stamp):
                descriptor = os.open(file.location, os.O_RDONLY | os.O_NONBLOCK)
                try:
                    ChangeGuard(file, descriptor).check()
                finally:
                    os.close(descriptor)
