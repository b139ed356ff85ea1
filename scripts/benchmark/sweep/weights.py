"""The constants that say what something weighs or costs, each measured directly."""

import mmap
import os
import subprocess
import sys
import time
import tracemalloc
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq

from benchmark.data import MB
from benchmark.harness import PACKAGE, spillmr_run
from benchmark.measure import Command, checked, output_of, sampling
from benchmark.sweep import workloads
from benchmark.sweep.inputs import Input, generated
from benchmark.sweep.trials import forked, path_of, trial
from spillmr.system import process, tuning
from spillmr.system.units import MIB

Findings = Iterator[tuple[str, float]]


def _bytes_in(table: str, field: str, pid: int | str = "self") -> int:
    lines = Path(f"/proc/{pid}/{table}").read_text().splitlines()
    return sum(int(line.split()[1]) * 1024 for line in lines if line.startswith(f"{field}:"))


def _growth(make: Callable[[], Any]) -> int:
    """The resident bytes that it takes to hold what is made."""
    process.release_freed_memory()
    before, _held = _bytes_in("status", "RssAnon"), make()
    process.release_freed_memory()
    return _bytes_in("status", "RssAnon") - before


def _traced_peak(function: Callable[[], Any]) -> int:
    """Python's and numpy's peak, plus Arrow's."""
    pa.set_memory_pool(pool := pa.proxy_memory_pool(pa.system_memory_pool()))
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    pa.set_memory_pool(pa.system_memory_pool())
    return peak + pool.max_memory()


def _peak(command: Command, table: str, field: str) -> int:
    """Summed over its processes."""
    sums = [0]

    def sample() -> None:
        with suppress(psutil.NoSuchProcess, FileNotFoundError, ProcessLookupError):
            family = [root := psutil.Process(running.pid), *root.children(recursive=True)]
            sums.append(sum(_bytes_in(table, field, each.pid) for each in family))

    with checked(command, subprocess.DEVNULL) as running, sampling(sample, 0.03):
        running.wait()
    return max(sums)


def _waiting(source: Path, workers: int) -> int:
    """PSS without the libraries' pages, of which other programs would take a share."""
    job = f"{PACKAGE / 'sweep/jobs.py'}:Waiting"
    command = spillmr_run(job, source, f"--workers={workers}", "--overwrite", output=Path("out"))
    return _peak(command, "smaps_rollup", "Pss_Anon")


def _files(count: int) -> Input:
    return generated("numbers", count, "files", count)


def _seconds(workload: workloads.Workload, data: Path) -> float:
    return min(trial(workload, data, {}).seconds for _ in range(3))


def main_process(data: Path) -> Findings:
    tables = {"CSV": ("plain", "out.csv"), "Parquet": ("parquet", "out.parquet")}
    for name, (packing, output) in tables.items():
        source = generated("visits", 1000, packing).under(data)
        arguments = "aggregate", source, "--by=user", "--count", "--scheduler=sequential"
        command = spillmr_run(*arguments, output=Path(output))
        yield f"resident, aggregating 1,000 rows of {name}", _peak(command, "status", "VmHWM")


def worker(start_method: str, data: Path) -> Findings:
    os.environ["SPILLMR_START_METHOD"] = start_method
    source = generated("english", MB // 2).under(data)
    yield "for each worker, from 2 to 4", (_waiting(source, 4) - _waiting(source, 2)) / 2


def input_file(data: Path) -> Findings:
    few, many = (_waiting(_files(count).under(data), 2) for count in (30_000, 60_000))
    yield "from 30,000 files to 60,000, with 2 workers", (many - few) / 30_000


def kept_file(data: Path) -> Findings:
    source, peaks = _files(30_000).under(data), []
    for output, more in (("plain", []), ("kept", ["--incremental"])):
        command = spillmr_run("wordcount", source, "--workers=2", *more, output=Path(output))
        peaks.append(_peak(command, "smaps_rollup", "Pss_Anon"))
    yield "over a plain run, in the first of 30,000 files", (peaks[1] - peaks[0]) / 30_000


def dask_worker(data: Path) -> Findings:
    def importing() -> None:
        import distributed.worker  # noqa: F401

    yield "importing it", _growth(importing)


def least_share(data: Path) -> Findings:
    memory = tuning.MAIN_PROCESS + tuning.FORKED_WORKER + tuning.LEAST_SHARE
    memory = f"@{max(memory // MIB, 128)}M"
    idle = trial(workloads.job("sort", workloads.ONE_LINE), data, {}).peak
    for name in ("users", "join-users", "sort-records", "sessions"):
        yield name + memory, trial(workloads.named(name + memory), data, {}).peak - idle


def sorted_row(data: Path) -> Findings:
    from spillmr.shuffle.rows import Rows
    from spillmr.shuffle.sort import sort_rows

    for kind, size in (("short", 13 * MB), ("urls", 30 * MB), ("english", 16 * MB)):
        keys = pa.array(generated(kind, size).under(data).read_bytes().splitlines())
        rows = Rows.of(keys, pa.nulls(len(keys)))
        yield f"{kind} keys", _traced_peak(partial(sort_rows, rows)) / len(keys)


def _one_row(columns: int) -> pa.Table:
    return pa.table({f"c{n}": [f"{n}"] for n in range(columns)})


def array(data: Path) -> Findings:
    [batch] = _one_row(100).to_batches()
    stored = batch.serialize()
    for name, make in (
        ("read from a run", lambda: pa.ipc.read_record_batch(stored, batch.schema)),
        ("of text, with buffers of its own", lambda: pa.concat_batches([batch, batch])),
    ):
        yield name, _growth(lambda make=make: [make() for _ in range(300)]) / 30_000


def odd_text(data: Path) -> Findings:
    def table(count: int) -> Any:
        texts = [b"%040d" % n for n in range(count)]
        return texts, dict(zip(texts, range(count), strict=True))

    for count in (170_000, 180_000):  # Before and after the dict doubles.
        yield f"among {count:,}", _growth(partial(table, count)) / count - 40


def _parquet(table: pa.Table, **settings: Any) -> pq.ParquetFile:
    pq.write_table(table, "table", compression="none", **settings)
    return pq.ParquetFile("table", pre_buffer=False, buffer_size=tuning.PARQUET_READ_BUFFER)


def _reading(file: pq.ParquetFile, rows: int) -> Any:
    """A reader that has given its first batch."""
    batches = file.iter_batches(rows, use_threads=False)
    return batches, next(batches)


def parquet_array(data: Path) -> Findings:
    file = _parquet(pa.concat_tables([_one_row(100)] * 300))
    yield "of one text", _growth(lambda: list(file.iter_batches(1, use_threads=False))) / 30_000


def column_reader(data: Path) -> Findings:
    file = _parquet(pa.concat_tables([_one_row(3000)] * 2))
    yield "of text", _growth(partial(_reading, file, 1)) / 3000


def dictionary_entry(data: Path) -> Findings:
    texts = pa.array(np.arange(10**7, 10**7 + 500_000)).cast(pa.string())
    file = _parquet(pa.table({"c": texts}), dictionary_pagesize_limit=1 << 30)
    page = (4 + 8) * len(texts)
    # `resident` counts the stored page, and its decoded copy.
    yield "of 8 bytes", (_growth(partial(_reading, file, 1)) - 2 * page) / len(texts)


def parquet_value(data: Path) -> Findings:
    texts = pa.repeat("", count := 1_000_000)
    lists = pa.ListArray.from_arrays(np.arange(0, count + 1, 100, dtype=np.int32), texts)
    for name, column in (("an empty text", texts), ("one in a list", lists)):
        file = _parquet(pa.table({"c": column}))
        yield name, _growth(partial(_reading, file, len(column))) / count


def looked_up_entry(data: Path) -> Findings:
    from spillmr.inputs.formats.parquet.unpacking import _Dictionary

    count = 1_000_000
    body = SimpleNamespace(page=SimpleNamespace(values=count, size=8 * count), read=None)
    room = count * tuning.BYTES_TO_LOOK_UP_AN_ENTRY
    yield "of numbers", _traced_peak(lambda: _Dictionary(body, 8, room)) / count


def mapped_leaf(data: Path) -> Findings:
    for piece in (MIB // 16, tuning.PARQUET_PAGE_PIECE):
        with open(f"in-{piece}", "w+b", buffering=0) as file:
            file.writelines([bytes(piece)] * (64 * MIB // piece))
            mapped = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
        before = _bytes_in("status", "RssFile")
        touched = mapped[:: 4 * MIB]
        growth = _bytes_in("status", "RssFile") - before
        yield f"a byte of a file written {piece:,} at a time", growth / len(touched)
        mapped.close()


def cost_of_a_file(data: Path) -> Findings:
    for name, arguments in (("wordcount", "wordcount"), ("a Python mapper", "headline:Words")):
        shapes = (MB, "files", 1), (MB, "files", 4000), (4 * MB, "files", 1)
        one, many, larger = (
            _seconds(workloads.job(arguments, generated("english", *shape)), data)
            for shape in shapes
        )
        yield name, (many - one) / 4000 / ((larger - one) / (3 * MB))


def expansion(data: Path) -> Findings:
    for kind, size in (("english", 3 * MB), ("visits", 100_000), ("events", 100_000)):
        plain, packed = (generated(kind, size, how).under(data) for how in ("plain", "gzip"))
        yield f"{kind}, by gzip -1", plain.stat().st_size / packed.stat().st_size


def fed_workers(data: Path) -> Findings:
    for name in ("wordcount", "sort", "headline:Words"):
        size = 3 * MB if ":" in name else 16 * MB
        packed = generated("english", size, "gzip").under(data)
        start = time.process_time()
        pa.input_stream(packed).read()
        reading = time.process_time() - start
        yield name, _seconds(workloads.job(name, generated("english", size)), data) / reading


def read_without_arrow(data: Path) -> Findings:
    """The size at which Python's reading has cost as much as the imports that it saves."""
    workload = workloads.question("users", 60_000)
    result = workloads.result_of("small", workload)
    path = path_of(result, data)
    script = (
        "import sys, time, spillmr; from spillmr.system import tuning;"
        "tuning.READ_WITHOUT_ARROW = int(sys.argv[2]); result = spillmr.Result(sys.argv[1]);"
        "start = time.process_time(); list(result); print(time.process_time() - start)"
    )
    arrow, plain = (
        min(float(output_of([sys.executable, "-c", script, path, str(size)])) for _ in range(2))
        for size in (0, 1 << 40)
    )
    size = sum(part.stat().st_size for part in path.glob("part*"))
    yield f"{size:,} bytes take {plain:.2f} s, and {arrow:.2f} with Arrow", size * arrow / plain


SCALES: dict[str, Callable[[Path], Findings]] = {
    "BYTES_TO_SORT_A_ROW": sorted_row,
    "BYTES_FOR_AN_ARRAY": array,
    "MAIN_PROCESS": main_process,
    "FORKED_WORKER": partial(worker, "fork"),
    "SPAWNED_WORKER": partial(worker, "spawn"),
    "BYTES_FOR_AN_INPUT_FILE": input_file,
    "DASK_WORKER": dask_worker,
    "BYTES_FOR_A_HELD_COLUMN": array,
    "BYTES_FOR_AN_ODD_TEXT": odd_text,
    "BYTES_TO_FIND_A_FILE": kept_file,
    "BYTES_TO_KEEP_A_FILE": kept_file,
    "LEAST_SHARE": least_share,
    "COST_OF_A_FILE": cost_of_a_file,
    "EXPANSION": expansion,
    "WORKERS_FED_BY_A_READER": fed_workers,
    "BYTES_FOR_A_PARQUET_ARRAY": parquet_array,
    "BYTES_FOR_A_MAPPED_LEAF": mapped_leaf,
    "BYTES_FOR_A_COLUMN_READER": column_reader,
    "BYTES_FOR_A_DICTIONARY_ENTRY": dictionary_entry,
    "BYTES_FOR_A_PARQUET_VALUE": parquet_value,
    "BYTES_TO_LOOK_UP_AN_ENTRY": looked_up_entry,
    "READ_WITHOUT_ARROW": read_without_arrow,
}


def weigh(name: str, data: Path) -> Iterator[str]:
    for what, figure in forked(lambda: list(SCALES[name](data))):
        yield f"  {name} {getattr(tuning, name):,}: {figure:,.1f} {what}"
