"""How time changes with the workers and with the input, and what the smallest job costs."""

import sys
from collections.abc import Iterator
from dataclasses import replace

from benchmark.data import KB
from benchmark.harness import Bench, Row, Verdict, Workload, cores
from benchmark.race import Entrant, race, require_agreement
from benchmark.suites.shapes import SORT, WORDCOUNT, WORDS, Shape

JOBS = {"Python word count": WORDS, "wordcount": WORDCOUNT, "sort": SORT}
IMPORTS = [sys.executable, "-c", "import numpy, pyarrow.compute"]
WORKERS_TARGET = 1.8
TENFOLD_TARGET = 12
OVERHEAD_TARGET = 0.15


def entrant(bench: Bench, name: str, shape: Shape, size: int) -> Entrant:
    return replace(shape.entrant(bench.input(shape.dataset(size))), name=name)


def finding(name: str, entrants: list[Entrant], measured: str, target: str, met: bool) -> Row:
    cells = {
        "times": "<br>".join(f"{each.name} {each.seconds:.2f} s" for each in entrants),
        "measured": measured,
        "target": target,
    }
    return Row(name, cells, Verdict.of(met), {each.name: each.figures() for each in entrants})


def workers(bench: Bench) -> Iterator[Row]:
    if cores() < 2:
        yield Row("workers", notes=["skipped: there is only one core"])
        return
    for title, shape in JOBS.items():
        one, two = pair = [
            entrant(bench, f"--workers {n}", replace(shape, options={"workers": n}), bench.size)
            for n in (1, 2)
        ]
        race(bench, pair)
        require_agreement(pair)
        ratio = one.seconds / two.seconds
        target = f"at least {WORKERS_TARGET}x"
        yield finding(f"workers: {title}", pair, f"{ratio:.2f}x", target, ratio >= WORKERS_TARGET)


def tenfold(bench: Bench) -> Iterator[Row]:
    for title, shape in JOBS.items():
        small, large = pair = [
            entrant(bench, f"{size:,} bytes", shape, size) for size in (bench.size, 10 * bench.size)
        ]
        race(bench, pair)
        require_agreement([small])
        require_agreement([large])
        ratio = large.seconds / small.seconds
        target = f"at most {TENFOLD_TARGET}x"
        yield finding(f"tenfold: {title}", pair, f"{ratio:.1f}x", target, ratio <= TENFOLD_TARGET)


def tiny(bench: Bench) -> Iterator[Row]:
    for title, shape in JOBS.items():
        source = bench.input(shape.dataset(KB))
        imports = Entrant("imports", lambda *_: IMPORTS, reader=None)
        ours = [shape.entrant(source), shape.entrant(source, from_python=True)]
        race(bench, [*ours, imports])
        require_agreement([*ours, imports])
        for each in ours:
            extra = each.seconds - imports.seconds
            name, target = f"tiny: {title}, {each.name}", f"at most +{OVERHEAD_TARGET} s"
            yield finding(
                name, [each, imports], f"{extra:+.2f} s", target, extra <= OVERHEAD_TARGET
            )


WORKLOADS = [
    Workload("workers", "2 workers against 1, at --size", workers),
    Workload("tenfold", "ten times --size against --size", tenfold),
    Workload("tiny", "a 1 KB job against importing its libraries", tiny),
]
