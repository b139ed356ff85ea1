"""Which keys are one group, and what a reducer is given."""

import math
import statistics
from decimal import Decimal
from pathlib import Path

import pytest

import spillmr
from spillmr.results.read.verify import problems
from tests.oracle import assert_same
from tests.samples import run_pairs
from tests.support import cli

A_TASK = 70
"""More records than one of `run_pairs`'s map tasks holds."""


def listing(self, key, values):
    yield key, list(values)


def groups_of(keys, **options):
    """Each key is the whole input of a map task or two, so they meet only in the reducer."""
    result = run_pairs(
        [(key, 1) for key in keys for _ in range(A_TASK)], {"reducer": spillmr.Sum()}, **options
    )
    assert result.stats["map"]["tasks"] >= len(keys)
    return [(key, total // A_TASK) for key, total in result]


@pytest.mark.parametrize("partitioner", ["hash", "range"])
@pytest.mark.parametrize(
    "keys",
    [
        [1, 1.0, True, Decimal("1.00")],
        [True, 1, 1.0],
        [-0.0, 0.0, 0],
        [0.0, -0.0],
        [2**70, float(2**70)],
        [float(2**70), 2**70],
        [math.nan, -math.nan, Decimal("NaN")],
        [(1, "a"), (1.0, "a")],
    ],
    ids=repr,
)
def test_equal_keys_are_one_group_spelt_as_the_first(keys, partitioner):
    assert_same(groups_of(keys, partitioner=partitioner, reducers=5), [(keys[0], len(keys))])


@pytest.mark.parametrize("keys", [[float(2**53), 2**53 + 1], ["1", b"1"], [Decimal("0.1"), 0.1]])
def test_keys_that_differ_however_little_are_two_groups(keys):
    assert_same(groups_of(keys[::-1]), [(key, 1) for key in keys])


def test_equal_tuples_of_different_objects_are_one_group():
    one, other = "".join(["wh", "ale"]), "".join(["wha", "le"])
    assert one is not other
    pairs = [((one, one), 1), ((one, other), 2), (None, 3)]
    assert list(run_pairs(pairs, {"reducer": listing})) == [((one, one), [1, 2]), (None, [3])]


def test_awkward_keys_are_seven_groups_in_the_documented_order():
    keys = [None, math.nan, "", (), "a\0", "a", ("a", None)]
    in_order = ["", "a", "a\0", math.nan, (), ("a", None), None]
    assert_same(groups_of(keys), [(key, 1) for key in in_order])
    together = run_pairs([(key, 1) for key in keys * 2], {"reducer": spillmr.Count()})
    assert_same(together, [(key, 2) for key in in_order])


def test_values_that_cannot_be_compared_arrive_in_input_order(tiny_buffers):
    values = [{"n": n * 7 % 11} for n in range(300)]
    assert run_pairs([("k", value) for value in values], {"reducer": listing}).get("k") == [values]


@pytest.mark.parametrize("wrap", [lambda seen: seen, lambda seen: (0, seen)])
@pytest.mark.parametrize("options", [{}, {"max_errors": 1}, {"reducers": 0}])
def test_a_value_is_what_it_was_at_the_yield(wrap, options):
    def mapper(self, path, line):
        seen = []
        for n in range(3):
            seen.append(n)
            yield "k", wrap(seen)
        seen.clear()

    result = run_pairs([None], {"mapper": mapper}, **options)
    assert list(result) == [("k", wrap(seen)) for seen in ([0], [0, 1], [0, 1, 2])]


def test_a_reducers_value_is_what_it_was_at_the_yield():
    def reducer(self, key, values):
        seen = []
        for value in values:
            seen.append(value)
            yield key, seen

    assert run_pairs([("k", 1), ("k", 2)], {"reducer": reducer}).get("k") == [[1], [1, 2]]


@pytest.mark.parametrize("no_combiner", [False, True])
@pytest.mark.parametrize(
    "values",
    [
        [2**63 - 1, 1],
        [2**62] * 200,
        [-(2**63), -1],
        [2**63, -1],
        [1, 2.5, 3] * 60,
        [1] * 99 + [0.5],
    ],
    ids=range(6),
)
def test_sum_is_pythons_sum(values, no_combiner):
    pairs = [("k", value) for value in values] + [("whole", 1), ("whole", 2)]
    result = run_pairs(pairs, {"reducer": spillmr.Sum()}, no_combiner=no_combiner, reducers=1)
    assert_same(result, [("k", sum(values)), ("whole", 3)])


def test_a_reducer_is_never_used_as_a_combiner(tiny_buffers):
    def reducer(self, key, values):
        yield key, statistics.mean(values)

    values = [n * n for n in range(300)]
    result = run_pairs([("k", value) for value in values], {"reducer": reducer})
    assert list(result) == [("k", sum(values) / len(values))]


def test_a_key_with_more_values_than_fit_in_memory_streams():
    Path("hot.py").write_text(
        "import spillmr\n"
        "class Hot(spillmr.Job):\n"
        "    def mapper(self, path, line):\n"
        "        for n in range(3000):\n"
        "            yield 'hot', line * 1000\n"
        "    def reducer(self, key, values):\n"
        "        yield key, sum(map(len, values))\n"
    )
    Path("in.txt").write_text("0123456789\n" * 10)
    cli("run", "hot.py", "in.txt", "-o", "out", "--memory", "256M")
    result = spillmr.open_result("out")
    assert list(result) == [("hot", 300_000_000)]
    assert 0 < result.stats["peak_memory"] <= 256 * 2**20


@pytest.mark.parametrize("partitioner", ["hash", "range"])
@pytest.mark.parametrize("rename", [lambda n: -n, lambda n: n + 1, lambda n: n % 3, lambda n: [n]])
def test_a_reducer_may_yield_other_keys(tiny_buffers, rename, partitioner):
    def reducer(self, key, values):
        yield rename(key), key

    pairs = [(n, None) for n in range(200)]
    result = run_pairs(pairs, {"reducer": reducer}, output="out", partitioner=partitioner)
    expected = [(rename(n), n) for n in range(200)]
    assert sorted(result) == sorted(expected)
    assert len(b"".join(result.render()).splitlines()) == 200
    assert list(problems(result)) == []
    for key in (-7, 2, 200):
        assert sorted(result.get(key)) == [n for other, n in expected if other == key]


@pytest.mark.parametrize("read", [0, 1, 50])
def test_values_left_unread_do_not_reach_the_next_key(tiny_buffers, read):
    def reducer(self, key, values):
        yield key, [value for _, value in zip(range(read), values, strict=False)]

    sizes = {"a": 120, "b": 1, "c": 2, "d": 150, "e": 60}
    pairs = [(key, f"{key}{n}") for key, size in sizes.items() for n in range(size)]
    expected = [(key, [f"{key}{n}" for n in range(size)][:read]) for key, size in sizes.items()]
    assert list(run_pairs(pairs, {"reducer": reducer}, reducers=1)) == expected


@pytest.mark.parametrize("output_format", ["tsv", "jsonl", "parquet"])
def test_tabs_newlines_and_the_null_marker_read_back_equal(output_format):
    texts = sorted(["a\tb", "a\nb", "a\r\n", "\\N", "\\", "a\\tb", "null", ""])
    pairs = [(key, value) for key in [*texts, None] for value in [*texts, None]]
    assert list(run_pairs(pairs, output_format=output_format)) == pairs


def stop(*_):
    return next(iter(()))


def stop_in_a_generator(self, *_):
    yield stop()


@pytest.mark.parametrize("function", [stop, stop_in_a_generator])
@pytest.mark.parametrize(
    "member", ["mapper", "combiner", "reducer", "map_batch", "reduce_batch", "reduce_stream"]
)
def test_stop_iteration_in_a_method_fails_the_job(member, function):
    members = {"reducer": listing} if member == "combiner" else {}
    with pytest.raises(spillmr.JobError, match="StopIteration"):
        run_pairs([("k", 1)] * 200, members | {member: function}, output="out")
    assert not Path("out").exists()


@pytest.mark.parametrize(
    "members",
    [
        {"sort_values": spillmr.By(stop)},
        {"reducer": spillmr.Max(by=stop)},
        {"reducer": spillmr.Sum(of=stop)},
        {"partitioner": stop},
        {"setup": stop},
        {"teardown": stop},
    ],
    ids=["sort_values", "by", "of", "partitioner", "setup", "teardown"],
)
def test_stop_iteration_in_a_helper_function_fails_the_job(members):
    with pytest.raises(spillmr.JobError, match="StopIteration"):
        run_pairs([("k", 1)] * 200, members)
