import random
import textwrap
import tracemalloc
from collections import namedtuple
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import spillmr
from spillmr import Count, Fold, Sum, Top
from spillmr.codec.columns import to_python
from spillmr.operators.folds import fold_of
from spillmr.shuffle.rows import Groups
from spillmr.system.budget import Budget
from spillmr.system.units import MIB
from tests import samples
from tests.oracle import assert_same, exact, map_reduce
from tests.samples import run_pairs


class Polynomial(Fold):
    """A hash of the values that depends on their order, in a small state."""

    def start(self):
        return 0, 1

    def add(self, state, value):
        return self.merge(state, (sum(exact(value).encode(errors="replace")), 1009))

    def merge(self, earlier, later):
        return (earlier[0] * later[1] + later[0]) % 1_000_003, earlier[1] * later[1] % 1_000_003

    def finish(self, state):
        return state[0]


class Latest(Fold):
    """The last three values, in a state that is padded, and changed in place."""

    def __init__(self, padding=0, of=None):
        super().__init__(of=of)
        self.padding = padding

    def start(self):
        return [bytes(self.padding)]

    def add(self, state, value):
        state[1:] = [*state[1:], value][-3:]
        return state

    def merge(self, earlier, later):
        while len(later) > 1:
            self.add(earlier, later.pop(1))
        return earlier

    def finish(self, state):
        return state[1:]


def plainly(fold, values):
    state = fold.start()
    for value in values:
        state = fold.add(state, value)
    return fold.finish(state)


def skewed_key(rng):
    return int(rng.paretovariate(0.4)) % 200


@pytest.mark.parametrize(
    "options",
    [{}, {"no_combiner": True}, {"split_size": "1M"}],
    ids=["splits", "uncombined", "one_split"],
)
@pytest.mark.parametrize(
    "fold", [Polynomial(), Latest(), Latest(3000)], ids=["hash", "list", "big"]
)
def test_a_fold_gives_what_a_loop_over_the_values_gives(fold, options, tiny_buffers, monkeypatch):
    monkeypatch.setattr("spillmr.system.tuning.CACHE_BYTES", 1500)
    rng = random.Random(1)
    makers = [samples.small_int, samples.flat_tuple, samples.any_key, lambda _: {"a": 1}]
    pairs = [(skewed_key(rng), value) for value in samples.in_stretches(rng, makers, 500)]
    expected = map_reduce(pairs, lambda key, values: [(key, plainly(fold, values))])
    assert_same(run_pairs(pairs, {"reducer": fold}, **options), expected)


def test_it_combines_in_a_tuple_with_declared_aggregates():
    rng = random.Random(2)
    pairs = [(rng.randrange(3), (n, samples.word(rng))) for n in range(600)]
    pairs += [(n, (n, "alone")) for n in range(3, 100)]

    def reducer(key, values):
        numbers, words = zip(*values, strict=True)
        top = sorted(numbers, reverse=True)[:2]
        yield key, (sum(numbers), plainly(Polynomial(), words), list(numbers[-3:]), top)

    folds = Sum(of=0), Polynomial(of=1), Latest(of=lambda value: value[0]), Top(2, of=0)
    result = run_pairs(pairs, {"reducer": folds})
    assert_same(result, map_reduce(pairs, reducer))
    assert result.stats["shuffle"]["records_after_combining"] < len(pairs) / 3


def test_it_gets_sorted_values_in_their_order():
    pairs = [("k", n * 7 % 100) for n in range(100)]
    result = run_pairs(pairs, {"reducer": Latest(), "sort_values": True})
    assert list(result) == [("k", [97, 98, 99])]


def test_it_may_be_a_dataclass_whose_results_name_their_columns():
    Span = namedtuple("Span", "low high")

    @dataclass(frozen=True)
    class Widened(Fold):
        margin: int

        def start(self):
            return None

        def add(self, span, value):
            return self.merge(span, (value, value))

        def merge(self, earlier, later):
            both = (earlier or ()) + (later or ())
            return min(both), max(both)

        def finish(self, span):
            return Span(span[0] - self.margin, span[1] + self.margin)

    run_pairs([("k", n) for n in range(200)], {"reducer": Widened(1)}, output="spans.csv")
    assert Path("spans.csv").read_text() == "key,low,high\nk,-1,200\n"


def test_kept_work_is_reused_until_the_fold_changes():
    job = textwrap.dedent("""
        import spillmr

        class Joined(spillmr.Fold):
            def start(self): return ""
            def add(self, text, value): return text + value
            def merge(self, earlier, later): return earlier + later

        class Job(spillmr.Job):
            reducer = Joined()
            def mapper(self, path, line): yield "k", line
    """)

    def night(source, name, lines):
        Path("job.py").write_text(source)
        Path("in", name).write_text(lines)
        result = spillmr.run("job.py", "in", output="out", incremental=True, workers=1)
        return dict(result)["k"], result.stats["map"]["tasks_reused"] > 0

    Path("in").mkdir()
    assert night(job, "2", "c\nd\n") == ("cd", False)
    assert night(job, "1", "a\nb\n") == ("abcd", True)
    assert night(job.replace("+ value", "+ value.upper()"), "3", "e\n") == ("ABCDE", False)


def test_large_states_and_results_are_never_held_for_many_keys_at_once():
    class Padded(Latest):
        def finish(self, state):
            return state

    fold, keys = fold_of((Count(), Padded(50_000)), Budget(64 * MIB, 1)), 2000
    states = fold.start(pa.array(np.arange(2 * keys)))
    tracemalloc.start()
    try:
        states = fold.merge(states, Groups(np.arange(2 * keys) % keys, keys))
        pieces = [
            (piece.nbytes, [state[1:] for _, state in to_python(piece)])
            for piece in fold.results(states)
        ]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert [each for _, some in pieces for each in some] == [[n, n + keys] for n in range(keys)]
    assert max(peak, states.nbytes, *(size for size, _ in pieces)) < keys * 50_000 / 10


@pytest.mark.parametrize("no_combiner", [False, True])
def test_a_state_that_outgrows_its_limit_is_refused(no_combiner, monkeypatch):
    class Everything(Latest):
        def add(self, state, value):
            return [*state, value]

        def merge(self, earlier, later):
            return earlier + later

    monkeypatch.setattr(Budget, "fold_state", 1000)
    with pytest.raises(spillmr.MemoryLimitError, match=r"fold Everything has grown .* --memory"):
        run_pairs([(0, n) for n in range(600)], {"reducer": Everything()}, no_combiner=no_combiner)


@pytest.mark.parametrize("error", [ValueError("oh"), StopIteration(), SystemExit(0)])
@pytest.mark.parametrize("method", ["start", "add", "merge", "finish"])
def test_what_a_method_raises_is_the_jobs_error(method, error):
    def fail(*_):
        raise error

    fold = type("Faulty", (Latest,), {method: fail})()
    with pytest.raises(spillmr.JobError, match=rf"Faulty\.{method}\b.* failed") as caught:
        run_pairs([("k", n) for n in range(200)], {"reducer": fold}, max_errors=1000)
    assert type(error).__name__ in str(caught.value)
    assert "operators" not in str(caught.value).replace(__file__, "")


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"add": lambda self, state, value: state.append(value)}, r"\.add returned None"),
        ({"merge": lambda self, one, other: one.extend(other)}, r"\.merge returned None"),
        ({"add": lambda self, state, value: (n for n in ())}, "generator cannot be pickled"),
        ({"merge": Fold.merge}, r"needs a method: def merge\(self, earlier, later\)"),
        ({"start": lambda self, value: []}, r"like this: def start\(self\)"),
        ({"finish": lambda self, state: (yield state)}, "cannot yield"),
    ],
)
def test_the_usual_mistakes_are_named(members, message):
    with pytest.raises(spillmr.SpillmrError, match=message):
        fold = type("Mistaken", (Latest,), members)()
        run_pairs([("k", n) for n in range(200)], {"reducer": fold})


def test_a_declared_aggregate_may_be_subclassed_but_not_rewritten():
    assert list(run_pairs([(0, 1), (0, 2)], {"reducer": type("Total", (Sum,), {})()})) == [(0, 3)]
    with pytest.raises(spillmr.UsageError, match=r"Half\.finish would never be called"):
        type("Half", (Sum,), {"finish": lambda self, state: state / 2})()
