#!/usr/bin/env python3
"""Work out what very large jobs would take, and print the table that docs/cluster.md has.

Nothing is run. The sizes come from spillmr's own budget, splitting and merging, and the costs from
small runs of `spillmr run sort --partitioner hash` on lines of 100 random bytes.
"""

from dataclasses import replace
from math import ceil
from typing import NamedTuple

from spillmr.engine.splitting import pieces_of
from spillmr.inputs.reading import InputFile, Reading
from spillmr.job.options import Options
from spillmr.shuffle.merge import Merger
from spillmr.shuffle.read_ahead import range_for
from spillmr.shuffle.runs import Spill, Storage
from spillmr.shuffle.stores import store_at
from spillmr.system import tuning
from spillmr.system.budget import Budget
from spillmr.system.units import GIB
from spillmr.tasks.merging_map import has_short_runs

GB, TB = 10**9, 10**12
FILE_BYTES, ROW_BYTES = 10 * GB, 100

# Measured. The page says on what.
SPILLED_PER_BYTE = 1.0
SECONDS_FOR_A_TASK, SECONDS_FOR_A_DASK_TASK = 0.00035, 0.003
HELD_FOR_A_TASK, HELD_FOR_A_SPILL = 2200, 460
SENT_FOR_A_SPILL = 118

WEIGHT_PER_BYTE = SPILLED_PER_BYTE + tuning.BYTES_TO_SORT_A_ROW / ROW_BYTES
MESSAGES_FOR_A_TASK = 4
"""It is submitted, begins, ends, and returns its report."""


class Case(NamedTuple):
    size: int
    workers: int
    on_dask: bool = False
    """With scratch in an object store, and one thread in each Dask worker."""

    def budget(self, files: int) -> Budget:
        """With 2G for each worker."""
        if not self.on_dask:
            return Budget.divide(
                2 * GIB * self.workers, self.workers, tuning.FORKED_WORKER, files, 0
            )
        one = Budget.divide(2 * GIB, 1, tuning.FORKED_WORKER, 0, 0)
        usable = (one.usable - tuning.DASK_WORKER) * self.workers
        return replace(one, usable=usable, workers=self.workers, can_pool=False)


CASES = {
    "100 GB, 2 cores": Case(100 * GB, 2),
    "100 GB, 64 cores": Case(100 * GB, 64),
    "1 TB, 64 cores": Case(TB, 64),
    "1 TB, 64 Dask workers": Case(TB, 64, on_dask=True),
    "100 TB, 6,400 Dask workers": Case(100 * TB, 6400, on_dask=True),
}


def figures(case: Case) -> dict[str, str]:
    files = [InputFile(str(n), Reading(), size=FILE_BYTES) for n in range(case.size // FILE_BYTES)]
    budget, reducers = case.budget(len(files)), case.workers
    tasks = [piece.size for piece in pieces_of(files, budget.workers, Options())]
    expected = case.size * tuning.WEIGHT_PER_INPUT_BYTE
    table, block = budget.table_for(expected, reducers), budget.block_for(expected)
    merges = case.on_dask and has_short_runs(table, reducers)
    by_task = [list(spills_of(task, None if merges else table)) for task in tasks]
    sizes = [size for spills in by_task for size in spills]
    weight = int(block * WEIGHT_PER_BYTE / SPILLED_PER_BYTE)
    spills = [Spill(size=size, partitions=reducers, heaviest_block=weight) for size in sizes]
    store = store_at("s3://bucket" if case.on_dask else "scratch")
    storage = Storage(store, "scratch", block, read_ahead=budget.read_ahead)
    fan_in = Merger.within(budget, storage, spills).fan_in
    all_tasks = len(tasks) + reducers
    seconds = all_tasks * (SECONDS_FOR_A_DASK_TASK if case.on_dask else SECONDS_FOR_A_TASK)
    remote = {
        "Requests that write scratch": rounded(sum(map(requests_to_write, map(sum, by_task)))),
        "Requests that read scratch": rounded(requests_to_read(sizes, reducers, budget, fan_in)),
        "Scheduler messages": rounded(all_tasks * MESSAGES_FOR_A_TASK),
        "The list of spills, for each reducer": in_bytes(len(sizes) * SENT_FOR_A_SPILL),
    }
    return {
        "Map tasks": rounded(len(tasks)),
        "Spills, and so runs for each reducer": rounded(len(sizes)),
        "Runs in all": rounded(len(sizes) * reducers),
        "The average run": in_bytes(sum(sizes) / len(sizes) / reducers),
        "Merge passes, in map and in reduce tasks": f"{int(merges)} + {passes(len(sizes), fan_in)}",
        **(remote if case.on_dask else dict.fromkeys(remote, "-")),
        "The main process's CPU for tasks": f"{seconds:.2g} s"
        if seconds < 10
        else f"{seconds:.0f} s",
        "Its memory for tasks and spills": in_bytes(
            all_tasks * HELD_FOR_A_TASK + len(sizes) * HELD_FOR_A_SPILL
        ),
    }


def spills_of(task: int, table: int | None) -> list[int]:
    """The bytes of each; of the only one, if there is no limit to it."""
    count = ceil(task * WEIGHT_PER_BYTE / table) if table else 1
    return [int(task * SPILLED_PER_BYTE / count)] * count


def passes(runs: int, fan_in: int) -> int:
    return 1 if runs <= fan_in else 1 + passes(ceil(runs / fan_in), fan_in)


def requests_to_write(size: int) -> int:
    """A task's spills are one upload, which is begun and completed if it is in parts."""
    return 1 if size <= tuning.UPLOAD_PART else 2 + ceil(size / tuning.UPLOAD_PART)


def requests_to_read(sizes: list[int], reducers: int, budget: Budget, fan_in: int) -> int:
    """A run's entry in the directory and then the run; or if it is long, its index and ranges."""
    most = range_for(budget.read_ahead // min(fan_in, len(sizes)))
    runs = (size / reducers for size in sizes)
    return reducers * sum(2 if run <= most else 2 + ceil(run / most) for run in runs)


def rounded(count: float) -> str:
    """To two figures."""
    count = float(f"{count:.2g}")
    return f"{count / 1e6:g} million" if count >= 1e6 else f"{count:,.0f}"


def in_bytes(size: float) -> str:
    unit, name = (1e6, "MB") if size >= 1e6 else (1e3, "kB")
    return f"{float(f'{size / unit:.2g}'):g} {name}"


def table() -> str:
    columns = list(map(figures, CASES.values()))
    rows = [["Computed", *CASES], *([title, *(c[title] for c in columns)] for title in columns[0])]
    head, *body = ("| " + " | ".join(row) + " |" for row in rows)
    return "\n".join([head, "|---|" + "--:|" * len(CASES), *body])


if __name__ == "__main__":
    print(table())
