import json
import random
import struct
from decimal import Decimal

import pyarrow as pa
import pytest

from spillmr.codec.cell_columns import replace_all, spell_column
from spillmr.codec.cells import TSV_ESCAPES, parse_cell, spell_cell, unescape_tsv
from spillmr.codec.columns import to_column, to_python
from spillmr.codec.concat import concat
from spillmr.errors import JobError
from tests.oracle import assert_same
from tests.samples import VALUES, optional


def some(kind, count=500):
    rng = random.Random(kind)
    return [VALUES[kind](rng) for _ in range(count)]


def assert_column_is_spelt_as_its_cells(column):
    expected = [spell_cell(value, raw=True)[0] for value in to_python(column)]
    assert spell_column(column).to_pylist() == expected


@pytest.mark.parametrize("raw", [True, False])
@pytest.mark.parametrize("kind", VALUES)
def test_a_cell_and_its_shape_give_the_value_back(kind, raw):
    values = some(kind)
    spelt = [spell_cell(value, raw) for value in values]
    assert_same([parse_cell(text, json.loads(json.dumps(shape))) for text, shape in spelt], values)


@pytest.mark.parametrize(
    "kind", ["text", "binary", "int64", "real", "boolean", "day", "naive_time", "none"]
)
def test_a_column_is_spelt_as_its_cells_are(kind):
    rng = random.Random(kind)
    assert_column_is_spelt_as_its_cells(to_column(some(kind))[1:])
    assert_column_is_spelt_as_its_cells(to_column([optional(VALUES[kind])(rng) for _ in range(99)]))


def test_floats_of_every_size_are_spelt_as_repr_does():
    rng = random.Random(2)
    floats = list(struct.unpack("3000d", rng.randbytes(24_000)))
    floats += [round(rng.random() * 10 ** rng.randrange(-6, 18), n % 12) for n in range(6000)]
    assert spell_column(pa.array(floats)).to_pylist() == [repr(f).encode() for f in floats]


@pytest.mark.parametrize("scale", [0, 2, 6, 7, 20])
def test_decimal_columns_are_spelt_without_exponents(scale):
    numbers = [Decimal(n).scaleb(-scale) for n in (0, 1, -1, 1250, 10**17)]
    assert_column_is_spelt_as_its_cells(pa.array([*numbers, None], pa.decimal128(38, scale)))


def test_escaped_text_holds_no_separator_and_unescapes():
    texts = [text.encode() for text in [*some("text"), "\\N", "\\\\t", "\\\t"]]
    escaped = replace_all(pa.array(texts), TSV_ESCAPES).to_pylist()
    assert not set(b"".join(escaped)) & set(b"\t\n\r")
    assert list(map(unescape_tsv, escaped)) == texts


def test_joined_columns_keep_every_value_and_type():
    rng = random.Random(3)
    for _ in range(300):
        pieces = [[make(rng) for _ in "abc"] for make in rng.choices(list(VALUES.values()), k=2)]
        assert_same(to_python(concat(list(map(to_column, pieces)))), pieces[0] + pieces[1])


def test_a_list_that_holds_itself_is_refused():
    endless = []
    endless.append(endless)
    with pytest.raises(JobError, match="contains itself"):
        spell_cell(endless, raw=True)
