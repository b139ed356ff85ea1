import datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from spillmr.builtins import Aggregate
from spillmr.errors import InputError, UsageError
from tests.running import bytes_of, rows_of, run, write, write_table
from tests.support import cli

SUM = Aggregate(by="k", sum="n")


def test_aggregates_come_in_the_order_given_on_the_command_line(tmp_path):
    write("t.csv", "k,a,b\nx,1,10\nx,2,10\n")
    asked = "--sum b --count --max a --sum a --count-distinct b --min a:text --mean a"
    cli("run", "aggregate", "t.csv", "--by", "k", *asked.split(), "-o", "report.csv")
    assert (tmp_path / "report.csv").read_text().splitlines() == [
        "k,sum_b,count,max_a,sum_a,count_distinct_b,min_a,mean_a",
        "x,20,2,2,3,1,1,1.5",
    ]


def test_with_no_aggregate_the_result_is_the_distinct_keys():
    write("t.csv", "k,j\nb,1\na,2\nb,1\n")
    assert bytes_of(Aggregate(by="k,j"), "t.csv", reducers=1) == b"a\t2\nb\t1\n"


@pytest.mark.parametrize("reducers", [1, 2, 3, 8])
def test_merging_the_reducers_rows_leaves_each_sum_its_own_decimals(reducers, tmp_path):
    rows = "a\t-2\nb\t1.5\nc\t2.25\n"
    run(SUM, write("t.tsv", "k\tn\n" + rows), output="out.tsv", reducers=reducers)
    assert (tmp_path / "out.tsv").read_text() == rows


def test_a_large_number_beside_one_with_many_decimals_does_not_wrap_around():
    large, small = 4 * 10**20, "0." + "0" * 17 + "1"
    paths = [write("a.csv", f"k,n\na,{large}\n"), write("b.tsv", f"n\tk\n{small}\tb\n")]
    expected = [("a", *[large] * 3), ("b", *[Decimal(small)] * 3)]
    assert rows_of(Aggregate(by="k", sum="n", max="n", median="n"), paths) == expected


def test_no_type_is_guessed_from_the_first_900_000_rows():
    start = "k,n\n" + "a,1\n" * 899_999
    assert rows_of(SUM, write("t.csv", start + "a,2.5\n")) == [("a", Decimal("900001.5"))]
    with pytest.raises(InputError, match=r"t\.csv, line 900001: 'n/a' in column n is not a number"):
        run(SUM, write("t.csv", start + "a,n/a\n"))


@pytest.mark.parametrize(
    "cell", ["0x10", "NaN", "inf", "1_000", "1 000", "$5", "5%", "(5)", "5-", "--5", "-", ".", "٣"]
)
def test_a_cell_that_is_not_plainly_a_number_is_refused(cell):
    with pytest.raises(InputError, match=r"line 3: .* in column n is not a number"):
        run(SUM, write("t.csv", f"k,n\na,1\na,{cell}\n"))


def test_files_of_any_format_and_column_order_are_matched_by_name():
    paths = [
        write("a.csv", "k,n\n7,1\n"),
        write("b.csv", "other, N ,K\nx,0.10,7\n"),
        write("c.tsv", "n\tk\n100\t7\n"),
        write("d.jsonl", '{"N": 1000.1, "k": 7}\n{"k": "7", "n": null}\n{"n": "3", "k": "007"}\n'),
    ]
    assert rows_of(SUM, paths) == [("007", 3), ("7", Decimal("1101.20"))]
    typed = write_table("e.parquet", "nK", [(0.1, 7)])
    assert rows_of(SUM, [*paths, typed]) == [(7, Decimal("1104.30"))]


@pytest.mark.parametrize("extension", ["csv", "jsonl", "parquet"])
def test_an_unknown_column_lists_those_found(extension):
    with pytest.raises(InputError, match="no column 'n'; its columns are: 'amount', 'k'"):
        run(SUM, write_table(f"t.{extension}", ["amount", "k"], [(1, "a")]))


@pytest.mark.parametrize("extension", ["csv", "jsonl", "parquet"])
def test_columns_that_differ_only_in_case_need_their_exact_name(extension):
    path = write_table(f"t.{extension}", ["k", "Qty", "qty"], [("a", 1, 2)])
    assert rows_of(Aggregate(by="k", sum=["qty", "Qty"]), path) == [("a", 2, 1)]
    with pytest.raises(InputError, match="'QTY' could be 'Qty' or 'qty'"):
        run(Aggregate(by="k", sum="QTY"), path)


def test_a_key_column_whose_name_holds_a_comma_is_quoted():
    write("t.csv", '"city, state",k\nx,y\n')
    assert rows_of(Aggregate(by='"city, state",k', count=True), "t.csv") == [("x", "y", 1)]


def test_a_mean_beyond_the_floats_is_infinite():
    write("t.csv", "k,n\na,-1e999\n")
    assert rows_of(Aggregate(by="k", mean="n"), "t.csv") == [("a", float("-inf"))]


def test_decimal_commas_need_their_option():
    write("t.csv", "k;n\na;12,50\na;1.234,5\na;2.000\n")
    with pytest.raises(InputError, match=r"line 2: '12,50' .*--decimal-comma"):
        run(SUM, "t.csv")
    assert rows_of(SUM, "t.csv", decimal_comma=True) == [("a", Decimal("3247.00"))]


def test_a_point_is_never_guessed_to_group_thousands_or_not():
    write("t.csv", "k;n\na;1.234\n")
    with pytest.raises(InputError, match=r"line 2: '1\.234' in column n is ambiguous"):
        run(SUM, "t.csv")
    assert rows_of(SUM, "t.csv", delimiter=";") == [("a", Decimal("1.234"))]
    with pytest.raises(InputError, match=r"'12\.5' in column n is not a number"):
        run(SUM, write("t.csv", "k;n\na;12.5\n"), decimal_comma=True)


def test_a_title_above_the_header_is_passed_over():
    write("t.csv", "Sales, 2024\nk,n\na,1\n")
    assert rows_of(SUM, "t.csv") == rows_of(SUM, "t.csv", skip_lines=1) == [("a", 1)]


def test_without_a_header_columns_go_by_number():
    write("t.csv", "a,1\na,2\n")
    assert rows_of(Aggregate(by="1", sum="2"), "t.csv", no_header=True) == [("a", 3)]


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (pa.int8(), 127),
        (pa.uint64(), 2**64 - 1),
        (pa.float32(), 0.5),
        (pa.decimal128(38, 2), Decimal("9" * 20 + ".99")),
        (pa.decimal256(50, 1), Decimal("1.5")),
        (pa.large_string(), "5"),
        (pa.dictionary(pa.int8(), pa.string()), "5"),
    ],
    ids=str,
)
def test_parquet_numbers_of_every_width_add_up(kind, value):
    pq.write_table(pa.table({"k": ["a"] * 3, "n": pa.array([value, None, value], kind)}), "t.pq")
    number = int(value) if isinstance(value, str) else value
    found = rows_of(Aggregate(by="k", sum="n", max="n", mean="n"), "t.pq")
    assert found == [("a", 2 * number, number, float(number))]


@pytest.mark.parametrize(
    ("low", "high"),
    [
        (False, True),
        (9, 10),
        (-7.0, 0.5),
        (datetime.date(999, 1, 1), datetime.date(2024, 2, 29)),
        (Decimal("9.50"), Decimal("10.00")),
        (b"a", b"\xf8a"),
    ],
)
def test_parquet_keys_keep_their_type_and_are_ordered_by_value(low, high):
    write_table("t.parquet", "k", [(high,), (None,), (low,), (high,)])
    found = rows_of(Aggregate(by="k", count=True), "t.parquet")
    assert repr(found) == repr([(low, 1), (high, 2), (None, 1)])


def test_nan_is_missing_in_every_aggregate():
    rows = [("a", 1.5), ("a", float("nan")), ("a", 2.5), ("b", float("nan"))]
    job = Aggregate(by="k", count=True, sum="n", min="n", max="n", mean="n", count_distinct="n")
    for path in ("t.parquet", "t.jsonl"):
        assert rows_of(job, write_table(path, "kn", rows)) == [
            ("a", 3, 4, 1.5, 2.5, 2, 2),
            ("b", 1, None, None, None, None, 0),
        ]


def test_text_beside_dates_is_read_as_dates():
    paths = write_table("t.parquet", "kd", [("a", datetime.date(2026, 3, 2))]), "t.csv"
    write("t.csv", "k,d\na,2026-01-31\na,\n")
    found = rows_of(Aggregate(by="k", min="d", max="d"), list(paths))
    assert found == [("a", datetime.date(2026, 1, 31), datetime.date(2026, 3, 2))]
    with pytest.raises(InputError, match=r"t\.parquet: column d is date32.*no sum or mean"):
        run(Aggregate(by="k", mean="d"), "t.parquet")


def test_the_least_of_text_that_is_no_number_needs_its_suffix():
    write("t.csv", "k,d\na,2026-01-31\n")
    with pytest.raises(InputError, match=r"line 2: .* not a number; to compare text, write d:text"):
        run(Aggregate(by="k", max="d"), "t.csv")


@pytest.mark.parametrize("extension", ["jsonl", "parquet"])
def test_nested_fields_go_by_their_dotted_names(extension):
    rows = [({"name": "a", "size": {"kb": 2}},), ({"name": "a", "size": {"kb": 3}},), (None,)]
    path = write_table(f"t.{extension}", ["repo"], rows)
    assert rows_of(Aggregate(by="repo.name", sum="repo.size.kb"), path) == [("a", 5), (None, None)]


@pytest.mark.parametrize(
    ("cell", "option", "total"),
    [
        ('"12,426"', {"thousands_comma": True}, 13144),
        ('"12,426"', {"decimal_comma": True}, Decimal("730.426")),
        ("NA", {"missing": ["NA"]}, 718),
    ],
)
def test_the_option_that_a_message_names_settles_it(cell, option, total):
    write("t.csv", f"k,n\na,718\na,{cell}\n")
    with pytest.raises(InputError, match="line 3: .*--" + next(iter(option)).replace("_", "-")):
        run(SUM, "t.csv")
    assert rows_of(SUM, "t.csv", **option) == [("a", total)]


@pytest.mark.parametrize(
    ("job", "options"),
    [(Aggregate(by="k,"), {}), (SUM, {"reducers": 0}), (SUM, {"input_format": "lines"})],
)
def test_options_that_make_no_sense_are_wrong_usage(job, options):
    with pytest.raises(UsageError):
        run(job, write("t.csv", "k,n\na,1\n"), **options)
