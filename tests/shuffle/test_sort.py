import random
from itertools import chain

import pyarrow as pa
import pytest
from hypothesis import given, settings

from spillmr.shuffle import sort
from spillmr.system import tuning
from tests.strategies import Crowd, byte_string_lists, crowds, with_examples


def letters(rng, alphabet, longest):
    return bytes(rng.choices(alphabet, k=rng.randrange(longest + 1)))


SHAPES = {
    "random": lambda rng: rng.randbytes(rng.randrange(20)),
    "one_width": lambda rng: rng.randbytes(8),
    "one_odd_width": lambda rng: b"%011d" % rng.randrange(10**11),
    "digits": lambda rng: b"%d" % rng.randrange(10 ** rng.randrange(1, 25)),
    "nuls": lambda rng: letters(rng, b"\0", 70),
    "extremes": lambda rng: letters(rng, b"\0\0\0\1\xff", 12),
    "duplicates": lambda rng: letters(rng, b"ab", 3),
    "all_equal": lambda rng: b"same" * 20,
    "all_empty": lambda rng: b"",
    "shared_prefix": lambda rng: b"https://example.org/" * 9 + letters(rng, b"ab\0", 9),
    "several_prefixes": lambda rng: rng.choice([b"a", b"b"]) * 300 + letters(rng, b"ab\0", 4),
    "prefixes_of_each_other": lambda rng: (b"0123456789" * 30)[: rng.randrange(300)],
    "sparse_differences": lambda rng: b"".join(
        b"-" * 33 + rng.choice([b"a", b"b"]) for _ in range(8)
    ),
    "ties_in_the_top_bits": lambda rng: (
        random.Random(rng.randrange(20_000)).randbytes(4) + rng.randbytes(2)
    ),
    "one_odd_row": lambda rng: (
        b"2024-01-01T%06d" % rng.randrange(999) if rng.randrange(999) else b""
    ),
}


def assert_sorts_stably(keys, runs=None):
    positions, is_first = sort.sort_bytes(pa.array([b"sliced off", *keys], pa.binary())[1:], runs)
    assert positions.tolist() == sorted(range(len(keys)), key=keys.__getitem__)
    ordered = sorted(keys)
    assert is_first.tolist() == [
        at == 0 or key != ordered[at - 1] for at, key in enumerate(ordered)
    ]


def of_every_shape(*counts):
    return [Crowd(SHAPES, shape, count) for shape in SHAPES for count in counts]


@pytest.mark.parametrize(
    ("few_rows", "in_cache"), [(4, 200), (tuning.FEW_ROWS, tuning.ROWS_IN_CACHE)]
)
@settings(max_examples=100)
@with_examples("keys", of_every_shape(0, 1, 2, 5, 64, 65, 1024, 1025, 5000))
@given(keys=byte_string_lists() | crowds(SHAPES, 2000))
def test_the_sort_is_pythons_stable_sort(keys, few_rows, in_cache, monkeypatch):
    monkeypatch.setattr(tuning, "ROWS_IN_CACHE", in_cache)
    monkeypatch.setattr(tuning, "FEW_ROWS", few_rows)
    assert_sorts_stably(keys)


@pytest.mark.parametrize("runs", [2, 5, 100])
@with_examples("keys", of_every_shape(2000))
@given(keys=crowds(SHAPES, 2000))
def test_knowing_that_rows_are_sorted_runs_changes_nothing(keys, runs):
    pieces = (sorted(keys[start::runs]) for start in range(runs))
    assert_sorts_stably(list(chain.from_iterable(pieces)), runs)
