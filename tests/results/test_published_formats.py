"""Results that earlier versions wrote must keep opening. Never rewrite these fixtures."""

import math
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

import spillmr
from spillmr.codec.keys import hash_partition
from spillmr.results.manifest import Manifest, Part
from spillmr.results.read.verify import problems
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


def test_the_format_page_names_every_field_and_gives_the_true_hash():
    page = (ROOT / "docs" / "format.md").read_text()
    for record in (Manifest, Part):
        assert [name for name in record.__struct_fields__ if f"`{name}`" not in page] == []
    documented = {}
    exec(page.partition("```python")[2].partition("```")[0], documented)
    for key in (b"k" * size for size in range(60)):
        assert documented["part_of"](key, 1000) == hash_partition(key, 1000)
