"""Each member of a job does what it promises."""

import dataclasses
import functools
import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy
import pytest

import spillmr
from spillmr.builtins import WordCount
from spillmr.job.base import parameters
from tests.api.support import COUNTS, TEXT, Words, run_here, write

MANY_LINES = "".join(f"w{n % 7} w{n % 11}\n" for n in range(1000))


class Invert(spillmr.Job):
    least: int = 0

    def mapper(self, word, count):
        if count >= self.least:
            yield count, word


def test_fields_are_keyword_arguments():
    assert (Invert().least, Invert(least=2).least) == (0, 2)
    with pytest.raises(spillmr.UsageError, match="no field 'most'; its fields are: least"):
        Invert(most=1)


def test_fields_are_inherited_from_jobs_and_from_plain_classes():
    class Mixin:
        table: Path

    class Child(Mixin, Invert):
        tags: list[str] = []

    found = [(field.name, field.type, field.required) for field in parameters(Child())]
    assert found == [("least", int, False), ("table", Path, True), ("tags", str, False)]


def test_a_job_may_be_a_dataclass():
    @dataclasses.dataclass(frozen=True)
    class Tagged(Words):
        tag: str

        def mapper(self, path, line):
            self.count("lines")
            yield self.tag, 1

    assert list(run_here(Tagged("t"))) == [("t", 3)]


def test_a_job_may_use_the_name_context_for_itself():
    class Own(Words):
        def setup(self):
            self.context = "mine"

        def mapper(self, path, line):
            yield self.context, 1

    assert list(run_here(Own)) == [("mine", 3)]


def test_running_a_job_does_not_change_it():
    class Counting(Words):
        def setup(self):
            self.table = {}
            self.count("setups")

    job = Counting()
    before = dict(vars(job))
    assert list(run_here(job)) == list(run_here(job)) == COUNTS
    assert vars(job) == before


def test_setup_and_teardown_run_once_for_each_worker_and_phase():
    class Logged(Words):
        def note(self, event):
            with open("events", "a") as file:
                file.write(f"{os.getpid()} {event}\n")

        def setup(self):
            self.note("setup")

        def teardown(self):
            self.note("teardown")

    result = spillmr.run(Logged, write("in.txt", MANY_LINES), workers=2, split_size="1K")
    events = {}
    for line in Path("events").read_text().splitlines():
        events.setdefault(line.split()[0], []).append(line.split()[1])
    assert result.stats["map"]["tasks"] > 4
    assert list(events.values()) == [["setup", "teardown"]] * 4


@pytest.mark.parametrize("scheduler", ["sequential", "cpu_parallel", ThreadPoolExecutor(2)])
def test_counters_are_exact_wherever_they_are_counted(scheduler):
    class Counting(spillmr.Job):
        def prepare(self, files, options):
            self.count("prepared")

        def source(self):
            for number in range(50):
                self.count("made")
                yield number, None
            self.count("ended")

        def mapper(self, number, _):
            self.count("sum", number)
            yield number % 5, 1

        def reducer(self, key, values):
            self.count("keys")
            yield key, sum(values)

    counters = run_here(Counting, scheduler=scheduler, workers=2).stats["counters"]
    assert counters == {"prepared": 1, "made": 50, "ended": 1, "sum": 1225, "keys": 5}


def test_columns_name_the_result():
    class Named(Words):
        columns = ["word", "n"]

    run_here(Named, output="out.csv")
    assert Path("out.csv").read_text().split() == ["word,n", "a,3", "b,2", "c,1"]


class Span(NamedTuple):
    first: int
    last: int


@dataclasses.dataclass
class Extent:
    first: int
    last: int


@pytest.mark.parametrize("kind", [Span, Extent])
def test_named_tuples_and_dataclasses_keep_their_type_and_bring_their_names(kind):
    class Positions(spillmr.Job):
        def mapper(self, path, line):
            yield "k", kind(len(line), len(line))

        def reducer(self, key, values):
            spans = list(values)
            assert {type(span) for span in spans} == {kind}
            yield key, kind(spans[0].first, spans[-1].last)

    assert run_here(Positions).columns == ["key", "first", "last"]
    run_here(Positions, output="out.jsonl")
    assert Path("out.jsonl").read_text() == '{"key":"k","first":3,"last":1}\n'


def test_a_map_only_job_keeps_input_order(tiny_buffers):
    class Lengths(spillmr.Job):
        reducers = 0

        def mapper(self, path, line):
            yield line, len(line)

    result = run_here(Lengths, write("in.txt", MANY_LINES), split_size="1K", workers=3)
    assert list(result) == [(line, len(line)) for line in MANY_LINES.splitlines()]


def test_the_option_wins_over_the_jobs_number_of_reducers():
    class Three(Words):
        reducers = 3

    assert len(run_here(Three).parts) == 3
    assert len(run_here(Three, reducers=5).parts) == 5


def test_sort_values_by_a_function_descending_keeps_ties_in_input_order():
    class Ordered(spillmr.Job):
        sort_values = spillmr.By(lambda word: len(word), descending=True)

        def mapper(self, path, line):
            yield None, line

        def reducer(self, key, words):
            yield key, list(words)

    result = run_here(Ordered, write("in.txt", "z\nbb\na\nccc\naa\n"))
    assert list(result) == [(None, ["ccc", "bb", "aa", "z", "a"])]


class Sides(spillmr.Job):
    def from_json(self, path, record):
        yield record["k"], "json"

    inputs = {
        "events": spillmr.Input(format="jsonl", mapper=from_json),
        "names": spillmr.Input(mapper=lambda path, line: [(line, "line")]),
        "table": spillmr.Input(format="csv"),
    }

    def mapper(self, path, row):
        yield row["k"], "csv"


def test_named_inputs_have_their_own_formats_and_mappers_and_come_as_declared():
    inputs = {
        "table": write("t", "k\na\n"),
        "names": [write("n1", "a\n"), write("n2", "b\n")],
        "events": write("e", '{"k": "a"}\n'),
    }
    assert list(run_here(Sides, inputs)) == [
        ("a", "json"),
        ("a", "line"),
        ("a", "csv"),
        ("b", "line"),
    ]
    with pytest.raises(spillmr.UsageError, match="input 'events' is missing"):
        run_here(Sides, {"table": "t", "names": "n1"})


def test_a_pipeline_maps_what_the_step_before_yields(tiny_buffers):
    counts = Counter(MANY_LINES.split())
    pipeline = spillmr.Pipeline(Words, spillmr.Pipeline(Invert(least=100)))
    result = run_here(pipeline, write("in.txt", MANY_LINES), split_size="1K", reducers=2)
    assert sorted(result) == sorted((n, word) for word, n in counts.items() if n >= 100)


def test_a_job_with_a_source_can_be_repeated_in_a_pipeline():
    class Double(spillmr.Job):
        def source(self):
            return {"a": 1}

        def mapper(self, key, value):
            yield key, value * 2

    result = spillmr.run(spillmr.Pipeline(*[Double()] * 5), scheduler="sequential")
    assert list(result) == [("a", 32)]


def test_a_built_in_can_start_a_pipeline():
    assert list(run_here(spillmr.Pipeline(WordCount(), Invert(least=2)))) == [(2, "b"), (3, "a")]


def test_a_result_is_the_input_of_another_job():
    assert list(run_here(Invert, run_here(Words))) == [(1, "c"), (2, "b"), (3, "a")]
    assert Path("in.txt").read_text() == TEXT


def test_a_source_is_consumed_lazily():
    class Endless(spillmr.Job):
        def source(self):
            number = 0
            while number := number + 1:
                yield number, None

        def mapper(self, number, _):
            yield number, 1 / (1000 - number)

    with pytest.raises(spillmr.JobError, match=r"(?s)source\(\), pair 1000.*ZeroDivisionError"):
        spillmr.run(Endless, workers=2)


def test_counters_take_numpy_numbers_and_names_that_are_not_text():
    class Counting(Words):
        def mapper(self, path, line):
            self.count(404, numpy.int64(2))
            self.count("404")

    assert run_here(Counting).stats["counters"] == {"404": 9}


def test_an_inputs_mapper_may_be_decorated():
    def decorated(method):
        return functools.wraps(method)(lambda *arguments: method(*arguments))

    class Lines(Words):
        @decorated
        def from_text(self, path, line):
            yield "lines", 1

        inputs = {"text": spillmr.Input(mapper=from_text)}

    assert list(run_here(Lines)) == [("lines", 3)]


def test_a_pipeline_resumes_at_the_step_that_failed():
    class Fragile(Invert):
        def setup(self):
            Path("mended").read_text()

    class Noted(Words):
        def setup(self):
            with open("setups", "a") as file:
                file.write("x")

    pipeline = spillmr.Pipeline(Noted, Fragile)
    inputs = write("in.txt", TEXT)
    with pytest.raises(spillmr.JobError, match="mended"):
        run_here(pipeline, inputs, output="out", resume=True)
    write("mended", "")
    result = run_here(pipeline, inputs, output="out", resume=True)
    assert list(result) == [(1, "c"), (2, "b"), (3, "a")]
    assert Path("setups").read_text() == "xxx"  # Its map and reduce phases, and the check.
