"""The numbers that sorting would put in some places, found with less work than that."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np

from spillmr.codec.buffers import Numbers
from spillmr.codec.numerals import magnitude

Pieces: TypeAlias = Callable[[], Iterator[Numbers]]


def in_segments(numbers: Numbers, sizes: Numbers, ranks: list[Numbers]) -> Numbers:
    """A row for each array of ranks, with the number that has its rank in each segment.

    Segments of about one size are padded to be a matrix's rows, which numpy sorts in one call.
    """
    starts, found = np.cumsum(sizes) - sizes, np.empty((len(ranks), len(sizes)), numbers.dtype)
    if numbers.dtype.kind == "i" and magnitude(numbers) < 1 << 31:
        numbers = numbers.astype(np.int32)  # Twice as many fit in a vector register.
    padding = np.inf if numbers.dtype.kind == "f" else np.iinfo(numbers.dtype).max
    classes = np.frexp(sizes - 1)[1]
    for each in np.flatnonzero(np.bincount(classes)):
        chosen = np.flatnonzero(classes == each)
        own = sizes.take(chosen)
        across = np.arange(own.max())
        rows = numbers.take(starts.take(chosen)[:, None] + across, mode="clip")
        if own.min() < len(across):
            np.putmask(rows, across >= own[:, None], padding)
        if len(across) > 1:
            rows.sort()
        firsts = np.arange(0, rows.size, len(across))
        for row, wanted in zip(found, ranks, strict=True):
            row[chosen] = rows.take(firsts + wanted.take(chosen))
    return found


class Sample:
    """Every `step`-th value of some numpy or Arrow arrays: as many as fit in `limit` bytes."""

    def __init__(self, limit: int, pieces: Iterable[Any] = ()) -> None:
        self.pieces: list[Any] = []
        self.step = 1
        self._limit, self._seen, self._nbytes = limit, 0, 0
        for piece in pieces:
            self.add(piece)

    def add(self, values: Any) -> None:
        self._keep(values, self._seen, self.step)
        self._seen += len(values)
        while self._nbytes > self._limit and self.step < self._seen:
            pieces, self.pieces, self._nbytes, before = self.pieces, [], 0, 0
            for piece in pieces:
                self._keep(piece, before, 2)
                before += len(piece)
            self.step *= 2

    def _keep(self, values: Any, before: int, step: int) -> None:
        if len(rows := np.arange(-before % step, len(values), step)):
            self.pieces.append(values.take(rows))
            self._nbytes += self.pieces[-1].nbytes


def in_pieces(pieces: Pieces, size: int, ranks: list[int], sample: Numbers, most: int) -> list[Any]:
    """The numbers that have these ranks among `size`, of which `most` bytes can be held.

    `sample` is some of them. If it is a fair one, neighbouring ranks usually take a single pass.
    """
    found: dict[int, Any] = {}
    sample = np.sort(sample)
    for rank in ranks:
        if rank not in found:
            found |= _around(pieces, size, rank, sample, most)
    return [found[rank] for rank in ranks]


def _around(pieces: Pieces, size: int, rank: int, sample: Numbers, most: int) -> dict[int, Any]:
    """By rank: this number, and perhaps the next.

    A sorted sample gives two bounds that it very likely lies between. A pass shows whether it does,
    and takes the next sample from between them, until a sample has all the candidates. The bounds
    themselves are left out, so the candidates become fewer whatever the sample was.
    """
    low, high, first, stop = None, None, 0, size
    while len(sample) < stop - first:
        near, margin = (rank - first) * len(sample) // (stop - first), 2 * math.isqrt(len(sample))
        bounds = sample.take([near - margin, near + margin], mode="clip").tolist()
        counts, inside = _sifted(pieces, bounds[0], bounds[1], most)
        for bound, (below, up_to) in zip(bounds, counts, strict=True):
            if below <= rank < up_to:
                return dict.fromkeys(range(rank, min(rank + 2, up_to)), bound)
            if rank < below:
                high, stop = bound, below
                break
            low, first = bound, up_to
        if [low, high] != bounds:
            inside = Sample(most, (_inside(piece, low, high) for piece in pieces()))
        sample = np.concatenate(inside.pieces)
        del inside
        sample.sort()
    return dict(enumerate(sample[rank - first :][:2], rank))


def _sifted(pieces: Pieces, low: Any, high: Any, most: int) -> tuple[list[list[int]], Sample]:
    """How many numbers are below each bound and up to it, and a sample of those between the two."""
    counts, inside = np.zeros((2, 2), np.int64), Sample(most)
    for piece in pieces():
        is_near = piece >= low
        counts += len(piece) - np.count_nonzero(is_near)
        is_near &= piece <= high
        near = piece.compress(is_near)
        counts += [[np.count_nonzero(near < b), np.count_nonzero(near <= b)] for b in (low, high)]
        inside.add(_inside(near, low, high))
    return counts.tolist(), inside


def _inside(numbers: Numbers, low: Any, high: Any) -> Numbers:
    if low is None or high is None:
        numbers = numbers if low is None else numbers[numbers > low]
        return numbers if high is None else numbers[numbers < high]
    return numbers[(numbers > low) & (numbers < high)]
