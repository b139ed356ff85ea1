"""Print the seconds that a job's own functions take on one core: ``bare JOB INPUT``.

Reading, parsing JSON, grouping, sorting and writing are the engine's work, and are not timed.
"""

import gc
import inspect
import json
import sys
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, repeat
from typing import Any

from benchmark.jobs import headline


def time_calls(function: Callable[..., Iterator[Any]], *arguments: Iterable[Any]) -> float:
    start = time.perf_counter()
    deque(chain.from_iterable(map(function, *arguments)), maxlen=0)
    return time.perf_counter() - start


def bare_seconds(job: Any, path: str) -> float:
    with open(path, encoding="utf-8") as file:
        records = file.read().splitlines()
    if job.input_format == "jsonl":
        records = list(map(json.loads, records))
    seconds = time_calls(job.mapper, repeat(path), records)
    if not inspect.isgeneratorfunction(job.reducer):
        return seconds
    groups = defaultdict(list)
    for key, value in chain.from_iterable(map(job.mapper, repeat(path), records)):
        groups[key].append(value)
    if job.sort_values:
        for values in groups.values():
            values.sort()
    return seconds + time_calls(job.reducer, groups, map(iter, groups.values()))


if __name__ == "__main__":
    gc.disable()
    print(bare_seconds(getattr(headline, sys.argv[1])(), sys.argv[2]))
