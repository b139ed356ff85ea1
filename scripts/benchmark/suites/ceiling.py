"""The memory suite's second half: small inputs that are large once read, each at one limit."""

import json
import shlex
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass
from itertools import zip_longest
from pathlib import Path

from benchmark.data import MB, REVISION
from benchmark.data.awkward import KEYS, LONG_LINE_WORDS, SMALL_ROWS, WIDE_CSV_COLUMNS, mixed_lines
from benchmark.harness import MIB, Bench, Row, Verdict, Workload, job, log, python, spillmr
from benchmark.measure import DENSE, Command, RunError, measure, output_of, shell

Rows = Iterable[Iterable[object]]
LAST_CELL = (WIDE_CSV_COLUMNS - 1) % 97


@dataclass(frozen=True)
class Shape:
    name: str
    about: str
    limit_mib: int
    data: str  # a name in benchmark.data.awkward
    rows: int
    arguments: str  # of `spillmr run`; IN is the input, and :Name a job in jobs/awkward.py
    expected: Callable[[int], Rows] | None  # for so many input rows; None if it must be refused
    output: str = "output"
    top: bool = False  # measure `spillmr top` on the result, for a quarter of its rows
    skipped: Callable[[int], int] = lambda rows: 0

    def run(self, bench: Bench) -> Iterator[Row]:
        rows, output = bench.scaled(self.rows), bench.fresh(self.output)
        command, printed = self.command(self.input(bench, rows), output), bench.fresh("printed")
        if self.top:
            output_of(command)
            command = spillmr("top", output, "-n", str(rows // 4))
        if self.expected is None:
            command = shell('"$@" 2>&1; test $? = 1', *command)
        run = measure(command, share=DENSE, stdout=printed)
        cells = {
            "--memory": f"{self.limit_mib} MiB",
            "peak": f"{run.peak_pss / MIB:.0f} MiB",
            "share": f"{run.peak_pss / MIB / self.limit_mib:.0%}",
            "seconds": f"{run.seconds:.1f}",
        }
        log(f"  {self.limit_mib} MiB: peak {cells['peak']}")
        self.check(output, printed, rows)
        verdict = Verdict.MET if 0 < run.peak_pss <= self.limit_mib * MIB else Verdict.FAILED
        yield Row(self.name, cells, verdict, asdict(run) | {"limit": self.limit_mib * MIB})

    def input(self, bench: Bench, rows: int) -> Path:
        path = bench.data / f"{rows}-r{REVISION}-{self.data}"
        if not path.exists():
            draft = bench.fresh("draft")
            output_of(python("benchmark.data.awkward", draft, self.data, str(rows)))
            draft.rename(path)
        return path

    def command(self, source: Path, output: Path) -> Command:
        name, *rest = shlex.split(self.arguments)
        name = job("awkward", name[1:]) if name.startswith(":") else name
        arguments = [source if word == "IN" else word for word in rest]
        return spillmr("run", name, *arguments, "-o", output, "--memory", f"{self.limit_mib}M")

    def check(self, output: Path, printed: Path, rows: int) -> None:
        if self.expected is None:
            if output.exists() or "--memory" not in printed.read_text():
                raise RunError(f"not refused for its size: {printed.read_text()[:200]}")
            return
        found = printed.read_text().splitlines() if self.top else lines_of(output)
        expected = ("\t".join(map(str, row)) for row in self.expected(rows))
        for number, (got, wanted) in enumerate(zip_longest(found, expected), 1):
            if got != wanted:
                raise RunError(f"row {number} is {got!r:.80}, not {wanted!r:.80}")
        listing = output / "_skipped.jsonl"
        if (count := listing.exists() and listing.read_bytes().count(b"\n")) != self.skipped(rows):
            raise RunError(f"{count:d} records are listed as skipped, not {self.skipped(rows)}")


def lines_of(output: Path) -> list[str]:
    if output.is_dir():
        return output_of(spillmr("cat", output)).splitlines()
    # Not in this process, whose pages of Arrow would lower the PSS of those that it measures.
    script = "import sys, pyarrow.parquet as pq\nfor row in pq.read_table(sys.argv[1]).to_pylist():"
    command = [sys.executable, "-c", script + " print(*row.values(), sep='\\t')", output]
    return output_of(command).splitlines()


def by_key(total: Callable[[range], object]) -> Callable[[int], Rows]:
    """A row for each key, from the numbers of the input rows that have it."""
    return lambda rows: ((k, total(range(k, rows, KEYS))) for k in range(min(rows, KEYS)))


def greatest(rows: int) -> Rows:
    best = [[i, f"https://example.org/some/page/{i}"] for i in range(rows)[:-1_000_001:-1]]
    return [("top", json.dumps(best, separators=(",", ":")))]


# fmt: off
SHAPES = [
    Shape("late-rows", "Parquet with small rows, then 10 KB ones", 256,
          "late-rows.parquet", 40_000, ":TextLength IN",
          by_key(lambda rows: sum(10_000 for i in rows if i >= SMALL_ROWS))),
    Shape("late-dictionary", "a Parquet dictionary with a late 20 KB text", 256,
          "late-dictionary.parquet", 20_100, "aggregate IN --by k --count-distinct text",
          by_key(lambda rows: len({i >= SMALL_ROWS for i in rows}))),
    Shape("wide-parquet", "Parquet with 200 float columns", 256,
          "floats.parquet", 140_000, ":WholeParts IN",
          by_key(lambda rows: len(rows) * sum(range(200)))),
    Shape("parquet-texts", "DuckDB's Parquet of 2 KB texts", 256,
          "texts.parquet", 200_000, ":TextLength IN", by_key(lambda rows: len(rows) * 2048)),
    Shape("categorical", "Parquet from a pandas categorical", 256,
          "categorical.parquet", 200_000, ":TextLength IN", by_key(lambda rows: len(rows) * 100)),
    Shape("sparse-json", "JSON Lines with 5,000 field names, to map_batch", 256,
          "sparse.jsonl", 100_000, ":CountInBatches IN", by_key(len)),
    Shape("endless-line", "a command prints 400 MB with no newline, and is refused", 128,
          "numbers.txt", 1, f"streaming IN --mapper 'cat >/dev/null; head -c {400 * MB} /dev/zero'",
          None),
    Shape("top-million", "Top(1_000_000) of 2M values", 256,
          "numbers.txt", 2_000_000, ":MillionGreatest IN", greatest),
    Shape("top-command", "spillmr top -n 1000000 of 4M rows", 256,
          "distinct.csv", 4_000_000, "aggregate IN --by k --sum v",
          lambda rows: ((f"{i:030}", i) for i in range(rows)[::-1][: rows // 4]), top=True),
    Shape("explode", "2M pairs a line, under --max-errors", 128,
          "numbers.txt", 4, ":Explode IN --max-errors 1",
          lambda rows: ((key, 2000 * rows) for key in range(1000))),
    Shape("explode-batches", "8M pairs a line from map_batch, under --max-errors", 128,
          "numbers.txt", 4, ":ExplodeInBatches IN --max-errors 1",
          lambda rows: ((key, 8000 * rows) for key in range(1000))),
    Shape("late-keys", "short keys, then 20 KB keys", 256,
          "late-keys.txt", 20_000, ":LinesAsKeys IN",
          lambda rows: ((i, 10 if i < 10 * rows else 20_000) for i in range(11 * rows))),
    Shape("long-lines", "17 MiB lines", 256,
          "long-lines.txt", 12, ":LinesAsValues IN",
          lambda rows: [(0, rows * (5 * LONG_LINE_WORDS + 1))]),
    Shape("mixed-lines", "sort of 4 MB lines among short ones", 176,
          "mixed-lines.txt", 8000, "sort IN --workers 2 --reducers 8",
          lambda rows: zip(mixed_lines(rows))),
    Shape("wide-csv", "CSV with 5,000 columns", 256,
          "wide.csv", 200, ":LastCell IN", lambda rows: ((i, LAST_CELL) for i in range(rows))),
    Shape("wide-join", "join of CSV with 5,000 columns", 256,
          "wide.csv", 200, "join IN IN --on k",
          lambda rows: ((k, *[n % 97 for n in range(WIDE_CSV_COLUMNS)] * 2)
                        for k in sorted(map(str, range(rows))))),
    Shape("join-to-parquet", "join into one Parquet file", 128,
          "distinct.csv", 400_000, "join IN IN --on k",
          lambda rows: ((f"{i:030}", *[i, f"u{i}"] * 2) for i in range(rows)), "output.parquet"),
    Shape("many-skipped", "500,000 skipped records", 128,
          "half-bad.csv", 1_000_000, ":LastCell IN --max-errors 1000000",
          by_key(lambda rows: sum(i for i in rows if i % 2 == 0)), skipped=lambda rows: rows // 2),
]
# fmt: on
WORKLOADS = [Workload(shape.name, shape.about, shape.run) for shape in SHAPES]
