"""`spillmr.testing`."""

import pytest

import spillmr
from spillmr.builtins import Aggregate
from spillmr.testing import check_combiner, run_job
from tests.api.support import COUNTS, Words

READINGS = ["a 1", "a 2", "a 6", "b 0.1", "b 0.2", "b 0.3", "c 4"]


def test_records_are_lines():
    assert run_job(Words, ["b a", "c a b\n", "a"]) == COUNTS
    assert run_job(Words, []) == []


@pytest.mark.parametrize("kind", ["csv", "tsv", "jsonl", "parquet"])
def test_records_are_dicts_for_tables(kind):
    class Cells(spillmr.Job):
        input_format = kind

        def mapper(self, path, row):
            yield row["k"], row["v"]

    rows = [{"k": "b", "v": 'say "a,b"\n\tand go'}, {"k": "a", "v": "007"}]
    assert run_job(Cells, rows) == [("a", "007"), ("b", 'say "a,b"\n\tand go')]


def test_records_by_input_name():
    class Two(spillmr.Job):
        inputs = {
            "whole": spillmr.Input("files", mapper=lambda path, text: [("file", text)]),
            "lines": spillmr.Input(mapper=lambda path, line: [("line", line)]),
        }

    pairs = run_job(Two, {"whole": ["a\nb", "c"], "lines": ["d"]})
    assert pairs == [("file", "a\nb"), ("file", "c"), ("line", "d")]


def test_pairs_stand_in_for_an_earlier_step():
    class Largest(spillmr.Job):
        reducer = spillmr.Max()

    assert run_job(Largest, pairs=[("a", 1), ("a", 5), ("b", 2)]) == [("a", 5), ("b", 2)]


def test_a_built_in_can_be_tried():
    assert run_job(Aggregate(by=["k"], count=True), [{"k": "a"}, {"k": "a"}]) == [("a", (2,))]


class RightMean(spillmr.Job):
    def setup(self):
        self.add = sum

    def mapper(self, path, line):
        key, number = line.split()
        yield key, (float(number), 1)

    def combiner(self, key, values):
        yield tuple(map(self.add, zip(*values, strict=True)))

    def reducer(self, key, values):
        total, count = map(sum, zip(*values, strict=True))
        yield key, total / count


def test_a_right_combiner_passes():
    check_combiner(RightMean, iter(READINGS))


@pytest.mark.parametrize(
    ("combiner", "message"),
    [
        (lambda values: [sum(values) / len(values)], r"changes the result: \('a', 3.75\), not"),
        (lambda values: [len(values)], "changes the result"),
        (lambda values: [("a", sum(values))], "makes the job fail"),
    ],
)
def test_a_wrong_combiner_is_caught(combiner, message):
    class Mean(spillmr.Job):
        reducer = spillmr.Mean()

        def mapper(self, path, line):
            key, number = line.split()
            yield key, float(number)

        def combiner(self, key, values):
            yield from combiner(list(values))

    with pytest.raises(AssertionError, match=message):
        check_combiner(Mean, READINGS)


def test_a_job_without_a_combiner_cannot_pass_the_check():
    with pytest.raises(spillmr.UsageError, match="no hand-written combiner"):
        check_combiner(Words, ["a"])


class Echo(spillmr.Job):
    def mapper(self, path, record):
        yield 0, record


@pytest.mark.parametrize(
    ("record", "options"),
    [
        ({"a": "1"}, {"input_format": "csv"}),
        ({"a": 1}, {"input_format": "parquet"}),
        ({"a": "1,5", "b": "2"}, {"input_format": "csv", "delimiter": ";"}),
        ({"1": "x", "2": "y"}, {"input_format": "tsv", "no_header": True}),
        ("é", {"encoding": "latin-1"}),
        ("é", {"encoding": "utf-16"}),
    ],
)
def test_input_options_leave_the_records_as_they_were_given(record, options):
    assert run_job(Echo, [record], **options) == [(0, record)]


def test_bytes_are_read_in_the_encoding():
    assert run_job(Echo, [b"\xe9"], encoding="latin-1") == [(0, "é")]


@pytest.mark.parametrize(("kind", "missing"), [("csv", ""), ("parquet", None)])
def test_a_column_that_the_first_record_lacks_is_kept(kind, missing):
    pairs = run_job(Echo, [{"a": "1"}, {"a": "2", "b": "3"}], input_format=kind)
    assert pairs == [(0, {"a": "1", "b": missing}), (0, {"a": "2", "b": "3"})]


@pytest.mark.parametrize("call", [run_job, check_combiner])
def test_one_string_is_not_taken_for_a_record_per_character(call):
    with pytest.raises(spillmr.UsageError, match="a list of lines or dicts, not 'a 1'"):
        call(RightMean, "a 1")


def test_params_set_fields_on_a_copy():
    class Scaled(RightMean):
        factor: int

        def mapper(self, path, line):
            yield line, (self.factor, 1)

    job = Scaled(factor=1)
    assert run_job(job, ["a"], params={"factor": 3}) == [("a", 3.0)]
    assert job.factor == 1
    check_combiner(Scaled, ["a", "a"], params={"factor": 3})


def test_a_right_combiner_passes_with_iterators_by_input_name():
    class Named(RightMean):
        inputs = {"readings": spillmr.Input()}

    check_combiner(Named, {"readings": iter(READINGS)})


def test_a_right_combiner_passes_when_the_reducer_uses_the_prepared_files():
    class PerFile(RightMean):
        def prepare(self, files, options):
            self.files = len(files)

        def reducer(self, key, values):
            yield key, sum(total for total, _ in values) / self.files

    check_combiner(PerFile, READINGS)


def test_a_right_combiner_passes_when_prepare_drops_a_file():
    class FirstFile(RightMean):
        input_format = "files"

        def prepare(self, files, options):
            del files[1:]

    assert run_job(FirstFile, ["a 1", "a 3"]) == [("a", 1.0)]
    check_combiner(FirstFile, ["a 1", "a 3"])
