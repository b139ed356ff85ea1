import enum
import random
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import example, given

from spillmr.codec.columns import to_column, to_python
from spillmr.codec.key_columns import decode_keys, encode_elements, encode_keys, hash_partitions
from spillmr.codec.keys import KeyTypeError, encode_element, encode_key, hash_partition
from spillmr.codec.nanoseconds import with_nanoseconds
from tests.oracle import assert_same, rank
from tests.samples import KEYS
from tests.strategies import Crowd, crowds, key_lists, with_examples

EVERY_KIND = [Crowd(KEYS, name, 1200) for name in KEYS]


def for_any_keys(test):
    return with_examples("keys", EVERY_KIND)(given(keys=key_lists)(test))


def assert_bytes_compare_as_keys(keys, encode):
    for low, high in pairwise(sorted(keys, key=rank)):
        if rank(low) == rank(high):
            assert encode(low) == encode(high), (low, high)
        else:
            assert encode(low) < encode(high), (low, high)


@pytest.mark.parametrize("encode", [encode_key, encode_element])
@for_any_keys
def test_bytes_compare_as_the_keys_do(keys, encode):
    assert_bytes_compare_as_keys(keys, encode)


def between_floats(rng):
    centre = rng.choice([0, 1, 2**53, 2**63, 2**64, 2**65, 10**22, 2**1024])
    whole = centre + rng.randrange(-3, 3) * rng.choice([1, 1024, 2048])
    fraction = "".join(rng.choices("0019", k=rng.choice([1, 2, 30])))
    exact = Decimal(f"{rng.choice('+-')}{abs(whole)}.{fraction}")
    return rng.choice([whole, -whole, exact, float(exact)])


NUMBERS = {"between_floats": between_floats}


@example(Crowd(NUMBERS, "between_floats", 10_000))
@given(crowds(NUMBERS, 100))
def test_numbers_between_neighbouring_floats_keep_their_order(numbers):
    assert_bytes_compare_as_keys(numbers, encode_key)


@for_any_keys
def test_no_element_is_a_prefix_of_another(keys):
    elements = sorted(set(map(encode_element, keys)))
    assert [low for low, high in pairwise(elements) if high.startswith(low)] == []


@pytest.mark.parametrize("form", [list, to_column, lambda keys: to_column([keys[0], *keys])[1:]])
@for_any_keys
def test_columns_encode_as_single_keys_do(keys, form):
    encoded, spelling = encode_keys(form(keys))
    assert encoded.to_pylist() == list(map(encode_key, keys))
    assert_same(to_python(decode_keys(encoded, spelling)), keys)
    assert encode_elements(form(keys)).to_pylist() == list(map(encode_element, keys))


@for_any_keys
def test_descending_elements_sort_the_other_way(keys):
    encoded = encode_elements(keys, descending=True).to_pylist()
    positions = range(len(keys))
    expected = sorted(positions, key=lambda at: rank(keys[at]), reverse=True)
    assert sorted(positions, key=encoded.__getitem__) == expected


@pytest.mark.parametrize("partitions", [1, 7, 10_000])
@for_any_keys
def test_columns_hash_as_single_keys_do(keys, partitions):
    encoded = encode_keys(keys)[0][3:]
    expected = [hash_partition(key, partitions) for key in encoded.to_pylist()]
    assert hash_partitions(encoded, partitions).tolist() == expected


@pytest.mark.parametrize(
    "make", [int, "user-{}".format, lambda n: (n % 50, n // 50), "{:>60}".format]
)
def test_the_hash_spreads_regular_keys_evenly(make):
    partitions = hash_partitions(encode_keys(list(map(make, range(16_000))))[0], 16).tolist()
    assert all(850 < partitions.count(number) < 1150 for number in range(16))


# Published results are indexed by these, so they may never change within a format version.
PINNED = [
    ("", "", 0),
    ("whale", "7768616c65", 6613),
    ("123456789", "313233343536373839", 9089),
    ("x" * 48, "78" * 48, 8536),
    ("x" * 49, "78" * 49, 6600),
    (b"\0", "f800", 2934),
    (-2, "f93fffffffffffffff00", 9328),
    (2**53 + 1, "f9c34000000000000001000100", 4235),
    (Decimal("0.1"), "f9bfb9999999999999010000017fffffffffffffff0200", 4822),
    (date(2024, 2, 29), "fa8000000000004d46", 386),
    (datetime(2024, 2, 29), "fb80061279f0c44000", 3977),
    (datetime(2024, 2, 29, tzinfo=UTC), "fc80061279f0c44000", 9931),
    (("a\0", None), "fd0261010100fe00", 394),
    (None, "fe", 1589),
]


@pytest.mark.parametrize(("key", "encoded", "partition"), PINNED)
def test_key_bytes_and_hashes_stay_as_published(key, encoded, partition):
    assert encode_key(key) == bytes.fromhex(encoded)
    assert hash_partition(encode_key(key), 10_000) == partition


@pytest.mark.parametrize(
    ("key", "name"),
    [([1], "list"), (("a", {}), "dict"), (frozenset(), "frozenset"), (1j, "complex")],
)
def test_another_type_is_refused_by_name(key, name):
    for encode in (encode_key, lambda key: encode_keys(["fine", key])):
        with pytest.raises(KeyTypeError, match=f"type {name} cannot be a key"):
            encode(key)


def test_many_keys_of_mixed_types_encode_as_single_keys_do():
    rng = random.Random(1)
    pool = [7, 2**70, -0.5, True, None, "a", b"a", (1, "x"), (1,), Decimal("1.5"), date(2020, 1, 2)]
    keys = rng.choices(pool, k=2000)
    encoded, spelling = encode_keys(keys)
    assert encoded.to_pylist() == list(map(encode_key, keys))
    assert_same(to_python(decode_keys(encoded, spelling)), keys)


def test_a_long_column_hashes_as_single_keys_do():
    encoded, _ = encode_keys([f"{number:x}" * (number % 20) for number in range(40_000)])
    expected = [hash_partition(key, 1000) for key in encoded.to_pylist()]
    assert hash_partitions(encoded, 1000).tolist() == expected


def assert_encodes_as(column, keys):
    assert encode_keys(column)[0].to_pylist() == list(map(encode_key, keys))
    assert encode_elements(column).to_pylist() == list(map(encode_element, keys))
    inside = encode_keys(pa.StructArray.from_arrays([column, column], ["0", "1"]))[0]
    assert inside.to_pylist() == [encode_key((key, key)) for key in keys]


@pytest.mark.parametrize("scale", [-2, 0, 1, 2, 10, 18, 22, 23, 27, 28])
@pytest.mark.parametrize("digits", [4, 15, 18, 36])
def test_decimal_columns_encode_as_single_keys_do(scale, digits):
    rng, unit = random.Random(scale), 10 ** max(scale, 0)
    units = [rng.randrange(10 ** rng.randint(1, digits)) for _ in range(150)]
    units += [unit * whole + step for whole in (0, 1, 2**52, 2**53, 2**63) for step in (-1, 0, 1)]
    units += [unit // 2, unit // 1024]
    keys = [Decimal(f"{rng.choice('+-')}{abs(n)}E{-scale}") for n in units if n < 10**digits]
    assert_encodes_as(pa.array([0, *keys, None], pa.decimal128(38, scale))[1:], [*keys, None])
    assert_encodes_as(to_column(keys), keys)


TICKS = [-(10**15) - 1, -1000, -999, -1, 0, 1, 999, 1000, 1001, 86_399, None]


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        (pa.uint64(), [0, 2**53 + 1, 2**63, 2**63 + 1, 2**64 - 1025, 2**64 - 1]),
        (pa.int8(), [-128, 127, None]),
        (pa.float32(), [float("-inf"), -0.1, 0.0, 0.1, float("nan")]),
        (pa.decimal256(70, 1), [Decimal("-0.1"), Decimal(10**60)]),
        (pa.date64(), [date.min, date.max]),
        (pa.binary(2), [b"\0\1", b"ab"]),
        (pa.timestamp("ns"), TICKS),
        (pa.timestamp("ns", "Asia/Tokyo"), TICKS),
        (pa.timestamp("s", "UTC"), TICKS[1:]),
        (pa.duration("ns"), TICKS),
        (pa.duration("ms"), TICKS),
        (pa.time64("ns"), TICKS[4:]),
        (pa.time32("s"), TICKS[4:]),
    ],
    ids=lambda each: str(each)[:24],
)
def test_arrow_types_are_ordered_and_equal_by_value(kind, values):
    column = pa.array(values, kind)
    assert_encodes_as(column, to_python(column))
    pairs = pa.StructArray.from_arrays([column, column[::-1]], ["0", "1"])
    for ascending in (encode_keys(column)[0], encode_keys(pairs)[0], encode_elements(column)):
        assert all(low < high for low, high in pairwise(ascending.to_pylist()))
    descending = encode_elements(column, descending=True).to_pylist()
    assert all(high > low + b"\xff" for high, low in pairwise(descending))


@pytest.mark.parametrize(
    ("key", "encoded"),
    [
        (with_nanoseconds(datetime(2024, 2, 29), 999), "fb80061279f0c44000ff03e7"),
        (time(0, 0, 1), "faf0000000003b9aca00"),
        (timedelta(microseconds=-1), "faf17fffffffffffffff3b9ac618"),
    ],
)
def test_the_key_bytes_of_format_2_stay_as_published(key, encoded):
    assert encode_key(key) == bytes.fromhex(encoded)


@pytest.mark.parametrize(
    ("scalar", "key"),
    [
        (np.int16(-3), -3),
        (np.uint64(2**64 - 1), 2**64 - 1),
        (np.float32(0.5), 0.5),
        (np.True_, 1),
        (np.datetime64("2026-03"), date(2026, 3, 1)),
        (np.datetime64("2026-03-02"), date(2026, 3, 2)),
        (np.datetime64("2026-03-02T01"), datetime(2026, 3, 2, 1)),
        (
            np.datetime64(-1, "ns"),
            with_nanoseconds(datetime(1969, 12, 31, 23, 59, 59, 999_999), 999),
        ),
        (np.datetime64("NaT", "s"), None),
        (np.timedelta64(2, "D"), timedelta(2)),
        (np.timedelta64(1001, "ns"), with_nanoseconds(timedelta(microseconds=1), 1)),
    ],
    ids=repr,
)
def test_a_numpy_scalar_is_the_key_that_it_equals(scalar, key):
    assert encode_key(scalar) == encode_key(key)
    assert_encodes_as(to_column([scalar, None]), [key, None])


@pytest.mark.parametrize(
    "key",
    [enum.Enum("Colour", "RED").RED, np.zeros(()), np.timedelta64(1, "M"), time(1, tzinfo=UTC)],
    ids=repr,
)
def test_what_has_no_place_in_the_order_is_refused(key):
    with pytest.raises(KeyTypeError, match="cannot be a key"):
        encode_keys([key])


def test_json_keys_are_equal_by_value():
    keys = {
        '"a\\u0062"': "ab",
        '"1"': "1",
        "1": 1,
        "1.0e0": 1,
        "-0.1": Decimal("-0.1"),
        "123456789012345678901": 123456789012345678901,
        "true": "true",
        "[1, 2.50]": "[1,2.50]",
        "null": None,
        None: None,
    }
    for texts in (list(keys), ["1", None], ["1", "1.0e0"], ['"1"']):
        assert_encodes_as(pa.json_().wrap_array(pa.array(texts)), [keys[text] for text in texts])


@pytest.mark.parametrize("longest", [0, 3, 18, 19, 20, 70])
@pytest.mark.parametrize("widths", [[1], [3], [2, 4], [3, 2, 4]])
def test_tuples_of_text_are_decoded_on_both_sides_of_64_bytes(longest, widths):
    rng = random.Random(1)
    keys = [
        tuple("x" * rng.choice([longest, rng.randint(0, longest)]) for _ in range(width))
        for width in widths * 50
    ]
    encoded = pa.array([b"skipped", *map(encode_key, keys)], pa.binary())[1:]
    assert to_python(decode_keys(encoded, None)) == keys
