import random

import pyarrow as pa
import pytest

from spillmr.shuffle import sort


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


@pytest.mark.parametrize(("few_rows", "in_cache"), [(4, 200), (sort.FEW_ROWS, 1 << 15)])
@pytest.mark.parametrize("shape", SHAPES)
def test_the_sort_is_pythons_stable_sort(shape, few_rows, in_cache, monkeypatch):
    monkeypatch.setattr(sort, "_ROWS_IN_CACHE", in_cache)
    monkeypatch.setattr(sort, "FEW_ROWS", few_rows)
    rng = random.Random(shape)
    for count in (0, 1, 2, 5, 64, 65, 1024, 1025, 5000):
        assert_sorts_stably([SHAPES[shape](rng) for _ in range(count)])


@pytest.mark.parametrize("runs", [2, 5, 100])
@pytest.mark.parametrize("shape", SHAPES)
def test_knowing_that_rows_are_sorted_runs_changes_nothing(shape, runs):
    rng = random.Random(shape)
    pieces = [sorted(SHAPES[shape](rng) for _ in range(2000 // runs)) for _ in range(runs)]
    assert_sorts_stably([key for piece in pieces for key in piece], runs)
