"""Results that earlier versions wrote must keep opening. Never rewrite these fixtures."""

import math
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pytest

import spillmr
from spillmr.codec.keys import hash_partition
from spillmr.results.manifest import Manifest, Part
from spillmr.results.read.verify import problems
from spillmr.results.remote import is_signed, place_of
from spillmr.results.survey import Columns
from tests.cloud import upload
from tests.oracle import assert_same
from tests.support import ROOT, cli

VERSION_1 = ROOT / "tests" / "fixtures" / "format-1"
LINES = [("", None), ("a\\b", "c\td"), ("whale", 1226), ("x" * 200, 2.5), (b"\xff", [1, None])]
PAIRS = [
    ("", None),
    ("a\tb\\", "\\N\r\n"),
    ("whale", 1226),
    ("x" * 200, 10**30),
    ("\udc80", b"\xff"),
    (b"bytes", True),
    (-2, math.nan),
    (Decimal("0.1"), [1, (2.5, None), {"a": {date(2024, 2, 29)}}]),
    (2**53 + 1, {1: frozenset({b"a"})}),
    (date(2024, 2, 29), (1, "two", None)),
    (datetime(2024, 2, 29, 1, 2, 3, 4), ()),
    (datetime(2024, 2, 29, tzinfo=UTC), Decimal("-1.50")),
    (("a", 1), 0.1),
    (("a", (1, None)), ""),
    (None, "last"),
]
TYPED = [((day, "a"), (day.day, 0.5, Decimal("1.50"), b"\xff")) for day in (date.min, date.max)]
CONTENTS = {"tsv": PAIRS, "jsonl": PAIRS, "parquet": PAIRS, "parquet-typed": TYPED, "text": LINES}


@pytest.mark.parametrize("name", CONTENTS)
def test_a_version_1_result_opens_whole(name):
    result, pairs = spillmr.open_result(VERSION_1 / name), CONTENTS[name]
    assert result.manifest.format_version == 1
    assert_same(result, pairs)
    assert_same([result.get(key) for key, _ in pairs], [[value] for _, value in pairs])
    assert len(result.top(100, by=result.columns[0])) == sum(key is not None for key, _ in pairs)
    assert [record["line"] for record in result.skipped] == [1]
    assert result.stats["result"]["records"] == len(pairs)
    assert list(problems(result)) == []


@pytest.mark.parametrize("name", ["tsv", "null"])
def test_version_1_statistics_are_shown(name):
    assert "15 records" in cli("stats", VERSION_1 / name).stdout


VERSION_2 = ROOT / "tests" / "fixtures" / "format-2"
NEWER_PAIRS = [
    ("cut \ud83d", {"a": [Decimal("1.50"), "\udc80"]}),
    (time(1, 2), {"b": [(1, datetime(2024, 2, 29, tzinfo=timezone(timedelta(hours=2))))]}),
    (timedelta(seconds=-1.5), {"c": {UUID(int=1)}}),
]
GEO = pa.struct({"lat": pa.float32(), "tags": pa.map_(pa.string(), pa.binary())})
ARROW = pa.table(
    {
        "at": pa.array([5, 10**18], pa.timestamp("ns", "+01:00")),
        "n": pa.array([-1, None], pa.int8()),
        "price": pa.array([Decimal("1.50"), 2], pa.decimal128(5, 2)),
        "geo": pa.array([{"lat": 0.5, "tags": [("x", b"\xff")]}, None], GEO),
        "any": pa.array(['"5"', "2.50"], pa.json_()),
    }
)


@pytest.mark.parametrize("name", ["tsv", "jsonl", "parquet"])
def test_a_version_2_result_opens_whole(name):
    result = spillmr.open_result(VERSION_2 / name)
    assert result.manifest.format_version == 2
    assert_same(result, NEWER_PAIRS)
    assert_same([result.get(key) for key, _ in NEWER_PAIRS], [[value] for _, value in NEWER_PAIRS])
    assert list(problems(result)) == []


@pytest.mark.parametrize("name", ["tsv", "jsonl", "parquet"])
def test_a_version_2_result_keeps_arrows_types(name):
    result = spillmr.open_result(VERSION_2 / f"{name}-typed")
    assert Columns.of(result.manifest).types() == ARROW.schema.types
    assert b"".join(result.render("jsonl")).decode().splitlines() == [
        '{"at":"1970-01-01T01:00:00.000000005+01:00","n":-1,"price":1.50,'
        '"geo":{"lat":0.5,"tags":{"x":"/w=="}},"any":"5"}',
        '{"at":"2001-09-09T02:46:40+01:00","n":null,"price":2.00,"geo":null,"any":2.50}',
    ]
    assert list(problems(result)) == []


def test_a_version_1_result_is_a_table_jobs_input():
    lines = cli("run", "aggregate", VERSION_1 / "parquet-typed", "--by", "key_2", "--sum", "value")
    assert lines.stdout == "a\t32\n"


def test_the_format_page_names_every_field_and_gives_the_true_hash():
    page = (ROOT / "docs" / "format.md").read_text()
    for record in (Manifest, Part):
        assert [name for name in record.__struct_fields__ if f"`{name}`" not in page] == []
    documented = {}
    exec(page.partition("```python")[2].partition("```")[0], documented)
    for key in (b"k" * size for size in range(60)):
        assert documented["part_of"](key, 1000) == hash_partition(key, 1000)


DATED = [(1, (date(2026, 3, 1), "=a,b")), (2, (None, "")), (3, (date(2026, 3, 1), None))]
DOCS = [{"lang": "a/b", "id": 1}, {"lang": "en", "id": 2, "tags": {"x"}}, {"id": 3}]
DATASETS = {
    "csv-gzip": DATED,
    "parquet-folders": DATED,
    "jsonl-zstd-values-folders": [((), doc) for doc in DOCS],
}


@pytest.mark.parametrize("name", DATASETS)
def test_a_version_2_dataset_opens_whole(name):
    result = spillmr.open_result(VERSION_2 / name)
    assert_same(result, DATASETS[name])
    assert list(problems(result)) == []


VERSION_3 = ROOT / "tests" / "fixtures" / "format-3"


@pytest.mark.parametrize("name", ["tsv", "folders"])
def test_a_version_3_result_opens_in_a_store_and_when_downloaded(bucket, name):
    upload(VERSION_3 / name, bucket)
    for place in (bucket, *(VERSION_3 / name).glob("_spillmr/run-*")):
        result = spillmr.open_result(place)
        assert result.manifest.format_version == 3
        assert (list(result), result.get("whale")) == ([("a", 2), ("b", 1), ("whale", 1)], [1])
        assert list(problems(result)) == []
    assert all(is_signed(place_of(url)) for url in spillmr.open_result(bucket).parts)
