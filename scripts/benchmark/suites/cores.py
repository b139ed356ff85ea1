"""What 64 workers cost the main process, and the runs that they write. Any machine can tell:
CPU time and counts do not depend on how many of the workers have a core.
"""

import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

import psutil

import spillmr as library
from benchmark import outputs
from benchmark.data import MILLION, Dataset
from benchmark.harness import MIB, Bench, Row, Verdict, Workload, spillmr, spillmr_run
from benchmark.measure import DENSE, Command, RunError, checked, measure

WORKERS = 64
MOST_IN_MAIN = 0.03
ROWS = 26 * MILLION
"""So that the quickest of the jobs takes about 20 CPU-seconds."""
SORT = "sort", "--key", "user"
INPUTS = {"plain": ("plain", 1), "one .gz": ("gzip", 1), "100 .gz": ("gzip-files", 100)}
OUTPUTS = {"a directory": "sorted", "one TSV": "sorted.tsv", "one Parquet": "sorted.parquet"}
MAIN_MIB, WORKER_MIB = 76, 64


def cpu_seconds(command: Command) -> tuple[float, float]:
    """Of the command's own process, and of it with all its descendants."""
    with checked(command, subprocess.DEVNULL) as process:
        os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)  # A zombie still has its times.
        times = psutil.Process(process.pid).cpu_times()
    own = times.user + times.system
    return own, own + times.children_user + times.children_system


def share_of_main(name: str, *arguments: str | Path) -> Row:
    own, total = cpu_seconds(spillmr("run", *arguments, "--workers", str(WORKERS)))
    cells = {
        "CPU": f"{total:.1f} s",
        "main process": f"{own:.2f} s",
        "measured": f"{own / total:.1%}",
        "target": f"under {MOST_IN_MAIN:.0%}",
    }
    verdict = Verdict.MET if own < MOST_IN_MAIN * total else Verdict.BELOW_FLOOR
    return Row(name, cells, verdict, {"main_seconds": own, "cpu_seconds": total})


def main_process(bench: Bench) -> Iterator[Row]:
    rows = bench.scaled(ROWS)
    for title, name in OUTPUTS.items():
        digests = {}
        for packed, packing in INPUTS.items():
            source, output = bench.input(Dataset("visits", rows, *packing)), bench.fresh(name)
            yield share_of_main(f"sort {packed} into {title}", *SORT, source, "-o", output)
            if (written := rows_in(output)) != rows:
                raise RunError(f"{written:,} rows were written of {rows:,}")
            if output.suffix == ".tsv":
                digests[packed] = outputs.digest(["cat", output])
        outputs.require_equal(digests)
        bench.fresh(name)
    sides = map(bench.input, (Dataset("visits", rows), Dataset("users", rows // 20)))
    arguments = "join", *sides, "--on", "user", "-o", bench.fresh("joined")
    yield share_of_main("join plain, through its key filter, into a directory", *arguments)
    bench.fresh("joined")


def rows_in(output: Path) -> int:
    if output.is_dir():  # It has the input's lines as they were, the header among them.
        return int(library.open_result(output).stats["result"]["records"]) - 1
    if output.suffix == ".parquet":
        import pyarrow.parquet

        return int(pyarrow.parquet.read_metadata(output).num_rows)
    with output.open("rb") as file:
        return sum(data.count(b"\n") for data in iter(lambda: file.read(MIB), b""))


def runs(bench: Bench) -> Iterator[Row]:
    """A reducer merges a run of each spill, so those are what must not grow with the workers."""
    source, spills = bench.input(Dataset("visits", bench.scaled(ROWS))), {}
    for workers in (2, WORKERS):
        output, limit = bench.fresh("hashed"), MAIN_MIB + workers * WORKER_MIB
        options = "--partitioner", "hash", "--workers", str(workers)
        command = spillmr_run("sort", source, *options, output=output, memory_mib=limit)
        peak = measure(command, share=DENSE).peak_pss / MIB
        shuffle = library.open_result(output).stats["shuffle"]
        spills[workers] = shuffle["spills"]
        cells = {
            "spills": f"{shuffle['spills']:,}",
            "runs": f"{shuffle['runs']:,}",
            "merge passes": str(shuffle["merge_passes"]),
            "measured": f"{peak:,.0f} MiB",
            "target": f"{limit:,} MiB",
        }
        verdict = Verdict.of(spills[workers] <= 1.5 * max(spills[2], workers))
        figures = shuffle | {"peak_mib": peak, "limit_mib": limit}
        name = f"a hash shuffle, {workers} workers of {WORKER_MIB}M"
        yield Row(name, cells, Verdict.FAILED if peak > limit else verdict, figures)
    bench.fresh("hashed")


WORKLOADS = [
    Workload("main-process", "the main process's share of the CPU, with 64 workers", main_process),
    Workload("runs", "spills, runs and memory for 2 and for 64 workers", runs),
]
