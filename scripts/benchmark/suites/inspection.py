"""The commands that read a result, against what a shell would do with its parts."""

import sys
from collections.abc import Iterator
from pathlib import Path

from benchmark.data import Dataset
from benchmark.harness import Bench, Row, Verdict, Workload, spillmr, spillmr_run
from benchmark.measure import Command, measure, output_of, shell
from benchmark.race import OURS, Entrant, race, require_agreement

ROWS_PER_GB = 20 * 10**6


def result(bench: Bench, rows: int) -> Path:
    """A result with a distinct name and a number in each row, made once for this benchmark run."""
    path = bench.work / f"result-{rows}"
    if not path.exists():
        source = bench.input(Dataset("totals", bench.scaled(rows)))
        # Parts by hash have to be merged. Those by range would only be copied.
        options = "--by", "name", "--sum", "amount", "--partitioner", "hash"
        measure(spillmr_run("aggregate", source, *options, output=path))
    return path


def printing(name: str, command: Command) -> Entrant:
    return Entrant(name, lambda *_: command, prints=True)


def silent(name: str, command: Command) -> Entrant:
    return Entrant(name, lambda *_: command, reader=None)


def compare(bench: Bench, name: str, entrants: list[Entrant], target: float) -> Row:
    """Time the first entrant, which is ours, against the second."""
    race(bench, entrants)
    require_agreement(entrants)
    ours, rival = entrants[:2]
    ratio = rival.seconds / ours.seconds
    cells = {
        OURS: f"{ours.seconds:.3f} s",
        "against": "<br>".join(f"{other.name} {other.seconds:.3f} s" for other in entrants[1:]),
        "ratio": f"{ratio:.2f}x",
        "target": f"{target:g}x",
    }
    figures = {entrant.name: entrant.figures() for entrant in entrants}
    return Row(name, cells, Verdict.of(ratio >= target), figures)


def start_up(bench: Bench) -> Iterator[Row]:
    commands = {"--help": spillmr("--help"), "stats": spillmr("stats", result(bench, 10_000))}
    for name, command in commands.items():
        rich = silent("import rich.console", [sys.executable, "-c", "import rich.console"])
        yield compare(bench, name, [silent(OURS, command), rich], target=0.5)


def get(bench: Bench) -> Iterator[Row]:
    path = result(bench, ROWS_PER_GB)
    part = max(path.glob("part-*"))
    middle = str(part.stat().st_size // 2)
    script = 'set +o pipefail; tail -c "+$2" "$1" | head -n 2 | tail -n 1 | cut -f 1'
    key = output_of(shell(script, part, middle)).strip()
    ours = printing(OURS, spillmr("get", path, key))
    grep = printing("grep", shell('grep -h -F "$2" "$1"/part-*', path, key))
    start = silent("start-up", spillmr("--help"))
    row = compare(bench, "get", [ours, grep, start], target=5)
    row.cells["target"] += ", or within 0.1 s of start-up"
    if ours.seconds <= start.seconds + 0.1:
        row.verdict = Verdict.MET
    yield row


def top(bench: Bench) -> Iterator[Row]:
    path = result(bench, ROWS_PER_GB // 5)
    script = 'set +o pipefail; sort -S 512M -T "$2" -k2nr "$1"/part-* | head'
    rival = printing("sort -k2nr | head", shell(script, path, bench.work))
    yield compare(bench, "top", [printing(OURS, spillmr("top", path)), rival], target=1)


def cat(bench: Bench) -> Iterator[Row]:
    path = result(bench, ROWS_PER_GB)
    rival = printing("sort -m", shell('sort -m "$1"/part-*', path))
    yield compare(bench, "cat", [printing(OURS, spillmr("cat", path)), rival], target=1)


WORKLOADS = [
    Workload("start-up", "--help and stats against importing rich", start_up),
    Workload("get", "get on a 1 GB result against grep", get),
    Workload("top", "top on a 200 MB result against sort and head", top),
    Workload("cat", "cat of a 1 GB result against sort -m", cat),
]
