"""Small workloads, most of them of 0.1 to 0.5 CPU-seconds. Each writes `out*` in its folder."""

import os
import shlex
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from benchmark.data import KB, MB
from benchmark.harness import PACKAGE
from benchmark.questions import QUESTIONS
from benchmark.sweep import inputs
from benchmark.sweep.inputs import Input, awkward_one, generated, keyed

MEMORY = "300M"
"""One process then has the share that each of two workers has in the benchmark's 512M."""


@dataclass(frozen=True)
class Workload:
    run: Callable[[list[Path], str], None]
    """Takes the inputs' paths and `--memory`."""
    inputs: tuple[Input, ...]
    memory: str = MEMORY
    settings: dict[str, Any] = field(default_factory=dict)
    """Other constants, set so as to lead a small input down some path."""


def _spillmr(*words: str | Path) -> None:
    from spillmr import cli

    sys.argv = ["spillmr", *map(str, words)]
    try:
        cli.main()
    except SystemExit as stop:
        if stop.code:
            raise


def job(arguments: str, *sources: Input, output: str = "out", workers: int = 1) -> Workload:
    """`spillmr run`. A job is a built-in, `file:Name` in the benchmark, or `:Name` in `jobs`."""
    name, *rest = shlex.split(arguments)
    if ":" in name:
        file, name = name.split(":")
        name = f"{PACKAGE / (f'jobs/{file}' if file else 'sweep/jobs')}.py:{name}"
    how = ["--scheduler", "sequential"] if workers == 1 else ["--workers", str(workers)]

    def run(paths: list[Path], memory: str) -> None:
        options = [*how, "--memory", memory, "--reducers", "2", "--quiet", "-o", output]
        _spillmr("run", name, *paths, *options, *rest)

    return Workload(run, sources)


def question(name: str, rows: int, more: str = "", *packing: Any, workers: int = 1) -> Workload:
    """One of the benchmark's, with so many rows in its first table."""
    asked = QUESTIONS[name]
    scale = rows / asked.tables[0].size
    tables = (generated(t.kind, round(t.size * scale), *packing) for t in asked.tables)
    arguments = f"{shlex.join(asked.arguments())} {more}"
    return job(arguments, *tables, output=f"out{asked.suffix}", workers=workers)


def result_of(name: str, workload: Workload) -> Input:
    def write(path: Path) -> None:
        workload.run([each.under(path.parent) for each in workload.inputs], MEMORY)
        shutil.move("out", path)

    return Input(f"result-{name}", write)


def reading(command: str, *results: Input) -> Workload:
    def run(paths: list[Path], memory: str) -> None:
        verb, *rest = command.split()
        os.dup2(os.open("out", os.O_WRONLY | os.O_CREAT), 1)
        try:
            _spillmr(verb, *paths, *rest)
        except SystemExit as stop:
            if (verb, stop.code) != ("diff", 1):
                raise

    return Workload(run, results)


def in_python(name: str, source: Any, memory: str, **options: Any) -> None:
    import spillmr

    spillmr.run(name, source, output="out", memory=memory, scheduler="sequential", **options)


def _from_a_frame(paths: list[Path], memory: str) -> None:
    table = pq.read_table(paths[0], use_threads=False)
    in_python("aggregate", table, memory, params={"by": "page", "count": True})


def nights(
    source: Input, count: int, change: Callable[[list[Path]], None], **more: Any
) -> Workload:
    """An incremental word count's first run, and so many more, each after a change."""

    def run(paths: list[Path], memory: str) -> None:
        os.mkdir("in")
        for path in paths[0].iterdir() if paths[0].is_dir() else paths:
            shutil.copy(path, "in")
        for night in range(count + 1):
            if night:
                change(sorted(Path("in").iterdir()))
            in_python("wordcount", "in", memory, incremental=True, **more)

    return Workload(run, (source,))


def _append(files: list[Path]) -> None:
    with files[-1].open("a") as file:
        file.write(f"one more line after {file.tell()} bytes\n")


def _edit(files: list[Path]) -> None:
    with (path := files[len(files) // 2]).open("r+b") as file:
        file.seek(path.stat().st_size // 2)
        first = file.read(1)
        file.seek(-1, os.SEEK_CUR)
        file.write(b"y" if first == b"x" else b"x")


def _touch(files: list[Path]) -> None:
    for path in files:
        path.touch()


def _rotate(files: list[Path]) -> None:
    for path in files:
        _append([path.rename(path.with_stem(f"{path.stem}-old"))])


def _folded(rows: int, *shape: float) -> Workload:
    return job("aggregate --by k --sum v", keyed(rows, *shape))


def _hashed(rows: int, *shape: float) -> Workload:
    """As a mapper's pairs are combined: the fold's table gives up at once."""
    return replace(_folded(rows, *shape), settings={"MOST_ODD_ROWS": -1})


def _values(kind: str, size: int, pairs: int, name: str = "Values", more: str = "") -> Workload:
    return job(f":{name} --kind {kind} --size {size} --pairs {pairs} {more}", ONE_LINE)


def _written(kind: str, size: int, pairs: int, form: str) -> Workload:
    more = f"--reducers 0 --values-only --output-format {form}"
    return _values(kind, size, pairs, "Generating", more)


def _in_runs(kind: str, size: int, runs: int, more: str = "") -> Workload:
    return job(f"sort --split-size {size // runs + 1} {more}", generated(kind, size))


def _in_folders(by: str, rows: int, workers: int = 1) -> Workload:
    arguments = f"sort --key l_suppkey:num --output-format parquet --partition-by {by}"
    return job(arguments, inputs.sales(rows), workers=workers)


ROWS = 600_000
ONE_LINE, PROSE = generated("numbers", 1), generated("english", 16 * MB)
RECORDS, URLS = generated("records", 60 * MB), generated("urls", 30 * MB)
SALES, VISITS = inputs.sales(200_000), generated("visit-lines", 120_000)
USERS, FEWER_USERS, USERS_IN_PARTS, USERS_IN_PARQUET = (
    result_of(f"hashed-{name}", question("users", 2 * ROWS, f"--partitioner hash {more}"))
    for name, more in (
        ("users", ""),
        ("fewer", "--where bytes>10000"),
        ("parts", "--reducers 64"),
        ("parquet", "--reducers 12 --output-format parquet"),
    )
)

# fmt: off
WORKLOADS: dict[str, Workload] = {
    **{name: question(name, ROWS) for name in ("users", "users-to-csv", "pages", "sort-key")},
    "join-users": question("join-users", ROWS),
    "events": question("events", 400_000),
    "pages-parquet": question("pages", 3 * ROWS, "", "parquet"),
    "pages-gz-2-workers": question("pages", 3 * ROWS, "", "gzip", workers=2),
    "users-to-csv-2-workers": question("users-to-csv", ROWS, workers=2),
    "8-parts-2-workers": job("wordcount --reducers 8 --split-size 2M", PROSE, workers=2),
    "users-in-64-parts": question("users", ROWS, "--reducers 64"),
    **{f"parts-of-{rows}": question("users", 100 * rows, "--reducers 50") for rows in (500, 2000)},
    **{f"csv-files-of-{rows}": question("pages", files * rows, "", "files", files)
       for rows, files in ((30, 400), (1000, 200))},
    **{f"json-files-of-{rows}": question("events", 100 * rows, "", "files", 100)
       for rows in (700, 1000)},
    "frame": Workload(_from_a_frame, (generated("visits", 3 * ROWS, "parquet"),)),
    "latin-1": job("wordcount --encoding latin-1", PROSE),
    **{f"text-files-of-{size}k": job("wordcount", generated("english", 8 * MB, "files", files))
       for size, files in ((2, 4000), (16, 500))},
    # Sorting
    "sort-records": job("sort", RECORDS),
    "sort-300mb": job("sort", generated("records", 300 * MB)),
    "sort-urls": job("sort", URLS),
    "sort-prose": job("sort", PROSE),
    "sort-short": job("sort", generated("short", 13 * MB)),
    "sort-prefixed": job("sort", inputs.long_lines(20_000, 10, 2000)),
    "sort-parquet": question("sort-key", ROWS, "", "parquet"),
    **{f"sort-{runs}-runs": _in_runs("records", 60 * MB, runs) for runs in (30, 120)},
    "short-6-runs": _in_runs("short", 13 * MB, 6),
    "prose-30-runs": _in_runs("english", 16 * MB, 30),
    "tiny-runs": _in_runs("records", 6 * MB, 300),
    "64-ranges": job("sort --reducers 64", RECORDS),
    "8-ranges": job("sort --reducers 8", RECORDS),
    **{f"leaves-{fields}": job(f":Leaves --fields {fields}", ONE_LINE) for fields in (8, 32, 60)},
    "buffering": job(":Buffering", ONE_LINE),
    # Folding
    **{f"hashed-{keys}k": _hashed(1_000_000, keys * 1000, 7) for keys in (20, 100, 600)},
    "hashed-distinct": _hashed(1_000_000, 10**7, 7),
    **{f"hashed-{width}-bytes": _hashed(600_000, 100_000, width - 1) for width in (20, 30, 40)},
    "hashed-some-long": _hashed(600_000, 100_000, 7, 0.1, 44),
    **{f"folded-{keys}k": _folded(1_000_000, keys * 1000, 7) for keys in (100, 600)},
    "folded-distinct": _folded(1_000_000, 10**7, 7),
    **{f"odd-{share:.0%}": _folded(300_000, 20_000, 7, share, 300) for share in (0.1, 0.4)},
    **{f"longer-{share:.1%}": _folded(1_000_000, 20_000, 7, share, 30) for share in (0.008, 0.03)},
    **{f"bulky-{size}": job(f":BulkyBatches --size {size}", ONE_LINE) for size in (2000, 8000)},
    **{f"least-of-{width}-bytes": job("aggregate --by v --min k:text", keyed(400_000, 10**7, width))
       for width in (19, 59, 99)},
    **{f"distinct-{width}-bytes": job("aggregate --by v --count-distinct k",
                                      keyed(600_000, 100_000, width - 1)) for width in (20, 40)},
    "distinct-of-all": job("aggregate --count-distinct k", keyed(400_000, 10**7, 59)),
    "distinct-in-python": job(":Distinct", generated("numbers", 400_000)),
    "quantile-of-all": job("aggregate --median bytes", generated("visits", ROWS)),
    # Jobs in Python
    "words": job("headline:Words", generated("english", 3 * MB)),
    "median": job("headline:Median", VISITS),
    "median-in-40-tasks": job("headline:Median --split-size 100K", VISITS),
    "sessions": job("headline:Sessions", generated("clicks", 150_000)),
    "spending": job("headline:Spending", generated("events", 100_000)),
    "money": job("headline:Money", SALES),
    **{f"money-{prices}": job("headline:Money", inputs.sales(200_000, prices))
       for prices in (1200, 10**6)},
    "days": job("headline:Days", SALES),
    "spelt-days": job("aggregate --by spelt:month --count --date-format '%d %b %Y'", SALES),
    "picking": job(":Picking", keyed(600_000, 100_000, 19)),
    "partitioning": job(":Partitioning", keyed(400_000, 10**7, 19)),
    "explode": job("awkward:ExplodeInBatches --max-errors 1", ONE_LINE),
    "long-top": job("awkward:MillionGreatest", generated("numbers", 100_000)),
    "half-bad": job("awkward:LastCell --max-errors 99999", awkward_one("half-bad.csv", 60_000)),
    **{f"mixed-keys-{size}": job(f":MixedKeys --size {size}", ONE_LINE)
       for size in (100, 400, 600)},
    "lines-of-600k": job("awkward:LinesAsValues", inputs.long_lines(80, 600 * KB)),
    **{f"{kind}-{size}": _values(kind, size, pairs) for kind, size, pairs in (
        ("text", 20, 200_000), ("text", 64, 200_000), ("tuple", 16, 60_000), ("tuple", 64, 20_000),
        ("tuple", 128, 10_000), ("tuple", 512, 3000), ("shapes", 3, 100_000), ("shapes", 6, 80_000),
        ("record", 48, 15_000), ("row", 24, 25_000),
        ("row", 8, 60_000), ("row", 32, 20_000), ("list", 8, 60_000), ("list", 32, 30_000),
        ("list", 2000, 800), ("list", 8000, 200),
        ("texts", 2500, 200), ("text", 1_000_000, 100), ("text", 4_000_000, 25))},
    # Formats
    **{f"wide-{columns}": job("sort --key c0:num --output-format parquet",
                              inputs.wide(1_000_000, columns))
       for columns in (64, 256)},
    "wide-to-json": job("sort --key c0:num --output-format jsonl", inputs.wide(1_000_000, 256)),
    "wide-middle-column": job("aggregate --by c120 --count", inputs.wide(4_000_000, 256)),
    "json-to-parquet": job("sort --key ts:num", generated("events", 100_000), output="out.parquet"),
    "wide-last-column": job("aggregate --by c250 --count", inputs.wide(4_000_000, 256)),
    "json-12-of-200": job("awkward:CountInBatches", inputs.sparse(16_666, 200, 12)),
    "json-8-escapes": job("aggregate --by k --count", inputs.escaped(300_000, 8)),
    "json-long-lines": job("aggregate --by k --count", inputs.escaped(60_000, 0, 800)),
    "parquet-texts": job("awkward:TextLength", awkward_one("texts.parquet", 20_000)),
    "row-groups-100": job("aggregate --by c0 --count", inputs.row_groups(100)),
    **{f"commas-{name}": job("sort --key k", inputs.remarks(400_000, rows), output="out.csv")
       for name, rows in (("rare", 50), ("few", 2), ("many", 0.5))},
    "dicts-to-csv": _written("dict", 300, 10_000, "csv"),
    "nested-to-parquet": _written("nested", 200, 3000, "parquet"),
    "cells-of-600k": _written("text", 600 * KB, 80, "parquet"),
    "64-folders": _in_folders("l_quantity", 200_000),
    "few-folders": job("sort --key v:num --output-format parquet --partition-by k",
                       keyed(400_000, 7, 1)),
    "folders": _in_folders("l_extendedprice", 20_000),
    "folders-2-workers": _in_folders("l_quantity", 20_000, workers=2),
    # Reading results
    "cat": reading("cat", USERS),
    "cat-as-csv": reading("cat --format csv", USERS),
    "cat-64-parts": reading("cat", USERS_IN_PARTS),
    "cat-parquet": reading("cat", USERS_IN_PARQUET),
    "diff": reading("diff", USERS, FEWER_USERS),
    "top": reading("top -n 100000 --by sum_bytes", USERS),
    # Kept work
    "edited": nights(PROSE, 2, _edit),
    "appended": nights(generated("english", 200 * KB), 10, _append),
    "60-files": nights(generated("english", 3 * MB, "files", 60), 2, _edit),
    "30-files": nights(generated("english", 3 * MB, "files", 30), 4, _edit),
    "gz-touched": nights(generated("english", 3 * MB, "gzip-files", 50), 2, _touch),
    "gz-kept": nights(generated("english", 16 * MB, "gzip"), 1, _touch, split_size="8M"),
    "rotated": nights(inputs.alike(8, 400 * KB), 1, _rotate),
}
# fmt: on
WORKLOADS["merged"] = replace(
    nights(generated("english", MB, "files", 12), 3, _append),
    settings={"KEPT_RUNS_WORTH_MERGING": 0},
)
WORKLOADS["unpacked"] = replace(WORKLOADS["leaves-32"], settings={"MOST_PACKED_LEAVES": 0})
WORKLOADS["crowded"] = replace(WORKLOADS["appended"], settings={"MOST_SMALL_NEIGHBOURS": 4})


def named(name: str) -> Workload:
    """A name may end in `@SIZE`, for another `--memory`."""
    name, _, memory = name.partition("@")
    return replace(WORKLOADS[name], memory=memory or MEMORY)
