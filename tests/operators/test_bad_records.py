"""Which records `--max-errors` skips, how they are found, and that they leave no trace."""

import json
import random
from collections import namedtuple
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import spillmr
from spillmr.builtins.aggregate import Aggregate
from spillmr.builtins.aggregate import steps as aggregate_steps
from spillmr.builtins.sort import Sort
from spillmr.errors import InputError, JobError
from spillmr.operators.bad_records import Sieve
from tests.running import run, write

Pair = namedtuple("Pair", "key value")


def here(job, name="in.txt", **options):
    defaults = {"output": "out", "overwrite": True, "scheduler": "sequential"}
    return run(job, name, **defaults | options)


def lines_of(result):
    return [each["line"] for each in result.skipped]


def job_with(**members):
    return type("Made", (spillmr.Job,), members)


@pytest.mark.parametrize("pair", [list, tuple, Pair._make, iter])
def test_a_value_that_is_changed_later_is_as_it_was_yielded(pair):
    def mapper(self, path, line):
        seen = []
        for word in line.split():
            seen.append(word)
            yield pair((word, seen))

    write("in.txt", "a b\n")
    assert dict(here(job_with(mapper=mapper), max_errors=1)) == {"a": ["a"], "b": ["a", "b"]}


def test_a_batch_job_may_reuse_its_lists():
    def map_batch(self, path, batch):
        keys, seen = [], []
        for word in batch["line"].to_pylist():
            keys[:] = [word]
            seen.append(word)
            yield keys, [seen]

    write("in.txt", "a\nb\nc\n")
    expected = {"a": ["a"], "b": ["a", "b"], "c": ["a", "b", "c"]}
    assert dict(here(job_with(map_batch=map_batch), max_errors=1)) == expected


def exploding_mapper(self, path, line):
    name, count, last = line.split()
    self.count("records")
    for number in range(int(count)):
        yield name, number
    yield name, int(last)


def exploding_batches(self, path, batch):
    for name, count, last in map(str.split, batch["line"].to_pylist()):
        self.count("records")
        for start in range(0, int(count), 50):
            numbers = np.arange(start, min(start + 50, int(count)))
            yield [name] * len(numbers), numbers
        yield pa.array([name]), int(last)


@pytest.mark.parametrize("form", [{"mapper": exploding_mapper}, {"map_batch": exploding_batches}])
def test_a_record_that_fails_after_many_pairs_leaves_no_trace(form, tiny_buffers):
    rng = random.Random(1)
    rows = [(f"r{n:03}", rng.choice([0, 1, 2, 5, 300]), rng.choice("77x")) for n in range(120)]
    write("in.txt", "".join(f"{name} {count} {last}\n" for name, count, last in rows))
    result = here(job_with(**form), max_errors=120)
    good = [row for row in rows if row[2] == "7"]
    assert list(result) == [(name, n) for name, count, _ in good for n in (*range(count), 7)]
    assert lines_of(result) == [n for n, row in enumerate(rows, 1) if row[2] == "x"]
    assert result.stats["counters"] == {"records": len(good)}


def converting(convert, form):
    def mapper(self, path, line):
        yield "k", convert(line)

    def map_batch(self, path, batch):
        yield ["k"] * len(batch), list(map(convert, batch["line"].to_pylist()))

    return job_with(reducer=spillmr.Count(), **{form: locals()[form]})


def nested(kind):
    def convert(line):
        value = None
        for _ in range(int(line)):
            value = [value] if kind is list else {"a": value}
        return value

    return convert


@pytest.mark.parametrize("form", ["mapper", "map_batch"])
@pytest.mark.parametrize(
    ("convert", "bad", "cause"),
    [
        (Decimal, "n/a", "InvalidOperation: the text given to Decimal is not a number"),
        (lambda text: round(Decimal(text), 2), "inf", "a Decimal is NaN, infinite or too long"),
        (lambda text: int(float(text)), "1e999", "OverflowError: cannot convert float infinity"),
        (json.loads, "[" * 200_000, "RecursionError"),
        (nested(list), "100000", "a value of type list is nested too deeply"),
        (nested(dict), "100000", "a value of type dict is nested too deeply"),
    ],
    ids=["decimal", "infinite", "overflow", "json", "list", "dict"],
)
def test_a_value_that_cannot_be_converted_is_a_bad_record(convert, bad, cause, form):
    write("in.txt", f"1\n2\n{bad}\n3\n")
    result = here(converting(convert, form), max_errors=1)
    assert (dict(result), lines_of(result)) == ({"k": 3}, [3])
    assert cause in result.skipped[0]["cause"]
    with pytest.raises((InputError, JobError), match=r"in\.txt, line 3"):
        here(converting(convert, form))


@pytest.mark.parametrize("form", ["mapper", "map_batch"])
@pytest.mark.parametrize(
    "convert", [lambda s: 1 / int(s), lambda s: Decimal(s) / 0, lambda s: {}[s], lambda s: s + 1]
)
def test_what_may_be_the_codes_mistake_is_not_skipped(convert, form):
    write("in.txt", "0\n")
    with pytest.raises(JobError, match="failed on"):
        here(converting(convert, form), max_errors=5)


class Cast(spillmr.Job):
    input_format = "parquet"

    def map_batch(self, path, batch):
        self.count("rows", len(batch))
        yield pa.array([0] * len(batch)), batch["v"].cast(pa.string()).cast(pa.int64())


@pytest.mark.parametrize("share", [0.002, 0.05, 0.5, 1])
def test_the_rows_for_which_a_batch_job_raises_are_found(share):
    rng = random.Random(share)
    cells = ["x" if rng.random() < share else str(n) for n in range(1500)]
    pq.write_table(pa.table({"v": cells}), "in.parquet")
    bad = [n for n, cell in enumerate(cells, 1) if cell == "x"]
    result = here(Cast, "in.parquet", max_errors=len(bad))
    assert [value for _, value in result] == [int(cell) for cell in cells if cell != "x"]
    assert lines_of(result) == bad
    assert result.stats["counters"].get("rows", 0) == len(cells) - len(bad)
    with pytest.raises(InputError, match=f"row {bad[1]}: "):
        here(Cast, "in.parquet", max_errors=1)


def test_a_column_that_arrow_cannot_filter_is_sifted_too():
    cells = pa.array(["1", "x", "2", "3", "x"], pa.string_view())
    taken = []

    def probe(records):
        return "bad" if "x" in records[0].to_pylist() else None

    def attempt(records):
        return probe(records) or taken.extend(records[0].to_pylist())

    rows, _ = Sieve(pa.record_batch({"v": cells}), attempt, probe, 5).sift("bad")
    assert (rows.tolist(), taken) == ([1, 4], ["1", "2", "3"])


def test_rows_that_fail_only_together_are_all_mapped():
    def map_batch(self, path, batch):
        if len(batch) > 2:
            raise ValueError("too many")
        yield batch["line"], 1

    write("in.txt", "a\nb\nc\nd\ne\n")
    result = here(job_with(map_batch=map_batch), max_errors=1)
    assert (list(dict(result)), result.skipped) == (list("abcde"), [])


def table():
    rng = random.Random(2)
    rows = [[rng.choice([f"bad{n}", *[str(n)] * 4]) for _ in "ab"] for n in range(400)]
    write("in.csv", "k,a,b\n" + "".join(f"x,{a},{b}\n" for a, b in rows))
    causes = {
        line: f"{cell!r} in column {name} is not a number"
        for line, row in enumerate(rows, 2)
        for name, cell in reversed(list(zip("ab", row, strict=True)))
        if not cell.isdigit()
    }
    return [int(row[0]) for line, row in enumerate(rows, 2) if line not in causes], causes


def test_aggregate_finds_all_its_bad_cells_in_one_pass(monkeypatch):
    (good, causes), calls = table(), []
    read = aggregate_steps.numbers_in
    monkeypatch.setattr(aggregate_steps, "numbers_in", lambda *a: calls.append(a[1]) or read(*a))
    result = here(Aggregate(by=["k"], sum=["a", "b"]), "in.csv", max_errors=400)
    assert dict(result) == {"x": (sum(good), sum(good))}
    assert {each["line"]: each["cause"] for each in result.skipped} == causes
    assert calls == [1, 2, 1, 2]


@pytest.mark.parametrize("allowed", [0, 1, 7])
def test_sort_skips_the_bad_cells_of_each_key_in_the_order_of_the_lines(allowed):
    good, causes = table()
    job = Sort(key=["a:num:desc", "b:num"])
    result = here(job, "in.csv", max_errors=400)
    assert {each["line"]: each["cause"] for each in result.skipped} == causes
    assert b"".join(result.render()).decode().split()[1:] == [f"x,{n},{n}" for n in good[::-1]]
    with pytest.raises(InputError, match=f"line {sorted(causes)[allowed]}: 'bad"):
        here(job, "in.csv", max_errors=allowed)
