"""The whole table, periods, `--where`, `--order-by` and `--limit`."""

from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from spillmr import InputError, Pipeline, UsageError
from spillmr.builtins import Aggregate, Join
from tests.running import rows_of, run, write
from tests.support import cli


def test_the_order_holds_in_a_file_on_standard_output_and_in_a_directory():
    write("t.csv", "k,n\na,1\nb,\nc,2.5\nd,10\ne,2.50\nf,-99\n")
    asked = "run aggregate t.csv --by k --median n --order-by MEDIAN_n:desc --where k!=f"
    expected = "d\t10\nc\t2.5\ne\t2.50\na\t1\nb\t\\N\n"
    assert cli(*asked.split(), "--reducers", "5").stdout == expected
    job = Aggregate(by="k", median="n", order_by="median_n:desc", where="k!=f")
    for output in ("out", "out.tsv"):
        run(job, "t.csv", output=output, reducers=5)
    assert Path("out.tsv").read_text() == cli("cat", "out").stdout == expected


@pytest.mark.parametrize("options", [{"reducers": 1}, {"reducers": 3, "partitioner": "hash"}])
@pytest.mark.parametrize("rows", ["", "a,1\n"])
def test_the_whole_table_has_a_row_even_if_it_has_none(rows, options):
    job = Aggregate(count=True, sum="n", count_distinct="k", quantile="n:0.999", where="n>1")
    run(job, write("t.csv", "k,n\n" + rows), output="out.csv", **options)
    assert Path("out.csv").read_text() == "count,sum_n,count_distinct_k,p99_9_n\n0,,0,\n"


@pytest.mark.parametrize("name", ["t.csv", "t.jsonl"])
def test_rows_can_be_counted_without_reading_a_column(name):
    write(name, "k\n1\n2\n" if name == "t.csv" else '{"k": 1}\n{}\n')
    assert list(run(Aggregate(count=True), name)) == [((), (2,))]


@pytest.mark.parametrize("where", ["n>5", "day=2"])
def test_a_filter_that_matches_nothing_replaces_the_last_result(where):
    write("t/day=1/0.csv", "k,n\na,1\n")
    write("out.csv", "stale")
    run(Aggregate(by="k", where=where), "t", output="out.csv", overwrite=True)
    assert Path("out.csv").read_text() == "k\n"


def test_not_even_the_footer_of_a_file_that_is_ruled_out_is_read():
    write("t/day=1/0.parquet", "broken")
    Path("t/day=2").mkdir()
    pq.write_table(pa.table({"n": [4, 5]}), "t/day=2/0.parquet")
    assert rows_of(Aggregate(by="day", median="n", where="day>1"), "t") == [("2", 4.5)]


def test_periods_are_those_of_a_time_s_own_zone():
    late = datetime(2025, 12, 31, 23, 30, tzinfo=UTC)
    columns = {
        "tokyo": pa.array([late, None], pa.timestamp("ns", "Asia/Tokyo")),
        "iso": ["2025-12-31T23:30:00.123456789-05:00", ""],
        "log": ["01/Jan/2026:00:30:00 +0100", None],
        "old": [date(1969, 12, 31), None],
    }
    pq.write_table(pa.table(columns), "t.parquet")
    job = Aggregate(by="tokyo:year,tokyo:hour,iso:hour,log:day,old:month")
    assert run(job, "t.parquet").to_arrow().to_pydict() == {
        "tokyo_year": ["2026", None],
        "tokyo_hour": ["2026-01-01T08", None],
        "iso": ["2025-12-31T23", None],
        "log": ["2026-01-01", None],
        "old": ["1969-12", None],
    }
    with pytest.raises(InputError, match="line 3: 'soon' in column at is not a date"):
        run(Aggregate(by="at:day"), write("t.csv", "at\n2026-01-01\nsoon\n"))


def test_quantiles_of_typed_columns():
    money = pa.array([Decimal("1.50"), Decimal("2.50"), None], pa.decimal128(5, 2))
    floats = pa.array([1, 2, float("nan")], pa.float32())
    columns = {"int": [1, 2, 4], "big": [2**60 + 1] * 3, "money": money, "float": floats}
    pq.write_table(pa.table({**columns, "day": [date.min] * 3}), "t.parquet")
    (row,) = rows_of(Aggregate(median=list(columns)), "t.parquet")
    assert list(map(repr, row)) == ["2.0", str(2**60 + 1), "Decimal('2.000')", "1.5"]
    with pytest.raises(InputError, match=r"column day is date32.*, which has no median"):
        run(Aggregate(median="day"), "t.parquet")


def test_after_a_join():
    write("orders.csv", "id,day,amount\n1,2026-01-05,5.50\n2,2026-01-09,7\n1,2026-02-01,6\n")
    write("customers.csv", "id,segment\n1,shop\n2,shop\n")
    monthly = Aggregate(by=["day:month", "segment"], sum=["amount"], order_by=["sum_amount"])
    assert rows_of(Pipeline(Join(on="id"), monthly), "orders.csv", "customers.csv") == [
        ("2026-02", "shop", 6),
        ("2026-01", "shop", Decimal("12.50")),
    ]


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({}, "needs --by, or an aggregate"),
        ({"quantile": "n:95"}, "Q from 0 to 1"),
        ({"quantile": "n"}, "takes COL:Q"),
        ({"quantile": "n:nan"}, "takes COL:Q"),
        ({"by": "k", "limit": -1}, "--limit takes"),
        ({"by": "k", "sum": "n", "order_by": "n"}, "its columns are: k, sum_n"),
        ({"by": "k", "where": "n==1"}, "--where"),
    ],
)
def test_mistakes(asked, message):
    with pytest.raises(UsageError, match=message):
        run(Aggregate(**asked), write("t.csv", "k,n\na,1\n"))


@pytest.mark.parametrize("form", ["csv", "parquet"])
@pytest.mark.parametrize(
    "longer", [[], ["abcdefghi", "é" * 4, "1.", "9" * 19, "a\0", "\0", "a\0b", ""]]
)
def test_short_and_long_texts_are_counted_once_each(form, longer):
    cells = ["a", "-97", "12345678", "97", "01", "1", "0", "00", "9" * 18, *longer]
    rows = {"k": ["all"] * 2 * len(cells) + ["one"], "t": [*cells, *cells, cells[2]]}
    write("t.csv", "k,t\n" + "".join(map("{},{}\n".format, *rows.values())))
    pq.write_table(pa.table(rows), "t.parquet")
    found = rows_of(Aggregate(by="k", count_distinct="t"), f"t.{form}")
    assert found == [("all", len(cells) - (form == "csv" and "" in cells)), ("one", 1)]


def test_stored_dates_have_periods():
    days = [date(1969, 12, 31), date(2026, 3, 1), date(2026, 3, 1), None]
    pq.write_table(pa.table({"d": days}), "t.parquet")
    found = rows_of(Aggregate(by="d:month,d:hour", count=True), "t.parquet")
    assert found == [
        ("1969-12", "1969-12-31T00", 1),
        ("2026-03", "2026-03-01T00", 2),
        (None, None, 1),
    ]
