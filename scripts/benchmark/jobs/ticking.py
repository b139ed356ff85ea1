"""A job whose progress can be watched from outside."""

from collections.abc import Iterator

import spillmr


class Ticking(spillmr.Job):
    """Adds a byte to the file ``ticks`` on mapping each number that ``every`` divides."""

    ticks: str  # not a Path, whose content would be part of the job's fingerprint
    every: int

    def mapper(self, path: str, line: str) -> Iterator[tuple[int, int]]:
        number = int(line)
        if number % self.every == 0:
            with open(self.ticks, "ab") as file:
                file.write(b".")
        yield number % 100_003, number

    reducer = spillmr.Sum()
