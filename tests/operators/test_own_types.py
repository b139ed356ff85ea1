"""A key's result has the types of its own values, whatever other keys hold."""

from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import spillmr
from spillmr.builtins.aggregate import Aggregate
from tests.running import run

FILES = [
    {"a": 5, "ab": 2, "abc": 7},
    {"b": Decimal("1.50"), "ab": Decimal("2.00"), "abc": Decimal("0.25")},
    {"c": Decimal("2.1234"), "abc": Decimal("0.1000")},
]
WAYS = [{}, {"no_combiner": True}, {"split_size": "1K"}, {"incremental": True}]


@pytest.fixture(autouse=True)
def tables(private_directories):
    Path("in").mkdir()
    for number, rows in enumerate(FILES):
        table = pa.table({"k": list(rows) * 2, "v": list(rows.values()) * 2})
        pq.write_table(table, f"in/{number}.parquet")


def values_of(key):
    return [rows[key] for rows in FILES if key in rows for _ in range(2)]


class Everything(spillmr.Job):
    input_format = "parquet"
    reducer = spillmr.First(), spillmr.Last(), spillmr.Max(), spillmr.Sum(), spillmr.Mean()

    def map_batch(self, path, batch):
        yield batch["k"], batch["v"]


@pytest.mark.parametrize("tiny", [False, True])
@pytest.mark.parametrize("way", WAYS)
def test_aggregates_give_what_python_gives(way, tiny, request):
    if tiny:
        request.getfixturevalue("tiny_buffers")
    result = run(Everything, "in", output="out", scheduler="sequential", **way)
    groups = {key: values_of(key) for key in ("a", "ab", "abc", "b", "c")}
    expected = {k: (v[0], v[-1], max(v), sum(v), sum(v) / len(v)) for k, v in groups.items()}
    assert repr(dict(result)) == repr(expected)


@pytest.mark.parametrize("way", WAYS)
def test_the_built_in_gives_each_group_its_own_scale(way):
    run(Aggregate(by=["k"], sum=["v"]), "in", output="out.tsv", scheduler="sequential", **way)
    rows = Path("out.tsv").read_text().split()
    assert rows[-10:] == ["a", "10", "ab", "8.00", "abc", "14.7000", "b", "3.00", "c", "4.2468"]


@pytest.mark.parametrize("others", [[], [("b", 1.0), ("b", 1.0)], [("b", 1), ("b", 1)]])
def test_the_sum_of_a_negative_zero_does_not_depend_on_other_keys(others):
    job = spillmr.Job()
    job.source, job.reducer = lambda: [("a", -0.0), *others], spillmr.Sum()
    assert repr(dict(spillmr.run(job, scheduler="sequential"))["a"]) == repr(sum([-0.0]))
