"""Whole jobs against the oracle, with buffers so small that they spill and merge in passes."""

import random
from decimal import Decimal
from fractions import Fraction
from operator import itemgetter

import pyarrow as pa
import pyarrow.compute as pc
import pytest

from spillmr import By, Count, First, Last, Max, Mean, Min, Sum, Top
from tests import samples
from tests.oracle import assert_same, map_reduce, rank
from tests.samples import KEYS, VALUES, in_stretches, optional, run_pairs

pytestmark = pytest.mark.usefixtures("tiny_buffers")

PAIRS = 300


@pytest.fixture
def rng(request):
    return random.Random(request.node.name)


def pairs_of(rng, key, value=None):
    """Without `value`, each value is its position, which shows any change of order."""
    return [(key(rng), value(rng) if value else position) for position in range(PAIRS)]


def listing(key, values):
    yield key, list(values)


def as_method(function):
    return lambda self, key, values: function(key, values)


def check(pairs, members, reducer, **options):
    result = run_pairs(pairs, members, **options)
    assert_same(result, map_reduce(pairs, reducer))
    assert result.stats["shuffle"]["runs"] > 3
    assert result.stats["shuffle"]["merge_passes"] > 1
    return result


def check_listing(pairs, **options):
    return check(pairs, {"reducer": as_method(listing)}, listing, **options)


@pytest.mark.parametrize("partitioner", ["hash", "range"])
@pytest.mark.parametrize("kind", KEYS)
def test_keys_of_every_type_group_and_sort(rng, kind, partitioner):
    pairs = pairs_of(rng, KEYS[kind])
    result = check_listing(pairs, partitioner=partitioner)
    assert result.stats["reduce"]["keys_total"] == len({rank(key) for key, _ in pairs})


@pytest.mark.parametrize("kind", VALUES)
def test_values_of_every_type_arrive_as_they_were(rng, kind):
    check_listing(pairs_of(rng, samples.word, VALUES[kind]), reducers=1)


@pytest.mark.parametrize("reducer", [listing, None])
@pytest.mark.parametrize("partitioner", ["hash", "range", "first-letter"])
@pytest.mark.parametrize("store", ["local_disk", "in_memory"])
def test_types_may_change_from_batch_to_batch(rng, reducer, partitioner, store):
    keys, values = (in_stretches(rng, kinds.values(), PAIRS) for kinds in (KEYS, VALUES))
    pairs, members = (
        list(zip(keys, values, strict=True)),
        {"reducer": reducer and as_method(reducer)},
    )
    if partitioner == "first-letter":
        members["reducers"] = None
    reducers = None if partitioner == "first-letter" else 3
    check(pairs, members, reducer, partitioner=partitioner, store=store, reducers=reducers)


@pytest.mark.parametrize("kind", ["text", "url", "number", "any_key"])
def test_without_a_reducer_every_pair_is_written_in_order(rng, kind):
    check(pairs_of(rng, KEYS[kind]), {}, None)


def test_a_map_only_job_keeps_input_order(rng):
    pairs = pairs_of(rng, samples.any_value, samples.any_value)
    assert_same(run_pairs(pairs, reducers=0), pairs)


def hot_key(rng):
    return "hot" if rng.random() < 0.8 else rng.choice(["a", "ho", "hot\0", "z"])


@pytest.mark.parametrize("partitioner", ["hash", "range"])
def test_a_hot_key_streams_in_input_order(rng, partitioner):
    pairs = pairs_of(rng, hot_key)
    result = check_listing(pairs, partitioner=partitioner, reducers=3)
    heaviest = result.stats["heaviest_keys"][0]
    assert heaviest["key"] == "'hot'"
    assert heaviest["records_in"] == sum(key == "hot" for key, _ in pairs)


@pytest.mark.parametrize("no_combiner", [False, True])
@pytest.mark.parametrize("key", [samples.word, samples.number, samples.any_key, hot_key])
def test_a_combiner_that_is_not_commutative_gives_the_same_result(rng, key, no_combiner):
    def combiner(self, key, texts):
        yield "".join(texts)

    def reducer(key, texts):
        yield key, "".join(texts)

    pairs = [(key, f"{position},") for key, position in pairs_of(rng, key)]
    members = {"combiner": combiner, "reducer": as_method(reducer)}
    shuffle = check(pairs, members, reducer, no_combiner=no_combiner).stats["shuffle"]
    assert shuffle["records_before_combining"] == PAIRS
    if no_combiner or key is hot_key:
        assert (shuffle["records_after_combining"] == PAIRS) == no_combiner


def test_a_combiner_may_yield_several_values_or_none(rng):
    def combiner(self, key, numbers):
        yield from (number for number in numbers if number % 3)

    def reducer(key, numbers):
        if kept := [number for number in numbers if number % 3]:
            yield key, kept

    members = {"combiner": combiner, "reducer": as_method(reducer)}
    check(pairs_of(rng, samples.word), members, reducer)


@pytest.mark.parametrize("no_combiner", [False, True])
@pytest.mark.parametrize(
    ("combiner", "function"), [(Sum(), sum), (Min(), min), (Max(), max)], ids=["sum", "min", "max"]
)
def test_a_declared_combiner_serves_a_python_reducer(rng, combiner, function, no_combiner):
    def reducer(key, values):
        yield key, function(values)

    members = {"combiner": combiner, "reducer": as_method(reducer)}
    check(pairs_of(rng, samples.word, samples.int64), members, reducer, no_combiner=no_combiner)


def pick(selector, value):
    if selector is None:
        return value
    return selector(value) if callable(selector) else value[selector]


def slowly(aggregate, values):
    """What a declared aggregate gives for a list of values."""
    if isinstance(aggregate, tuple):
        return tuple(slowly(each, values) for each in aggregate)
    values = [pick(aggregate.of, value) for value in values]
    by = getattr(aggregate, "by", None)
    present = [value for value in values if pick(by, value) is not None]

    def best_first(greatest):
        return sorted(present, key=lambda value: rank(pick(by, value)), reverse=greatest)

    match aggregate:
        case Count():
            return len(values)
        case First() | Last():
            return values[0 if isinstance(aggregate, First) else -1]
        case Top():
            return best_first(True)[: aggregate.n]
        case Min() | Max() if present:
            return best_first(isinstance(aggregate, Max))[0]
        case Sum() if present:
            return sum(present)
        case Mean() if present:
            return sum(present) / len(present)
    return None


def check_declared(pairs, aggregate, **options):
    def reducer(key, values):
        yield key, slowly(aggregate, list(values))

    check(pairs, {"reducer": aggregate}, reducer, **options)


def quarter(rng):
    """A float whose sums are exact in any order."""
    return samples.small_int(rng) / 4


ADDABLE = {
    "small_int": samples.small_int,
    "int64": samples.int64,
    "beyond_int64": lambda rng: samples.int64(rng) * 3,
    "boolean": samples.boolean,
    "float": quarter,
    "int_or_float": lambda rng: rng.choice([samples.small_int, quarter])(rng),
    "decimal": lambda rng: Decimal(samples.small_int(rng)) / 100,
    "optional_int": optional(samples.small_int),
    "mostly_none": lambda rng: quarter(rng) if rng.random() < 0.1 else None,
}


@pytest.mark.parametrize("no_combiner", [False, True])
@pytest.mark.parametrize("kind", ADDABLE)
def test_sum_count_and_mean(rng, kind, no_combiner):
    pairs = pairs_of(rng, samples.word, ADDABLE[kind])
    check_declared(pairs, (Sum(), Count(), Mean()), no_combiner=no_combiner)


@pytest.mark.parametrize("kind", KEYS)
def test_aggregates_that_choose_among_values(rng, kind):
    pairs = pairs_of(rng, samples.word, KEYS[kind])
    check_declared(pairs, (Min(), Max(), First(), Last(), Top(3)), reducers=1)


@pytest.mark.parametrize("key", [samples.number, hot_key])
@pytest.mark.parametrize(
    "aggregate", [Sum(), Count(), Mean(), First(), Last(), Min(), Max(), Top(2)], ids=repr
)
def test_each_aggregate_alone(rng, aggregate, key):
    check_declared(pairs_of(rng, key, optional(samples.small_int)), aggregate, partitioner="range")


@pytest.mark.parametrize("no_combiner", [False, True])
@pytest.mark.parametrize("kind", ["boolean", "optional_int", "real", "text", "any_key"])
def test_ties_under_by_go_to_the_earlier_value(rng, kind, no_combiner):
    pairs = [(key, (KEYS[kind](rng), at)) for key, at in pairs_of(rng, samples.word)]
    aggregates = Min(by=0), Max(by=0), Top(2, by=0), Max(by=itemgetter(0)), Sum(of=-1)
    check_declared(pairs, aggregates, no_combiner=no_combiner)


def test_of_and_by_pick_from_dicts(rng):
    def sale(rng):
        return {"amount": samples.small_int(rng), "item": (samples.word(rng), rng.randrange(3))}

    aggregates = Sum(of="amount"), Max(by="amount"), Min(of="item", by=1), Top(2, of="item")
    check_declared(pairs_of(rng, samples.word, sale), aggregates)


def test_values_need_not_be_result_types(rng):
    def reducer(key, values):
        yield key, repr(list(values))

    def value(rng):
        return rng.choice([Fraction(rng.randrange(9), 7), range(3), 1j, bytearray(b"a"), 4])

    check(pairs_of(rng, samples.word, value), {"reducer": as_method(reducer)}, reducer)


@pytest.mark.parametrize("key", [samples.number, hot_key])
@pytest.mark.parametrize("kind", ["boolean", "optional_text", "number", "any_key"])
@pytest.mark.parametrize(
    "order",
    [True, By(descending=True), By(0), By(0, descending=True), By(itemgetter(0))],
    ids=["whole", "whole_descending", "field", "field_descending", "function"],
)
def test_sort_values_orders_stably(rng, order, kind, key):
    by = By() if order is True else order

    def reducer(key, values):
        yield key, sorted(values, key=lambda v: rank(pick(by.field, v)), reverse=by.descending)

    pairs = [
        (key, KEYS[kind](rng) if by.field is None else (KEYS[kind](rng), position))
        for key, position in pairs_of(rng, key)
    ]
    members = {"reducer": as_method(listing), "sort_values": order}
    check(pairs, members, reducer, partitioner=rng.choice(["hash", "range"]))


@pytest.mark.parametrize("as_column", [list, pa.array])
@pytest.mark.parametrize("kind", ["optional_text", "binary", "optional_int", "real", "day"])
def test_map_batch_gives_what_a_mapper_would(rng, kind, as_column):
    pairs = pairs_of(rng, KEYS[kind])

    def map_batch(self, path, records):
        positions = pc.cast(records.column(0), pa.int64())
        yield as_column([pairs[position][0] for position in positions.to_pylist()]), positions

    check(pairs, {"map_batch": map_batch, "reducer": as_method(listing)}, listing)


BATCH_CASES = [
    (samples.word, None),
    (hot_key, None),
    (samples.any_key, None),
    (samples.word, samples.container),
]


@pytest.mark.parametrize(("key", "value"), BATCH_CASES)
def test_reduce_batch_gets_whole_groups(rng, key, value):
    def reduce_batch(self, keys, lists):
        yield keys, lists

    check(pairs_of(rng, key, value), {"reduce_batch": reduce_batch}, listing)


@pytest.mark.parametrize(("key", "value"), BATCH_CASES)
def test_reduce_stream_is_told_when_a_group_continues(rng, key, value):
    def reduce_stream(self, batches):
        keys, lists = [], []
        for batch in batches:
            if not batch.continues:
                lists.append([])
            keys += [batch.keys[at : at + 1] for at in range(batch.continues, len(batch.keys))]
            for group, (start, size) in enumerate(zip(batch.starts, batch.sizes, strict=True)):
                lists += [[]] if group else []
                lists[-1] += batch.values[start : start + size].to_pylist()
        for key, values in zip(keys, lists, strict=True):
            yield key, [values]

    check(pairs_of(rng, key, value), {"reduce_stream": reduce_stream}, listing)
