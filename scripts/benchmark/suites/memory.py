"""Whether ``--memory`` holds, on data that is larger than the limit and awkwardly shaped."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from benchmark import outputs
from benchmark.data import GB, KB, MB, Dataset
from benchmark.harness import MIB, Bench, Row, Verdict, Workload, job, log, spillmr, spillmr_run
from benchmark.measure import DENSE, RunError, measure, output_of, shell

LIMITS_MIB = (256, 512, 2048)
OVERSIZE = 1.5  # the data of a shape, relative to the limit
SCRATCH_TARGET = 1.2


@dataclass(frozen=True)
class Shape:
    name: str
    about: str
    job_class: str | None  # None is the built-in sort, on 100-byte lines
    weight: int = 1  # bytes of data for each line of a job's input, or each byte of a sort's
    pairs: int = 1  # that the job yields for each line
    options: tuple[str, ...] = ()
    files: int = 0
    size: int = 0  # a fixed input size, which runs under the smallest limit only

    def run(self, bench: Bench) -> Iterator[Row]:
        for limit in LIMITS_MIB[:1] if self.size else LIMITS_MIB:
            row = Row(self.name, {"--memory": f"{limit} MiB"})
            try:
                self.run_under(limit, bench, row)
            except RunError as error:
                log(error.details)
                row.verdict = Verdict.FAILED
                row.notes.append(f"at {limit} MiB: {error}")
            yield row

    def run_under(self, limit: int, bench: Bench, row: Row) -> None:
        size = bench.scaled(self.size or OVERSIZE * limit * MIB / self.weight)
        dataset = Dataset("numbers" if self.job_class else "records", size)
        if self.files:
            dataset = replace(dataset, packing="files", files=bench.scaled(self.files))
        source, output = bench.input(dataset), bench.fresh("output")
        name = job("hostile", self.job_class) if self.job_class else "sort"
        command = spillmr_run(name, source, *self.options, output=output, memory_mib=limit)
        run = measure(command, share=DENSE)
        log(f"  {limit} MiB: peak {run.peak_pss / MIB:.0f} MiB")
        row.cells["peak"] = f"{run.peak_pss / MIB:.0f} MiB"
        row.cells["share"] = f"{run.peak_pss / MIB / limit:.0%}"
        row.cells["seconds"] = f"{run.seconds:.1f}"
        row.figures = asdict(run) | {"limit": limit * MIB}
        if self.job_class:
            require_total(output, size * self.pairs)
        else:
            require_sorted(output, source, bench)
        if not run.peak_pss:
            raise RunError("no memory sample was taken")
        row.verdict = Verdict.MET if run.peak_pss <= limit * MIB else Verdict.FAILED


def require_total(output: Path, expected: int) -> None:
    add_up = '"$@" | awk -F "\\t" \'{ total += $NF } END { printf "%.0f", total }\''
    if (total := int(output_of(shell(add_up, *spillmr("cat", output))))) != expected:
        raise RunError(f"the result counts {total} values, not {expected}")


def require_sorted(output: Path, source: Path, bench: Bench) -> None:
    script = 'find "$1" -type f -exec cat {} + | sort -S 1G -T "$2"'
    expected = outputs.digest(shell(script, source, bench.work))
    outputs.require_equal({"spillmr": outputs.digest(spillmr("cat", output)), "sort": expected})


def scratch(bench: Bench) -> Iterator[Row]:
    source = bench.input(Dataset("records", bench.scaled(2 * GB)))
    output, directory = bench.fresh("output"), bench.empty_directory("scratch")
    command = spillmr_run("sort", source, "--scratch", directory, output=output, memory_mib=256)
    run = measure(command, share=DENSE, scratch=directory)
    require_sorted(output, source, bench)
    ratio = run.peak_scratch / source.stat().st_size
    cells = {
        "--memory": "256 MiB",
        "peak": f"{run.peak_scratch / MIB:.0f} MiB on disk",
        "share": f"{ratio:.0%} of the input (at most {SCRATCH_TARGET:.0%})",
        "seconds": f"{run.seconds:.1f}",
    }
    row = Row("scratch", cells, figures=asdict(run) | {"ratio": ratio})
    if run.peak_scratch:
        row.verdict = Verdict.MET if ratio <= SCRATCH_TARGET else Verdict.FAILED
    else:
        row.notes.append("no scratch file was seen, so nothing was checked")
    yield row


SHAPES = [
    Shape("long-keys", "1 KB keys", "LongKeys", weight=KB),
    Shape("large-values", "1 MB values", "LargeValues", weight=MB),
    Shape("growing-combiner", "values that grow in a combiner", "GrowingCombiner", weight=KB),
    Shape("million-pairs", "a million pairs a line", "MillionPairs", weight=32 * MB, pairs=10**6),
    Shape("hot-key", "all values under one key", "HotKey", weight=64),
    Shape("many-reducers", "sort with 1,000 reducers", None, options=("--reducers", "1000")),
    Shape("many-workers", "sort with 64 workers asked for", None, options=("--workers", "64")),
    Shape("many-files", "sort of 100,000 small files", None, files=100_000),
    Shape("sort-2gb", "sort of 2 GB", None, size=2 * GB),
    Shape("keys-20m", "a Python job with 20M distinct keys", "DistinctKeys", size=20 * 10**6),
    Shape("values-40m", "one key with 40M values", "HotKey", size=40 * 10**6),
]
WORKLOADS = [
    *(Workload(shape.name, shape.about, shape.run) for shape in SHAPES),
    Workload("scratch", "peak scratch of a 2 GB sort", scratch),
]
