"""Random nested values get a type from their contents, and come back from Parquet as they were."""

import io
import json
import random
from datetime import UTC, datetime, time, timedelta
from decimal import Decimal
from math import inf
from uuid import UUID

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from spillmr.codec.cell_columns import parse_column, spell_column, type_of
from spillmr.codec.columns import to_column
from spillmr.codec.nanoseconds import with_nanoseconds
from spillmr.errors import JobError
from spillmr.results.read.restoring import from_parquet
from spillmr.results.stored import store
from spillmr.results.survey import ColumnSurvey
from spillmr.results.table import ByRow, Field
from tests import samples
from tests.oracle import assert_same
from tests.results.test_round_trip import same_digits

LEAVES = [
    *(samples.VALUES[name] for name in ("text", "binary", "int64", "real", "boolean", "day")),
    samples.any_key,
    lambda rng: time(rng.randrange(24)),
    lambda rng: timedelta(seconds=rng.uniform(-9, 9)),
    lambda rng: UUID(int=rng.getrandbits(128)),
]
JSON_LEAVES = [samples.word, lambda rng: rng.randrange(9), lambda rng: rng.random()]


def maker(rng, depth, for_json=False):
    """Makes values that are mostly of one shape."""
    if not depth or rng.random() < 0.2:
        usual = rng.choice(JSON_LEAVES if for_json else LEAVES)
    else:
        a, b = (maker(rng, depth - 1, for_json) for _ in "ab")
        shapes = [
            lambda rng: [a(rng) for _ in range(rng.randrange(3))],
            lambda rng: {
                k: make(rng) for k, make in rng.sample([("a", a), ("b", b)], rng.randrange(3))
            },
            lambda rng: {samples.word(rng): a(rng) for _ in range(rng.randrange(5))},
            lambda rng: rng.choice([a, b])(rng),
            lambda rng: [(a(rng), b(rng))[: rng.choice([2] * 9 + [1])]],
            lambda rng: {rng.randrange(9): a(rng) for _ in range(rng.randrange(3))},
        ]
        usual = rng.choice(shapes[:4] if for_json else shapes)
    return lambda rng: None if rng.random() < 0.15 else usual(rng)


def through_parquet(batches):
    """Each batch's stored column, and its values as a reader gives them."""
    survey, fields = ColumnSurvey(), [Field(batch, "parquet") for batch in batches]
    for field in fields:
        survey.observe(field, opens_json=True)
    for field, batch in zip(fields, batches, strict=True):
        column, shapes = store(field, type_of(survey.token("")), "v")
        pq.write_table(pa.table({"v": column}), file := io.BytesIO())
        column = pq.ParquetFile(file).read()["v"].chunk(0)
        shapes = shapes if isinstance(shapes, ByRow) else ByRow([shapes], [0] * len(batch))
        in_the_index = json.loads(json.dumps(shapes.choices))
        rows = ((column.take([n]), in_the_index[code]) for n, code in enumerate(shapes.codes))
        yield column, [from_parquet(*row)[0] for row in rows]


@pytest.mark.parametrize("seed", range(4))
def test_nested_python_values_come_back(seed):
    rng = random.Random(seed)
    for _ in range(40):
        make = maker(rng, 3)
        batches = [[[make(rng)] for _ in range(rng.randrange(1, 8))] for _ in "ab"]
        given = [batches[0], to_column(batches[1])]
        for batch, (column, back) in zip(batches, through_parquet(given), strict=True):
            assert_same(same_digits(back), same_digits(batch))
            text = spell_column(column)
            assert spell_column(parse_column(text, column.type)) == text


def without_nulls(value):
    """A struct cannot tell a missing field from a null one, and to Python a map is pairs."""
    if isinstance(value, list) and value and isinstance(value[0], tuple):
        value = dict(value)
    if isinstance(value, dict):
        return {k: without_nulls(v) for k, v in value.items() if v is not None} or []
    return list(map(without_nulls, value)) if isinstance(value, list) else value


@pytest.mark.parametrize("seed", range(4))
def test_nested_json_keeps_its_values(seed):
    rng = random.Random(seed)
    for _ in range(40):
        make = maker(rng, 3, for_json=True)
        batches = [[make(rng) for _ in range(rng.randrange(1, 12))] for _ in "ab"]
        given = [
            pa.array(map(json.dumps, batch), pa.string()).cast(pa.json_()) for batch in batches
        ]
        for batch, (_, back) in zip(batches, through_parquet(given), strict=True):
            assert without_nulls(back) == without_nulls(batch)


def required(name, kind):
    return pa.field(name, kind, nullable=False)


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (pa.array([Decimal("4e28")]), pa.decimal128(38, 10)),
        ([inf, 1e300], pa.float32()),
        ([-1e6], pa.float16()),
        ([[1e300]], pa.list_(pa.float32())),
        ([Decimal("1e400")], pa.float64()),
        (pa.array([Decimal(10**50)]), pa.float32()),
        (to_column([Decimal(10**50), 1.5]), pa.float32()),
        (pa.array(["1e300"]).cast(pa.json_()), pa.float32()),
        ([[1, None]], pa.list_(required("item", pa.int64()))),
        ([{"a": 1}, {}], pa.struct([required("a", pa.int64())])),
        ([{"a": None}], pa.map_(pa.string(), required("value", pa.int64()))),
        ([{None: 1}], pa.map_(pa.string(), pa.int64())),
        ([[None]], pa.map_(pa.string(), pa.int64())),
    ],
)
def test_a_value_that_a_declared_type_cannot_hold_is_an_error(values, kind):
    with pytest.raises(JobError, match="the result's column v is"):
        store(Field(values, "parquet"), kind, "v")


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        ([inf, None, -inf, 1.5], pa.float32()),
        ([Decimal("-Infinity"), 2], pa.float32()),
        ([[inf]], pa.list_(pa.float32())),
        ([{"a": 1}, None], pa.struct([required("a", pa.int64())])),
    ],
)
def test_a_declared_type_takes_infinities_and_missing_rows(values, kind):
    assert store(Field(values, "parquet"), kind, "v")[0].to_pylist() == values


@pytest.mark.parametrize(
    ("near", "far", "fits"),
    [
        (datetime(2020, 1, 1), datetime(9999, 12, 31), False),
        (datetime(2020, 1, 1), datetime(2262, 4, 11), True),
        (datetime(2020, 1, 1, tzinfo=UTC), datetime(1500, 1, 1, tzinfo=UTC), False),
        (timedelta(1), timedelta(-200_000), False),
        (timedelta(1), timedelta(100_000), True),
    ],
)
def test_a_far_time_beside_nanoseconds_makes_text(near, far, fits):
    fine = with_nanoseconds(near, 5)
    for given in ([[fine, far]], [[fine], pa.array([far])]):
        columns, values = zip(*through_parquet(given), strict=True)
        assert [value for some in values for value in some] == [fine, far]
        assert (columns[0].type != pa.string()) == fits
