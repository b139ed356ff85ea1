import random
from decimal import Decimal
from itertools import compress

import pyarrow as pa
import pytest

from spillmr.codec.columns import to_column, to_python
from spillmr.codec.numerals import EXACT, NUMERAL, Numerals, means
from spillmr.codec.words import Spans, every_other
from spillmr.errors import BadCells

_EDGES = [str(2**63 - 1), str(1 - 2**63), str(2**63 + 1), "0." + "0" * 20 + "7", "0" * 22 + "1"]
CENTS = pa.decimal128(38, 2)


@pytest.mark.parametrize(
    ("totals", "nearest", "kept"),
    [
        (pa.array([1, 0]), 1 / 3, 1 / 3),
        (pa.array([1.5, None]), 0.5, 0.5),
        (pa.array([2**53 + 1, None]), (2**53 + 1) / 3, (2**53 + 1) / 3),
        (pa.array([Decimal("0.10"), None], CENTS), 1 / 30, Decimal("0.10") / 3),
        (pa.array([Decimal(10**30), None], CENTS), 10**30 / 3, Decimal(10**30) / 3),
        (to_column([Decimal("0.1"), None]), 1 / 30, Decimal("0.1") / 3),
    ],
)
def test_a_mean_is_the_nearest_float_or_of_its_totals_type(totals, nearest, kept):
    counts = pa.array([3, 0])
    assert repr(to_python(means(totals, counts))) == repr([nearest, None])
    assert repr(to_python(means(totals, counts, keep_types=True))) == repr([kept, None])


def test_an_empty_column_has_no_decimals():
    numbers, scales = Numerals(pa.array([], pa.string()), "n").decimals()
    assert (to_python(numbers), scales.tolist()) == ([], [])


def random_numeral(rng, longest, places):
    whole = "".join(rng.choices("0123456789", k=rng.randint(1, longest)))
    digits = rng.choice(places)
    fraction = "" if digits is None else "." + "".join(rng.choices("0123456789", k=digits))
    return rng.choice(["", "", "-"]) + whole + fraction


def layouts(cells):
    yield pa.array(["cut off", *cells])[1:]
    yield pa.array(cells, pa.string()).dictionary_encode()
    if None not in cells:
        yield every_other(pa.array([text for cell in cells for text in (cell, "-.9")][:-1]))


@pytest.mark.parametrize("longest", [1, 2, 4, 7, 9, 17, 19, 45])
@pytest.mark.parametrize("places", [[None], [1], [2], [9], [None, 0, 1, 6], [3, 8, 17]])
@pytest.mark.parametrize(
    "odd", [[], ["", None, " "], [" 7 ", "+.5", "1e3", "-2.50E-3", "-0"], _EDGES]
)
def test_numbers_are_read_as_decimal_reads_them(longest, places, odd):
    rng = random.Random(longest)
    cells = [random_numeral(rng, longest, places) for _ in range(40)] + odd
    rng.shuffle(cells)
    exact = [Decimal(cell) if cell and cell.strip() else None for cell in cells]
    scales = [0 if n is None else max(-n.as_tuple().exponent, 0) for n in exact]
    units = [int(EXACT.scaleb(n or 0, max(scales))) for n in exact]
    for column in layouts(cells):
        read = Numerals(column, "n")
        numbers, found = read.decimals()
        assert (to_python(numbers), found.tolist(), read.scale) == (exact, scales, max(scales))
        fits = max(map(abs, units)) < 2**63
        assert (read.units.tolist() == units) if fits else (read.units is None)
        assert repr(read.floats().to_pylist()) == repr(
            [n if n is None else float(n) for n in exact]
        )


@pytest.mark.parametrize("longest", [1, 3, 8, 25])
def test_only_plain_digits_are_whole_numbers(longest):
    rng = random.Random(longest)
    alphabet = "0019" * longest + ".- a"
    cells = ["".join(rng.choices(alphabet, k=rng.randint(0, longest))) for _ in range(2000)]
    values, is_whole = Spans.of(pa.array(cells)).whole_numbers()
    expected = [c.isdigit() and len(c) <= 18 and str(int(c)) == c for c in cells]
    assert is_whole.tolist() == expected
    assert values[is_whole].tolist() == list(map(int, compress(cells, expected)))


@pytest.mark.parametrize("width", [1, 7, 10, 17])
def test_many_numbers_of_one_width_are_read_to_the_last(width):
    numbers = [random.Random(row).randrange(10**width) for row in range(1200)]
    cells = pa.array([f"{number:0{width}}" for number in numbers])
    assert Numerals(cells[3:], "n").units.tolist() == numbers[3:]


@pytest.mark.parametrize("long", ["123456789", "1.23456789", "1234567.891", "1.2345678.9", "x" * 9])
@pytest.mark.parametrize("short", [["7"], ["0.25"], ["7", "0.25", "?"]])
def test_a_few_long_numbers_are_read_among_short_ones(long, short):
    cells = [*short * 9, long, *short]
    if bad := [row for row, cell in enumerate(cells) if not NUMERAL.fullmatch(cell)]:
        with pytest.raises(BadCells) as failure:
            Numerals(pa.array(cells), "n")
        assert failure.value.rows.tolist() == bad
    else:
        assert to_python(Numerals(pa.array(cells), "n").decimals()[0]) == list(map(Decimal, cells))


@pytest.mark.parametrize("longest", [1, 2, 4, 8, 12, 30])
def test_every_cell_that_is_no_number_is_named(longest):
    rng = random.Random(longest)
    alphabet = "0123456789" * (1 + longest // 4) + "..-+e/:>&\0\x1e\xb5"
    cells = ["".join(rng.choices(alphabet, k=rng.randint(1, longest))) for _ in range(3000)]
    for some in (cells, *([cell] * 2 for cell in cells[:100])):
        bad = [row for row, cell in enumerate(some) if not NUMERAL.fullmatch(cell)]
        try:
            numbers, _ = Numerals(pa.array(some), "n").decimals()
        except BadCells as error:
            assert error.rows.tolist() == bad
        else:
            assert to_python(numbers) == list(map(Decimal, some))


@pytest.mark.parametrize(
    ("cell", "options", "expected"),
    [
        ("12,426", {}, "ambiguous; pass --thousands-comma if it is 12426, or --decimal-comma if"),
        ("12,426", {"thousands_comma": True}, Decimal(12426)),
        ("12,426", {"decimal_comma": True}, Decimal("12.426")),
        ("-12,34,567.5", {"thousands_comma": True}, Decimal("-1234567.5")),
        ("1.234,50", {"decimal_comma": True}, Decimal("1234.50")),
        ("1,234.50", {}, Decimal("1234.50")),
        ("0,426", {}, "not a number; pass --decimal-comma if it is 0.426"),
        ("12,5", {"thousands_comma": True}, "is not a number$"),
        ("1.5", {"decimal_comma": True}, "is not a number$"),
        ("NA", {}, "pass --missing NA$"),
        ("\\N", {}, r"pass --missing '\\N'$"),
        ("twelve", {}, "is not a number$"),
    ],
)
def test_commas_and_markers(cell, options, expected):
    cells = pa.array(["718", cell])
    if isinstance(expected, str):
        with pytest.raises(BadCells, match=expected):
            Numerals(cells, "n", **options)
    else:
        assert to_python(Numerals(cells, "n", **options).decimals()[0]) == [718, expected]
