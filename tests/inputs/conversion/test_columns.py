"""Cells as the types that a job asks for."""

import random
import uuid
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal

import pyarrow as pa
import pytest

from spillmr.codec.columns import to_python
from spillmr.columns import INSTANT, BadCells, Key, looks_like_dates
from spillmr.errors import InputError, JobError
from spillmr.inputs.conversion.columns import converted
from spillmr.inputs.conversion.kinds import Notation
from spillmr.inputs.conversion.objects import objects

ID = uuid.UUID(int=77)
NOON = datetime(2026, 3, 1, 12)


def convert(cells, kind, **notation):
    column = cells if isinstance(cells, pa.Array) else pa.array(cells, pa.string())
    return converted(column, "c", kind, Notation(**notation))


def as_json(*texts):
    return pa.array(texts, pa.string()).cast(pa.json_())


@pytest.mark.parametrize(
    ("cells", "kind", "expected"),
    [
        (["7", " -8 ", "7.00", "1e3"], int, [7, -8, 7, 1000]),
        (["255"], pa.uint8(), [255]),
        (["18446744073709551615"], pa.uint64(), [2**64 - 1]),
        (["0.1", "-inf", "1e-3"], float, [0.1, float("-inf"), 0.001]),
        (["0.1", "0.10000000149011612"], pa.float32(), [0.10000000149011612] * 2),
        (["0.10000000000000001", "1e30"], pa.float64(), [0.1, 1e30]),
        (["1.5"], pa.float16(), [1.5]),
        (["1.5", "2"], Decimal, [Decimal("1.5"), 2]),
        (["1.500", "7"], pa.decimal128(3, 1), [Decimal("1.5"), 7]),
        (["1" * 50], pa.decimal256(60, 2), [int("1" * 50)]),
        (["TRUE", "no", "1"], bool, [True, False, True]),
        (["True", "f"], pa.bool_(), [True, False]),
        (["2026-03-01", "2026-03-01 00:00:00", "2026/3/1"], date, [NOON.date()] * 3),
        (["1 Mar 2026", "March 1, 2026", "01-MAR-2026", "20260301"], date, [NOON.date()] * 4),
        (["01/03/2026", "25/03/2026"], date, [NOON.date(), date(2026, 3, 25)]),
        (["03/01/2026", "03/25/2026"], date, [NOON.date(), date(2026, 3, 25)]),
        (["2026-03-01T12:00", "1 Mar 2026 12:00 PM"], datetime, [NOON] * 2),
        (["2026-03-01 12:00:00.000000"], pa.timestamp("s"), [NOON]),
        (
            ["2026-03-01 13:00:00+01", "01/Mar/2026:07:00:00 -0500", "2026-03-01 12:00:00 UTC"],
            pa.timestamp("ms", "UTC"),
            [NOON.replace(tzinfo=UTC)] * 3,
        ),
        (["2026-03-01T13:00:00+01:00"], INSTANT, [NOON]),
        (["9999-12-31"], INSTANT, [datetime(9999, 12, 31)]),
        (["12:30:01.5", "1:05 pm"], pa.time32("ms"), [time(12, 30, 1, 500000), time(13, 5)]),
        (
            ["1 day, 2:00:00", "1 days 02:00:00", "26:00:00", "PT26H", "P1DT7199.5S"],
            pa.duration("ms"),
            [timedelta(hours=26)] * 4 + [timedelta(hours=26, seconds=-0.5)],
        ),
        ([str(ID)], pa.uuid(), [ID]),
        (["PT-1.5S", "-PT1.5S"], pa.duration("ms"), [timedelta(seconds=-1.5)] * 2),
        (["[1, 2]"], pa.list_(pa.int8()), [[1, 2]]),
        (["[1.10, null]", "[]"], pa.large_list(pa.decimal128(5, 2)), [[Decimal("1.1"), None], []]),
        (["[1, 2]"], pa.list_(pa.int8(), 2), [[1, 2]]),
        (['[["", "a"]]'], pa.list_(pa.list_(pa.string(), 2)), [[["", "a"]]]),
        (['{"1": "2026-03-01"}'], pa.map_("int8", "date32"), [[(1, NOON.date())]]),
        (['{"a": 1, "c": 2}'], pa.struct({"b": "string", "a": "int8"}), [{"b": None, "a": 1}]),
    ],
)
def test_text_is_read_as_each_type_and_an_empty_cell_is_null(cells, kind, expected):
    assert convert(cells, kind).to_pylist() == expected
    assert convert(["", *cells, None], kind).to_pylist() == [None, *expected, None]
    assert convert(pa.array(cells).dictionary_encode(), kind).to_pylist() == expected
    assert not isinstance(kind, pa.DataType) or convert(cells, kind).type == kind
    assert len(convert([], kind)) == 0


@pytest.mark.parametrize(
    ("good", "bad", "kind", "cause"),
    [
        ("1", "1.5", int, "not a whole number"),
        ("1", "9" * 19, int, "does not fit int64"),
        ("1", "256", pa.uint8(), "does not fit uint8"),
        ("1", "NA", float, "--missing NA"),
        ("1", "1e999", float, "would lose digits"),
        ("1", "16777217", pa.float32(), "would lose digits as float32"),
        ("1", "0.100000001234", pa.float32(), "would lose digits"),
        ("1", "9007199254740993", pa.float64(), "would lose digits"),
        ("1", "1.234", pa.decimal128(9, 2), "would lose digits"),
        ("1", "100", pa.decimal128(4, 2), "does not fit"),
        ("true", "1", pa.bool_(), "not true or false"),
        ("2026-02-28", "2026-02-30", date, "not a date"),
        ("2026-02-28", "0000-01-01", date, "not a date"),
        ("2026-02-28", "2026-02-28 01:00", date, "time of day"),
        ("2026-02-28", "03/02/26", date, "--date-format"),
        ("25/02/2026", "02/25/2026", date, "with the day first"),
        ("2026-02-28", "2026-02-28 00:00:00.5", pa.timestamp("s"), "would lose digits"),
        ("2026-02-28", "9999-12-31", pa.timestamp("ns"), "does not fit"),
        ("2026-02-28", "2026-02-28T00:00Z", pa.timestamp("us"), "has a time zone"),
        ("2026-02-28T00:00Z", "2026-02-28", pa.timestamp("us", "UTC"), "has no time zone"),
        ("2026-02-28T00:00Z", "2026-02-28", INSTANT, "has no time zone"),
        ("12:00", "25:00", pa.time64("us"), "not a time of day"),
        ("1:00:00", "soon", pa.duration("s"), "not a duration"),
        ("1:00:00", "1:99:00", pa.duration("s"), "not a duration"),
        ("1", "4294967297", pa.decimal32(9, 0), "does not fit"),
        ("1", "4" + "0" * 28, pa.decimal128(38, 10), "does not fit"),
        ("[]", '"abc"', pa.list_(pa.string()), "cannot be read as list"),
        ("[1]", "[1, 2]", pa.list_(pa.int8(), 1), "cannot be read as fixed"),
    ],
)
def test_a_cell_that_fails_or_would_lose_digits_is_named(good, bad, kind, cause):
    with pytest.raises(BadCells, match=cause) as caught:
        convert([good, bad, "", good, bad], kind)
    assert caught.value.rows.tolist() == [1, 4]
    assert f"{bad!r} in column c" in str(caught.value)


@pytest.mark.parametrize(
    ("column", "kind", "fits"),
    [
        (pa.array([2**53, 2**53 + 1]), pa.float64(), 2.0**53),
        (pa.array([2.0, 2.5]), int, 2),
        (pa.array([Decimal("1.50"), Decimal("1.55")]), pa.decimal128(5, 1), Decimal("1.5")),
        (pa.array([Decimal("1.00"), Decimal("1.55")]), pa.int8(), 1),
        (pa.array([0.1, 0.123], pa.float32()), pa.decimal128(5, 2), Decimal("0.1")),
        (pa.array([0.5, 0.1 + 1e-12]), pa.float32(), 0.5),
        (pa.array([datetime(2026, 3, 1), NOON]), date, NOON.date()),
        (pa.array([1000, 1001], pa.timestamp("ns")), datetime, datetime(1970, 1, 1, 0, 0, 0, 1)),
        (pa.array([0, 2**31 - 1], pa.date32()), None, date(1970, 1, 1)),
        (pa.array([0, 2**63 - 1], pa.timestamp("us")), str, "1970-01-01T00:00:00"),
        (pa.array([[], [0, 2**31 - 1]], pa.list_(pa.date32())), None, []),
        (
            pa.array(
                [None, [("k", {"d": 2**31 - 1})]], pa.map_("string", pa.struct({"d": pa.date32()}))
            ),
            None,
            None,
        ),
        (pa.array([2.0**62, 2.0**63]), pa.int64(), 2**62),
        (pa.array([1, 2**32 + 1]), pa.decimal32(9, 0), 1),
        (pa.array([Decimal(1), Decimal(-4 * 10**28)]), pa.decimal128(38, 10), 1),
        (pa.array(["[1, 2.0]", "[1.5, 2.5]"]), pa.list_(pa.int64()), [1, 2]),
        (pa.array(["[]", "[" * 100_000]), pa.list_(pa.int64()), []),
        (pa.array([None, [1.0, 1.5]]), pa.list_(pa.int64()), None),
        (pa.array([["16"], ["0x10"]]), pa.list_(pa.int64()), [16]),
        (pa.array([{"a": 0.5}, {"a": 0.1 + 1e-12}]), pa.struct({"a": "float32"}), {"a": 0.5}),
        (
            pa.array([[("k", 1)], [("k", 300)]], pa.map_("string", "int64")),
            pa.map_("string", "int8"),
            [("k", 1)],
        ),
        (pa.array(['{"1": 1}', '{"": 1}']), pa.map_("int8", "int8"), [(1, 1)]),
        (as_json("1.0", "true"), int, 1),
        (as_json('"2026-03-01"', "5"), date, NOON.date()),
    ],
)
def test_a_stored_value_is_kept_exactly_or_is_bad(column, kind, fits):
    assert convert(column[:1], kind).to_pylist() == [fits]
    with pytest.raises(BadCells) as caught:
        convert(column, kind)
    assert caught.value.rows.tolist() == [1]


def test_a_zone_that_a_date_format_reads_by_name_is_kept():
    moments = convert(["01/03/2026 12:00 UTC"], datetime, date_format="%d/%m/%Y %H:%M %Z")
    assert moments.to_pylist() == [NOON.replace(tzinfo=UTC)]


def test_the_options_say_how_numbers_and_dates_are_written():
    assert convert(["12,426"], int, thousands_comma=True).to_pylist() == [12426]
    assert convert(["1.234,5"], float, decimal_comma=True).to_pylist() == [1234.5]
    days = convert(["03/02/26", "2026-02-03"], date, date_format="%d/%m/%y")
    assert days.to_pylist() == [date(2026, 2, 3)] * 2
    assert convert(["2026-03-02"], date, date_format="%Y-%d-%m").to_pylist() == days[:1].to_pylist()


@pytest.mark.parametrize("clock", ["", " 14:30", " 2:30:15 PM", "T14:30:15.25+0100"])
def test_each_format_that_an_ambiguous_date_is_offered_reads_it(clock):
    with pytest.raises(InputError, match="ambiguous") as caught:
        convert(["02.02.2026" + clock, cell := "03.02.2026" + clock], datetime)
    offered = str(caught.value).split("'")[3::2]
    assert [convert([cell], datetime, date_format=f)[0].as_py().month for f in offered] == [2, 3]


def test_an_instant_keeps_nanoseconds():
    found = convert(["1970-01-01T01:00:00.000000002+01:00", "1970-01-01T00:00:01Z"], INSTANT)
    assert found.type == pa.timestamp("ns")
    assert found.view(pa.int64()).to_pylist() == [2, 10**9]


def test_keys_that_are_equal_in_value_become_equal_cells():
    zeros = convert(pa.array([-0.0, float("nan"), None]), Key(pa.float64()))
    assert list(map(str, zeros.to_pylist())) == ["0.0", "None", "None"]
    mixed = as_json("1.50", "1e2", "-0.0", '"1.50"', "true", None)
    texts = convert(mixed, Key(pa.string(), empty_for_null=True))
    assert texts.to_pylist() == ["1.5", "100", "0", "1.50", "true", ""]
    numerals = convert(["007", ".50", ""], Key(pa.json_(), text_is_number=True))
    assert numerals.storage.to_pylist() == ["7", "0.50", None]


def test_any_column_can_be_json():
    texts = [convert(pa.array(c), pa.json_()).storage[0].as_py() for c in (['a"'], [1.5], [[1]])]
    assert texts == ['"a\\""', "1.5", "[1]"]


@pytest.mark.parametrize("distinct", [5, 100_000])
def test_a_mappers_values_are_those_that_python_would_make(distinct):
    rng = random.Random(distinct)
    picks = [rng.randrange(distinct) for _ in range(600)]
    zone = timezone(timedelta(hours=5, minutes=30))
    for kind, values in [
        (Decimal, [Decimal(n).scaleb(-(n % 4)) for n in picks]),
        (int, [n**5 for n in picks]),
        (int, picks),
        (float, [n / 7 for n in picks]),
        (str, [f"é{n}" for n in picks]),
        (date, [date(1, 1, 1) + timedelta(n) for n in picks]),
        (datetime, [NOON + timedelta(seconds=n / 8) for n in picks]),
        (datetime, [NOON.replace(tzinfo=zone) + timedelta(n) for n in picks]),
    ]:
        for given in (values, [*values, None]):
            column = pa.array([None if value is None else str(value) for value in given])
            assert list(map(repr, objects(column, "c", kind, Notation()))) == list(map(repr, given))


@pytest.mark.parametrize("cell", ["1/2", "1.2.3", "-", "NaN", "1_0"])
def test_a_mappers_decimals_are_checked_as_any_number_is(cell):
    with pytest.raises(BadCells, match="not a number"):
        objects(pa.array(["1.5", cell]), "c", Decimal, Notation())


def test_dates_that_text_would_misorder_are_recognised():
    assert looks_like_dates(pa.array(["03/02/2026", "", "3 Feb 2026", "1.2.2026 10:00"]))
    assert looks_like_dates(pa.array(["31/03/2026", "NA", "01/04/2026"]))
    assert looks_like_dates(pa.array(["2026/10/10", "2026/10/11", "2026/10/9"]))
    for cells in (["2026-02-03"], ["1.2.10"], ["03/02/2026", "other"], [""]):
        assert not looks_like_dates(pa.array(cells))


@pytest.mark.parametrize("date_format", [None, "%d/%m/%Y"])
@pytest.mark.parametrize("cell", ["2026-03-01T12", "2026-03-01 12Z", "2026-03-01T13+01"])
def test_an_hour_without_minutes_is_read_whatever_stands_beside_it(cell, date_format):
    assert convert([cell], INSTANT, date_format=date_format).to_pylist() == [NOON]
    with pytest.raises(BadCells) as failure:
        convert([cell, "soon"], INSTANT, date_format=date_format)
    assert list(failure.value.rows) == [1]


@pytest.mark.parametrize("cell", ["%s days", "%s:00:00"])
def test_a_duration_with_more_digits_than_python_reads_is_a_bad_cell(cell):
    with pytest.raises(BadCells, match="is not a duration"):
        convert([cell % ("9" * 5000)], pa.duration("s"))


def test_a_json_integer_with_more_digits_than_python_reads_is_a_clear_error():
    with pytest.raises(JobError, match="integer too long"):
        to_python(as_json("9" * 5000))
