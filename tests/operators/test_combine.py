import pytest

import spillmr
from tests.samples import run_pairs


def combined(key, value, combine):
    def combiner(self, key, values):
        yield combine(key, list(values))

    def reducer(self, key, values):
        yield key, combine(key, list(values))

    return list(run_pairs([(key, value)] * 100, {"combiner": combiner, "reducer": reducer}))


def sum_and_count(_, values):
    pairs = [value if isinstance(value, tuple) else (value, 1) for value in values]
    return sum(total for total, _ in pairs), sum(count for _, count in pairs)


@pytest.mark.parametrize("key", [7, 10**6, 1.5, True, None, "k", b"k", ("a", 1)], ids=repr)
@pytest.mark.parametrize(
    ("value", "combine"),
    [
        (1, lambda key, values: (key, sum(values))),
        (1, lambda key, values: (key, max(values))),
        (1, lambda key, values: [key, sum(values)]),
        (1, lambda key, values: ("other", len(values))),
        (1, lambda key, values: (0, sum(values))),
        (None, lambda key, values: (key, None)),
        ("a", lambda key, values: ("other", "".join(values))),
        ([1], lambda key, values: (key, values[0])),
        ((2, 1), lambda key, values: (key, sum_and_count(key, values))),
    ],
    ids=["sum", "max", "list", "other", "number", "distinct", "text", "lists", "pairs"],
)
def test_a_combiner_that_yields_a_key_is_refused(key, value, combine):
    with pytest.raises(spillmr.JobError, match=r"combiner yielded .* only the value"):
        combined(key, value, combine)


@pytest.mark.parametrize(
    ("key", "value", "combine", "expected"),
    [
        (64, (1, 1), sum_and_count, (100, 100)),
        (64, 1, sum_and_count, (100, 100)),  # A map task has 64 values, so its sum is the key.
        ("a", ("a",), lambda _, values: sum(values, ())[:2], ("a", "a")),
        ("a", ("a", 1), lambda key, values: (key, sum(n for _, n in values)), ("a", 100)),
        (1, [1], lambda _, values: [n for some in values for n in some][:2], [1, 1]),
    ],
)
def test_a_pair_that_is_a_value_is_not(key, value, combine, expected):
    assert combined(key, value, combine) == [(key, expected)]
