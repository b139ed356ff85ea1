import random
from datetime import UTC, date, datetime
from decimal import Decimal
from itertools import pairwise

import pytest
from hypothesis import example, given

from spillmr.codec.columns import to_column, to_python
from spillmr.codec.key_columns import decode_keys, encode_elements, encode_keys, hash_partitions
from spillmr.codec.keys import KeyTypeError, encode_element, encode_key, hash_partition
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
