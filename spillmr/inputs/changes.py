"""Telling an input that has only grown from one that was rewritten while the job ran.

Listing notes a file's size and version, and a hash of a *sample* of its bytes. While the version
stands, nothing has changed. Once it moves, the sample decides:

    the sample differs           rewritten
    it agrees, in a longer file  grown
    it agrees, at the same size  a new mode or owner, if the file system says so; else touched or
                                 edited, which only a sample of the whole file can tell

An object needs none of that: it cannot grow, and a read of it fails unless it has its listed ETag.
"""

import contextlib
import time
from collections.abc import Iterable

from xxhash import xxh3_64_intdigest

from spillmr.errors import InputError
from spillmr.inputs.reading import InputFile, ObjectFile
from spillmr.system.files import OpenFile, Status, file_system_of
from spillmr.system.units import KIB, MIB

_EDGE = 4 * KIB
"""The sample of a file that is not hashed whole is this much from each end."""
_HASHED_WHOLE = 8 * MIB
"""For a whole run, so that listing stays quick."""
_STEP = 256 * KIB
_HASH_MASK = (1 << 60) - 1  # Python keeps that many bits in a smaller object.
_MOMENT = 0.02


class Sampler:
    """Takes the samples of one run's files."""

    def __init__(self) -> None:
        self._allowance = _HASHED_WHOLE

    def take(self, file: InputFile, opened: OpenFile) -> None:
        file.sampled_whole = file.size <= 2 * _EDGE or file.size <= self._allowance
        self._allowance -= file.size * file.sampled_whole
        file.sample = _sample(file, opened)


def _sample(file: InputFile, opened: OpenFile) -> int:
    if not file.sampled_whole:
        ends = opened.read_at(0, _EDGE) + opened.read_at(file.size - _EDGE, _EDGE)
        return xxh3_64_intdigest(ends) & _HASH_MASK
    value = 0
    for offset in range(0, file.size, _STEP):
        value = xxh3_64_intdigest(opened.read_at(offset, min(file.size - offset, _STEP)), value)
    return value & _HASH_MASK


class ChangeGuard:
    """An open input, to be checked after each read."""

    def __init__(self, file: InputFile, opened: OpenFile) -> None:
        self._file, self._opened = file, opened
        self._accepted, self._has_grown = file.version, False

    def check(self) -> None:
        """Raise unless the bytes that were listed are still there."""
        status = self._opened.status()
        if status.version != self._accepted:
            if harm := self._harm(status):
                raise changed(self._file, harm)
            self._accepted, self._has_grown = status.version, status.size > self._file.size

    def _harm(self, status: Status) -> str | None:
        file = self._file
        if (change := status.change_since(file.version)) == "replaced":
            return "replaced"
        if status.size < file.size:
            return "cut short"
        if _sample(file, self._opened) != file.sample:
            return "rewritten"
        if change == "written" and status.size == file.size and not file.sampled_whole:
            time.sleep(_MOMENT)  # An append changes the version first, and the size after.
            if self._opened.status().size <= file.size:
                return "rewritten or touched"
        return None

    def next_byte(self, inside_a_line: bool) -> bytes:
        """The first byte added since the file was listed, if any. A busy writer is waited for."""
        waits = inside_a_line
        while waits and not self._has_grown:
            if waits := self._opened.is_being_written(self._file.version):
                time.sleep(_MOMENT)
            self.check()
        return self._opened.read_at(self._file.size, 1) if self._has_grown else b""


def guard_of(file: InputFile, opened: OpenFile) -> ChangeGuard | None:
    return ChangeGuard(file, opened) if file.version and not isinstance(file, ObjectFile) else None


def changed(file: InputFile, how: str) -> InputError:
    return InputError(f"{file.path} was {how} while the job was running")


def is_as_listed(file: InputFile) -> bool:
    """Whether what has been read of it is the version that was listed."""
    if isinstance(file, ObjectFile):
        return True
    try:
        return file_system_of(file.location).status(file.location).version == file.version
    except OSError:
        return False


def check_unchanged(files: Iterable[InputFile]) -> None:
    """A last look at inputs that have been read. One that is simply gone by now does no harm."""
    objects = []
    for file in files:
        if isinstance(file, ObjectFile):
            objects.append(file)
            continue
        if file.kind != "file":
            continue
        system = file_system_of(location := file.location)
        with contextlib.suppress(OSError):
            if (status := system.status(location)).version == file.version:
                continue
            if status.kind != "file":  # Opening a named pipe would wait for its writer.
                raise changed(file, "replaced")
            with system.open(location) as opened:
                ChangeGuard(file, opened).check()
    if objects:
        from spillmr.system.objects.fetching import replaced_among

        named = [file.listed for file in objects if file.was_named]
        for url in replaced_among(named, [file.listed for file in objects if not file.was_named]):
            raise changed(next(file for file in objects if file.path == url), "replaced")
