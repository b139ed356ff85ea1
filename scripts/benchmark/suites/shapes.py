"""Cost per byte on inputs and options that the headline workloads do not have.

A family is one job on several shapes, of which the first is the easy one. Each shape runs from the
command line and from Python, and the two results must agree. Bytes are those of the plain text,
however it is packed.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from benchmark import outputs
from benchmark.data import MB, TABLES, Dataset
from benchmark.harness import MEMORY_MIB, Bench, Row, Verdict, Workload, log, python, spillmr
from benchmark.measure import Command, RunError, shell
from benchmark.peers.roster import STREAM_MAPPER, STREAM_REDUCER
from benchmark.race import Entrant, race, require_agreement

COST_TARGET = 3
BYTES_PER_VISIT = 33
LONGEST_LINE = 200 * MB
SMALL_FILE, MOST_FILES = 100, 100_000


@dataclass(frozen=True)
class Shape:
    name: str
    job: str
    kind: str
    packing: str = "plain"
    parameters: dict[str, Any] = field(default_factory=dict)  # the job's own
    options: dict[str, Any] = field(default_factory=dict)
    piped: bool = False
    like_easy: bool = False  # its result must equal the easy shape's

    def dataset(self, size: int) -> Dataset:
        if self.kind in TABLES:
            return Dataset(self.kind, max(size // BYTES_PER_VISIT, 1), self.packing)
        if self.packing == "one-line":
            size = min(size, LONGEST_LINE)
        files = min(max(size // SMALL_FILE, 1), MOST_FILES) if self.packing == "files" else 1
        return Dataset(self.kind, size, self.packing, files)

    def command(self, source: Path, output: Path, *, from_python: bool) -> Command:
        options = {"output": str(output), "memory": f"{MEMORY_MIB}M"} | self.options
        name = "-" if self.piped else source
        if from_python:
            keywords = json.dumps(self.parameters), json.dumps(options)
            command = python("benchmark.jobs.from_python", self.job, name, *keywords)
        else:
            destination = options.pop("output")
            arguments = flags(self.parameters | options)
            command = spillmr("run", self.job, name, "-o", destination, *arguments)
        return shell('cat "$1" | "${@:2}"', source, *command) if self.piped else command

    def entrant(self, source: Path, *, from_python: bool = False) -> Entrant:
        def reader(output: Path) -> Command:
            return spillmr("cat", output, *(["--format", "tsv"] if output_format else []))

        output_format = self.options.get("output_format")
        return Entrant(
            "spillmr.run" if from_python else "command line",
            lambda output, _: self.command(source, output, from_python=from_python),
            None if output_format == "null" else reader,
        )


def flags(keywords: dict[str, Any]) -> Iterator[str]:
    for name, value in keywords.items():
        yield "--" + name.replace("_", "-")
        if value is not True:
            yield ",".join(value) if isinstance(value, list) else str(value)


@dataclass(frozen=True)
class Family:
    name: str
    about: str
    shapes: list[Shape]

    def run(self, bench: Bench) -> Iterator[Row]:
        easy: list[Entrant] = []
        easy_bytes = 0
        for shape in self.shapes:
            log(f" {shape.name}")
            dataset = shape.dataset(bench.size)
            size = bench.input(replace(dataset, packing="plain", files=1)).stat().st_size
            source = bench.input(dataset)
            entrants = [shape.entrant(source, from_python=i == "python") for i in bench.interfaces]
            race(bench, entrants)
            if not easy:
                easy, easy_bytes = entrants, size
            row = Row(f"{self.name}: {shape.name}", figures={"bytes": size})
            costs = []
            for entrant, base in zip(entrants, easy, strict=True):
                if entrant.error:
                    continue
                figures = row.figures[entrant.name] = entrant.figures()
                cell = f"{entrant.seconds:.2f} s, {size / MB / entrant.seconds:.3g} MB/s"
                if entrant is not base and not base.error:
                    figures["cost"] = (entrant.seconds / size) / (base.seconds / easy_bytes)
                    costs.append(figures["cost"])
                    cell += f", cost {figures['cost']:.2f}x"
                row.cells[entrant.name] = cell
            if costs:
                row.cells["target"] = f"cost at most {COST_TARGET}x"
                row.verdict = Verdict.of(max(costs) <= COST_TARGET)
            try:
                require_agreement(entrants)
                if shape.like_easy and easy[0].digest:
                    outputs.require_equal({"this": entrants[0].digest, "easy": easy[0].digest})
            except RunError as error:
                row.verdict = Verdict.FAILED
                row.notes.append(str(error))
            yield row


def varied(name: str) -> str:
    return f"benchmark.jobs.varied:{name}"


def with_options(name: str, **options: Any) -> Shape:
    return replace(WORDS, name=name, options=options, like_easy=True)


def packed(easy: Shape) -> list[Shape]:
    same = replace(easy, like_easy=True)
    return [
        easy,
        replace(same, name="small files", packing="files"),
        replace(same, name="one gzip file", packing="gzip"),
        replace(same, name="pipe", piped=True),
    ]


def texts(easy: Shape, **one_line_options: Any) -> list[Shape]:
    kinds = ("russian", "chinese", "accented", "long-words")
    return [
        easy,
        *(replace(easy, name=kind, kind=kind) for kind in kinds),
        replace(easy, name="one line", packing="one-line", options=one_line_options),
    ]


KEY_KINDS = ("short", "urls", "timestamps", "1kb", "equal", "distinct", "sorted", "skewed")
WORDS = Shape("english", varied("Words"), "english")
WORDCOUNT = Shape("english", "wordcount", "english")
SORT = Shape("records", "sort", "records")
AGGREGATE = Shape("csv", "aggregate", "visits", parameters={"by": ["page"], "sum": ["bytes"]})
STREAMING = {"mapper": STREAM_MAPPER, "reducer": STREAM_REDUCER}

FAMILIES = [
    Family(
        "python-keys",
        "a Python count, by kind of key",
        [
            *(Shape(kind, varied("TextKeys"), kind) for kind in KEY_KINDS),
            Shape("ints", varied("IntKeys"), "ints"),
            Shape("floats", varied("FloatKeys"), "floats"),
            Shape("tuples", varied("TupleKeys"), "pairs"),
            Shape("mixed types", varied("MixedKeys"), "ints"),
        ],
    ),
    Family(
        "sort-lines",
        "sort, by kind of line",
        [SORT, *(Shape(kind, "sort", kind) for kind in KEY_KINDS)],
    ),
    Family("wordcount-text", "wordcount, by kind of text", texts(WORDCOUNT)),
    # A mapper is given its whole line, and this one makes a list of all the words in it.
    Family("python-text", "a Python word count, by kind of text", texts(WORDS, memory="4G")),
    Family("wordcount-inputs", "wordcount, by packing", packed(WORDCOUNT)),
    Family("python-inputs", "a Python word count, by packing", packed(WORDS)),
    Family(
        "aggregate-inputs",
        "aggregate, by table format",
        [
            AGGREGATE,
            replace(AGGREGATE, name="quoted csv", packing="quoted", like_easy=True),
            replace(AGGREGATE, name="parquet", packing="parquet", like_easy=True),
        ],
    ),
    Family(
        "python-options",
        "a Python word count, by feature",
        [
            WORDS,
            replace(WORDS, name="own combiner", job=varied("OwnCombiner"), like_easy=True),
            replace(WORDS, name="pipeline", job=varied("pipeline")),
            Shape("streaming", "streaming", "english", parameters=STREAMING, like_easy=True),
            with_options("jsonl output", output_format="jsonl"),
            with_options("parquet output", output_format="parquet"),
            replace(WORDS, name="text output", options={"output_format": "text"}),
            replace(WORDS, name="null output", options={"output_format": "null"}),
            with_options("--max-errors", max_errors=10),
            with_options("--resume", resume=True),
            with_options("256 reducers", reducers=256),
        ],
    ),
]
WORKLOADS = [Workload(family.name, family.about, family.run) for family in FAMILIES]
