"""The Python workloads as a hand-written script: a `multiprocessing.Pool` and dicts, in memory."""

import multiprocessing
import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from decimal import Decimal
from itertools import chain, pairwise
from typing import Any

from benchmark.peers import arguments
from benchmark.peers.tasks import is_row, pair_line, price

BLOCK = 2**20


def blocks(path: str, start: int, stop: int) -> Iterator[list[str]]:
    """The lines that start in a range of bytes."""
    with open(path, "rb") as file:
        if start:
            file.seek(start - 1)
            file.readline()
        while (left := stop - file.tell()) > 0:
            yield (file.read(min(left, BLOCK) - 1) + file.readline()).decode().splitlines()


def words(path: str, start: int, stop: int) -> dict[str, Any]:
    counts: Counter[str] = Counter()
    for lines in blocks(path, start, stop):
        counts.update(chain.from_iterable(line.lower().split() for line in lines))
    return counts


def money(path: str, start: int, stop: int) -> dict[str, Any]:
    totals: dict[str, Decimal] = defaultdict(Decimal)
    for lines in blocks(path, start, stop):
        for supplier, amount in map(price, filter(is_row, lines)):
            totals[supplier] += amount
    return totals


def main() -> None:
    task, output, _, cores, _, (path,) = arguments()
    edges = [os.path.getsize(path) * n // cores for n in range(cores + 1)]
    with multiprocessing.Pool(cores) as pool:
        work = {"words": words, "money": money}[task]
        totals, *others = pool.starmap(work, [(path, *span) for span in pairwise(edges)])
    for other in others:
        for key, value in other.items():
            totals[key] += value
    with open(output, "w", encoding="utf-8") as file:
        file.writelines(pair_line(row) + "\n" for row in sorted(totals.items()))


if __name__ == "__main__":
    main()
