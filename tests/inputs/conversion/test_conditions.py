"""`Input.where`, which is the table jobs' `--where`."""

import operator
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from spillmr import Input, InputError, Job, UsageError
from spillmr.columns import Condition
from spillmr.inputs.conversion.kinds import Notation
from tests.running import rows_of, write_table

COMPARISONS = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def matching(written, cells, kind=None, empty_is_missing=True):
    found = Condition.parse(written).holds(pa.array(cells, kind), Notation(), empty_is_missing)
    return [cell for cell, holds in zip(cells, found, strict=True) if holds]


def ids_where(path, *conditions, columns=(("id", int),), **options):
    class Ids(Job):
        inputs = {"": Input("table", columns=columns, where=conditions)}

        def mapper(self, path, row):
            assert list(row) == [name for name, _ in columns]
            yield row["id"], 1

    return [row[0] for row in rows_of(Ids(), path, **options)]


@pytest.mark.parametrize(
    ("written", "parsed"),
    [
        ("a>=5", ("a", ">=", "5", False)),
        (" unit price != x y ", ("unit price", "!=", "x y", False)),
        ("zip:text=007", ("zip", "=", "007", True)),
        ("url=/a?b=c", ("url", "=", "/a?b=c", False)),
        ("a='1,2 '", ("a", "=", "1,2 ", False)),
        ('"a>b":text<c', ("a>b", "<", "c", True)),
        ("tag=<none>", ("tag", "=", "<none>", False)),
        ("note!=", ("note", "!=", "", False)),
    ],
)
def test_how_a_condition_is_written(written, parsed):
    assert Condition.parse(written)[:4] == parsed


@pytest.mark.parametrize(
    "written", ["a", "=5", "a==5", "a<>5", "a=>5", "a=<5", "a=~x", "a>1 AND b<2", "a>1,000", 5]
)
def test_what_would_silently_be_other_text_is_refused(written):
    with pytest.raises(UsageError, match="--where"):
        Condition.parse(written)


@pytest.mark.parametrize(
    ("kind", "cells"),
    [
        (pa.string(), ["-3", "2", "2.50", "+3", "1e1", ""]),
        (pa.string(), ["2.5", "2.5000000000000000000001", "9007199254740993", "1e400", ""]),
        (pa.int8(), [-128, 2, 3, 127, None]),
        (pa.int64(), [-(2**63), 2, 2**53, 2**53 + 1, 2**63 - 1, None]),
        (pa.uint64(), [0, 3, 2**64 - 1, None]),
        (pa.decimal128(5, 2), [Decimal("2.49"), Decimal("2.50"), Decimal("0.10"), None]),
        (pa.decimal256(60, 2), [Decimal("2.50"), Decimal("1e40"), None]),
        (pa.float64(), [0.1, 2.5, 2.0**53, float("inf"), float("nan"), None]),
        (pa.float32(), [0.1, 2.5, -3.0, float("inf"), float("nan"), None]),
    ],
    ids=lambda each: str(each)[:16],
)
def test_numbers_compare_exactly(kind, cells):
    values = ["2.5", "0.1", "-3", "2.495", "2.5000000000000000000001", "9007199254740993"]
    numbers = [(c, Decimal(str(c))) for c in cells if c not in ("", None) and c == c]
    for value in [*values, "1e30", "-1e30", "1e400"]:
        for sign, compare in COMPARISONS.items():
            expected = [cell for cell, number in numbers if compare(number, Decimal(value))]
            assert matching(f"n{sign}{value}", cells, kind) == expected, (sign, value)


def test_text_compares_as_written_and_a_missing_cell_matches_nothing():
    cells = ["7", "007", "10", "é", "", None]
    assert matching("n:text=7", cells) == ["7"]
    assert matching("n:text<7", cells) == ["007", "10"]
    assert matching("n!=é", cells) == ["7", "007", "10"]
    assert matching("n<a", cells, empty_is_missing=False) == ["7", "007", "10", ""]
    assert matching("n:text<9", [10, 9, None]) == [10]


def test_typed_cells_compare_by_value():
    days = [date(2026, 3, 1), date(2026, 3, 2), None]
    assert matching("d>=2 Mar 2026", days) == days[1:2]
    assert matching("d<2026-03-01 00:00:00.000000001", days) == days[:1]
    assert matching("b!=TRUE", [True, False, None]) == [False]
    assert matching("t>9:30", [time(9, 30), time(10), None], pa.time32("s")) == [time(10)]
    assert matching("t>1 day", [timedelta(1), timedelta(2)]) == [timedelta(2)]
    for cells in (days, [True], [1.5]):
        with pytest.raises(InputError, match=r"'west' is not; to compare text, write c:text"):
            matching("c=west", cells)


@pytest.mark.parametrize("zone", ["Asia/Tokyo", "+09:00"])
def test_a_value_with_no_zone_is_in_the_column_s(zone):
    times = [datetime(2026, 2, 28, hour, tzinfo=UTC) for hour in (14, 15)]
    kind = pa.timestamp("ms", zone)
    assert matching("t>=2026-03-01", times, kind) == times[1:]
    assert matching("t<2026-02-28T16:00+01:00", times, kind) == times[:1]
    with pytest.raises(InputError, match="has no time zone"):
        matching("t<2026-02-28T16:00Z", [datetime(2026, 1, 1)])


def test_dates_in_text_compare_as_dates():
    assert matching("d>2026-02-01", ["25/01/2026", "03/02/2026", ""]) == ["03/02/2026"]
    zoned = ["2026-03-01T00:00:00Z", "2026-03-01T00:30:00+02:00", "2026-02-28T23:00:00-05:00"]
    assert matching("d<=2026-03-01", zoned) == zoned[::2]
    assert matching("d<2026-03-01T00:00Z", zoned) == zoned[1:2]
    assert matching("d!=2026-03-01", ["2026-03-01", "soon", ""]) == ["soon"]


@pytest.mark.parametrize("extension", ["csv", "jsonl", "parquet"])
def test_rows_that_are_ruled_out_cannot_be_bad(extension):
    rows = [("1", "a", "5"), ("total", "b", "n/a"), ("3", "a", "12"), ("4", "a", "many")]
    path = write_table(f"t.{extension}", ["id", "kind", "n"], rows)
    place = "row 4" if extension == "parquet" else f"line {4 + (extension == 'csv')}"
    for conditions in (["n>6", "KIND=a"], ["kind=a", "n>6"]):
        with pytest.raises(InputError, match=f"{place}: 'many' in column n is not a number"):
            ids_where(path, *conditions)
        assert ids_where(path, *conditions, max_errors=1) == [3]
    with pytest.raises(InputError, match=f"{place}: 'many' in column n"):
        ids_where(path, "kind=a", columns=[("id", int), ("n", int)])
    with pytest.raises(InputError, match="no column 'size'"):
        ids_where(path, "size>1")


def test_json_fields_may_be_nested_absent_or_boolean():
    Path("t.jsonl").write_text(
        '{"id": 1, "a": {"b": 0.10}, "on": true}\n{"id": 2, "on": false}\n'
        '{"id": 3, "a": {"b": 2}}\n'
    )
    assert ids_where("t.jsonl", "a.b!=2") == [1]
    assert ids_where("t.jsonl", "on!=True") == [2]


@pytest.mark.parametrize("extension", ["csv", "parquet"])
def test_a_file_that_its_folder_rules_out_is_not_read(extension):
    for month in ("02", "10", "11", "__HIVE_DEFAULT_PARTITION__"):
        Path(f"t/month={month}").mkdir(parents=True)
        Path(f"t/month={month}/0.{extension}").write_bytes(b'id\n"\xff')
    write_table(f"t/month=02/0.{extension}", ["id"], [("1",), ("2",)])
    assert ids_where("t", "month<3", "id>1") == [2]
    assert ids_where("t", "month>12") == []


def test_a_batch_job_that_reads_no_column_or_all():
    pq.write_table(pa.table({"a": [1, 2, 3], "b": list("xyz")}), "t.parquet")
    for columns, names in (([], ""), (None, "ab")):

        class Sizes(Job):
            inputs = {"": Input("table", columns=columns, where=["a>1"])}

            def map_batch(self, path, batch):
                yield ["".join(batch.schema.names)], len(batch)

        assert rows_of(Sizes(), "t.parquet") == [(names, 2)]
    with pytest.raises(UsageError, match="needs a table"):
        rows_of(Sizes(), "t.parquet", input_format="lines")


@pytest.mark.parametrize(
    ("cells", "value"),
    [
        (pa.array(range(-3, 3), pa.int8()), "-1"),
        (pa.array([Decimal(n) / 2 for n in range(6)], pa.decimal128(5, 1)), "1"),
        (pa.array([date(2026, 3, day) for day in range(1, 7)], pa.date64()), "2026-03-03"),
        (pa.array(range(6), pa.timestamp("s", "UTC")), "1970-01-01T01:00:02+01:00"),
    ],
    ids=["int", "decimal", "date", "timestamp"],
)
def test_a_row_group_that_its_statistics_rule_out_is_not_read(cells, value):
    table = pa.table({"id": range(6), "c": cells})
    pq.write_table(table, "t.parquet", row_group_size=2, store_decimal_as_integer=True)
    for sign, compare in COMPARISONS.items():
        assert ids_where("t.parquet", f"c{sign}{value}") == [n for n in range(6) if compare(n, 2)]
    with open("t.parquet", "r+b") as file:
        file.seek(len("PAR1"))
        file.write(b"\xff" * 16)
    assert ids_where("t.parquet", f"c={value}") == [2]
    with pytest.raises(InputError, match="Parquet"):
        ids_where("t.parquet", f"c<={value}")


def test_a_null_among_a_dictionarys_entries_meets_no_condition():
    cells = pa.array(["a", None, "b"]).dictionary_encode(null_encoding="encode")
    found = Condition.parse("k!=a").holds(cells, Notation(), empty_is_missing=False)
    assert found.tolist() == [False, False, True]
