"""spillmr against other tools: the same input, cores and memory, and the same sorted result."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from benchmark import outputs
from benchmark.data import GB, MB, Dataset
from benchmark.harness import (
    Bench,
    Row,
    Verdict,
    Workload,
    cores,
    job,
    python,
    spillmr,
    spillmr_run,
)
from benchmark.measure import RunError, output_of
from benchmark.peers import roster
from benchmark.race import OURS, Entrant, probe_memory, race, require_agreement

MILLION = 10**6
PYTHON_TOOLS = ("dampr", "dask", "pyspark")
DATABASES = ("duckdb", "polars")


@dataclass(frozen=True)
class Contest:
    name: str
    about: str
    task: str  # the peers' name for it
    arguments: tuple[str, ...]
    inputs: tuple[Dataset, ...]
    peers: tuple[str, ...]
    targets: dict[tuple[str, ...], float]  # times as fast as the fastest of these peers
    job_class: str | None = None  # a Python job, whose functions are also run bare
    ties: tuple[str, int] | None = None  # the key's delimiter and field, if keys repeat

    def run(self, bench: Bench) -> Iterator[Row]:
        inputs = [bench.input(replace(d, size=bench.scaled(d.size))) for d in self.inputs]
        ours = Entrant(
            OURS,
            lambda output, _: spillmr_run(*self.arguments, *inputs, output=output),
            partial(spillmr, "cat"),
        )
        peers = {
            peer: Entrant(roster.TITLES[peer], partial(roster.command, peer, self.task, inputs))
            for peer in self.peers
            if peer in bench.peers
        }
        digest = outputs.digest
        if self.ties:
            delimiter, field = self.ties
            digest = partial(
                outputs.digest_ignoring_ties, delimiter=delimiter, field=field, scratch=bench.work
            )
        race(bench, [ours], list(peers.values()), digest)
        probe_memory(bench, [ours, *peers.values()])

        finished = {name: peer for name, peer in peers.items() if not peer.error}
        row = Row(self.name, {OURS: "" if ours.error else ours.summary(bench.repeat)})
        row.cells["peers"] = "<br>".join(
            f"{peer.name} {peer.summary(bench.repeat)}" for peer in finished.values()
        )
        row.figures["programs"] = {
            entrant.name: entrant.figures()
            for entrant in [ours, *finished.values()]
            if not entrant.error
        }
        row.notes += [f"{peer.name} failed: {peer.error}" for peer in peers.values() if peer.error]
        if not finished:
            row.notes.append("no peer ran, so the result was not checked")
        try:
            require_agreement([*finished.values()])
            require_agreement([ours, *finished.values()])
            self.add_ratios(row, ours, finished)
            self.add_limit(row, ours, inputs[0])
        except RunError as error:
            row.verdict = Verdict.FAILED
            row.notes.append(str(error))
        yield row

    def add_ratios(self, row: Row, ours: Entrant, peers: dict[str, Entrant]) -> None:
        ratios = []
        for group, target in self.targets.items():
            if rivals := [peers[name] for name in group if name in peers]:
                best = min(rivals, key=lambda peer: peer.seconds)
                ratios.append((best.name, best.seconds / ours.seconds, target))
        row.cells["ratio"] = "<br>".join(f"{ratio:.2f}x {name}" for name, ratio, _ in ratios)
        row.cells["target"] = "<br>".join(f"{target:g}x" for _, _, target in ratios)
        row.figures["ratios"] = {name: {"ratio": r, "target": t} for name, r, t in ratios}
        if ratios:
            row.verdict = Verdict.of(all(ratio >= target for _, ratio, target in ratios))

    def add_limit(self, row: Row, ours: Entrant, path: Path) -> None:
        if self.job_class:
            limit = float(output_of(python("benchmark.jobs.bare", self.job_class, path))) / cores()
            row.cells["limit"] = f"{limit:.2f} s; spillmr takes {ours.seconds / limit:.2f}x"
            row.figures["limit_seconds"] = limit


def python_job(name: str, about: str, job_class: str, dataset: Dataset, target: float) -> Contest:
    arguments, targets = (job("headline", job_class),), {PYTHON_TOOLS: target}
    return Contest(
        f"python-{name}", about, name, arguments, (dataset,), PYTHON_TOOLS, targets, job_class
    )


def wordcount(name: str, about: str, size: int) -> Contest:
    inputs = (Dataset("english", size),)
    return Contest(name, about, "wordcount", ("wordcount",), inputs, DATABASES, {("duckdb",): 2})


def sort(name: str, about: str, size: int, peers: tuple[str, ...]) -> Contest:
    targets = {("duckdb",): 2, ("gnu",): 3}
    return Contest(name, about, "sort", ("sort",), (Dataset("records", size),), peers, targets)


def aggregate(name: str, about: str, key: str, target: float) -> Contest:
    arguments = ("aggregate", "--by", key, "--count", "--sum", "bytes")
    targets = {("duckdb",): target}
    return Contest(name, about, f"aggregate-{key}", arguments, (VISITS,), DATABASES, targets)


VISITS = Dataset("visits", 20 * MILLION)
CONTESTS = [
    python_job("words", "Python word count, 100 MB", "WordCount", Dataset("english", 100 * MB), 3),
    python_job(
        "median", "Python median per key, 5M rows", "Median", Dataset("visit-lines", 5 * MILLION), 5
    ),
    python_job(
        "sessions", "Python sessions, 3M rows", "Sessions", Dataset("clicks", 3 * MILLION), 4
    ),
    python_job(
        "spending", "Python on JSON Lines, 2M rows", "Spending", Dataset("events", 2 * MILLION), 4
    ),
    wordcount("wordcount-100mb", "wordcount, 100 MB", 100 * MB),
    wordcount("wordcount-1gb", "wordcount, 1 GB", GB),
    sort("sort-1gb", "sort, 1 GB", GB, (*DATABASES, "gnu")),
    aggregate("aggregate-10m", "aggregate, 20M rows, 10M groups", "user", 2),
    aggregate("aggregate-50k", "aggregate, 20M rows, 50k groups", "page", 1),
    Contest(
        "join",
        "join, 20M by 2M rows",
        task="join",
        arguments=("join", "--on", "user"),
        inputs=(VISITS, Dataset("users", 2 * MILLION)),
        peers=DATABASES,
        targets={("duckdb",): 2},
        ties=("\t", 1),
    ),
    Contest(
        "sort-key",
        "sort --key, 20M rows",
        task="sort-key",
        arguments=("sort", "--key", "ts:num", "--header"),
        inputs=(VISITS,),
        peers=(*DATABASES, "gnu"),
        targets={("duckdb",): 2},
        ties=(",", 3),
    ),
    Contest(
        "streaming",
        "streaming word count, 50 MB",
        task="streaming",
        arguments=(
            "streaming",
            *("--mapper", roster.STREAM_MAPPER, "--reducer", roster.STREAM_REDUCER),
        ),
        inputs=(Dataset("english", 50 * MB),),
        peers=("gnu", "mrjob"),
        targets={("gnu",): 1, ("mrjob",): 3},
    ),
]
# Polars is left out: with no limit set it may hold the whole input in memory.
LARGE_CONTESTS = [sort("sort-10gb", "sort, 10 GB", 10 * GB, ("duckdb", "gnu"))]

WORKLOADS = [Workload(contest.name, contest.about, contest.run) for contest in CONTESTS]
LARGE = [Workload(contest.name, contest.about, contest.run) for contest in LARGE_CONTESTS]
