"""The records that `--max-errors` skips, as a map task notes them in scratch."""

import os
import pickle
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

import msgspec

from spillmr.errors import DamagedError, InputError
from spillmr.inputs.places import Place
from spillmr.system import fs, tuning
from spillmr.system.objects.urls import is_url

_LONGEST_CAUSE = 300


def is_as_written(path: str, checksum: str | None) -> bool:
    """It takes no request: the checksum of a kept object that is lost has been crossed out."""
    return checksum is not None if is_url(path) else fs.checksum(path) == checksum


class Stretch(NamedTuple):
    """Skipped records whose places differ only in their number."""

    origin: Place
    """The place with the number 0."""
    numbers: list[int]
    causes: list[str]


class Skipped(msgspec.Struct):
    """What one task skipped. The records themselves stay on the disk, however many they are."""

    count: int = 0
    path: str | None = None
    """A file of pickled lists of `Stretch`, in the order that the task met the records."""
    checksum: str | None = None
    origins: dict[tuple[str, int], tuple[int, int]] = {}
    """If the task is kept: by a stretch's path and offset, which of the task's extents it lies in,
    and what to add to its numbers to count them from that extent's start."""
    starts: dict[int, Place] = {}
    """Where those extents start today."""

    def files(self) -> list[str]:
        return [self.path] if self.path else []

    def is_intact(self) -> bool:
        return self.path is None or is_as_written(self.path, self.checksum)

    def stretches(self) -> Iterator[Stretch]:
        if self.path is None:
            return
        if fs.checksum(self.path) != self.checksum:
            raise DamagedError(
                f"checksum mismatch in {self.path}: scratch was damaged after it was written"
            )
        with fs.reader(self.path) as file:
            while file.peek(1):
                yield from map(self._as_today, pickle.load(file))

    def _as_today(self, stretch: Stretch) -> Stretch:
        if not self.starts:
            return stretch
        origin, numbers, causes = stretch
        extent, shift = self.origins[origin.file.path, origin.offset]
        start = self.starts[extent]
        today = Place(start.file, 0, start.offset, origin.unit)
        return Stretch(today, [start.number + shift + number for number in numbers], causes)

    def records(self) -> Iterator[tuple[Place, str]]:
        for origin, numbers, causes in self.stretches():
            for number, cause in zip(numbers, causes, strict=True):
                yield msgspec.structs.replace(origin, number=number), cause

    def check(self, left: int, allowed: int) -> None:
        """Fail on the first record that is one too many, when `left` more may be skipped."""
        if self.count > left:
            raise too_many_errors(*next(islice(self.records(), left, None)), allowed)


def too_many_errors(place: Place, cause: str, allowed: int) -> InputError:
    more = f"\nThat is more bad records than --max-errors {allowed} allows." if allowed else ""
    return InputError(f"{place}: {cause}{more}")


class SkipLog:
    """Writes a task's `Skipped` in its own `scratch`, and leaves it in the `shared` one."""

    def __init__(self, scratch: str, shared: str, allowed: int) -> None:
        self._scratch, self._shared, self._allowed = scratch, shared, allowed
        self._skipped = Skipped()
        self._held: list[Stretch] = []

    @property
    def left(self) -> int:
        """How many more records this task may skip."""
        return self._allowed - self._skipped.count

    def reject(self, place: Place, cause: str) -> None:
        self.reject_all([place], [cause])

    def reject_all(self, places: Iterable[Place], causes: Iterable[str]) -> None:
        skipped, held, replace = self._skipped, self._held, msgspec.structs.replace
        for place, cause in zip(places, causes, strict=True):
            if skipped.count >= self._allowed:
                raise too_many_errors(place, cause, self._allowed)
            origin = replace(place, number=0)
            if not held or held[-1].origin != origin:
                held.append(Stretch(origin, [], []))
            _, numbers, noted = held[-1]
            numbers.append(place.number)
            noted.append(cause[:_LONGEST_CAUSE])
            skipped.count += 1
            if skipped.count % tuning.SKIPPED_IN_A_BLOCK == 0:
                self._flush()

    def _flush(self) -> None:
        path = self._skipped.path or os.path.join(self._scratch, fs.unique_name("skipped"))
        with fs.writing_in(self._scratch), open(path, "ab") as file:
            pickle.dump(self._held, file)
        self._skipped.path = path
        self._held.clear()

    def close(self) -> Skipped:
        if self._held:
            self._flush()
        if path := self._skipped.path:
            if self._shared != self._scratch:
                self._skipped.path = os.path.join(self._shared, os.path.basename(path))
                with fs.reader(path) as file:
                    fs.write_file(self._skipped.path, iter(file.read1, b""))
                fs.remove(path)
            self._skipped.checksum = fs.checksum(self._skipped.path)
        return self._skipped
