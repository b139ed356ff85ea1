"""`top` agrees with a plain sort, whichever rows its floats rule out."""

import random
from decimal import Decimal

import pyarrow as pa
import pytest

from spillmr.codec.columns import to_column, to_python
from spillmr.results.read import ranking
from spillmr.results.write.writer import Pairs

KINDS = {
    "ints": (lambda n: n - 20, to_column),
    "beyond_floats": (lambda n: 2**62 + n, to_column),
    "huge": (lambda n: 10**400 + n if n % 2 else n, list),
    "decimals": (lambda n: Decimal(f"1.{n:025}"), list),
    "decimal_column": (lambda n: Decimal(n) / 8, lambda v: pa.array(v, pa.decimal128(38, 3))),
    "mixed": (lambda n: [n, n + 0.5, Decimal(n)][n % 3], list),
    "text": (lambda n: [f"+{n}", f"{n}.5", f" {n}", f"{n}e-1", f".{n}"][n % 5], to_column),
}


def top(batches, n):
    best = ranking.top(batches, n, False, 0)
    return [p for b in best for p in zip(to_python(b.keys), to_python(b.values), strict=True)]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("n", [1, 7, 150, 1000])
@pytest.mark.parametrize("held", [2000, 1 << 20])
def test_the_best_rows_are_those_of_a_sort(kind, n, held, monkeypatch):
    monkeypatch.setattr("spillmr.system.tuning.RANKED_IN_MEMORY", held)
    rng, (make, as_batch) = random.Random(kind), KINDS[kind]
    keys = rng.sample(range(500), 500)
    values = [None if rng.random() < 0.1 else make(rng.randrange(60)) for _ in keys]
    batches = [
        Pairs(keys[at : at + 50], as_batch(values[at : at + 50])) for at in range(0, 500, 50)
    ]
    ranked = sorted(pair for pair in zip(keys, values, strict=True) if pair[1] is not None)
    ranked.sort(key=lambda pair: Decimal(pair[1]), reverse=True)
    assert top(batches, n) == ranked[:n]


def test_rising_values_are_not_sorted_again_for_each_batch(monkeypatch):
    sizes, sort_rows = [], ranking.sort_rows
    monkeypatch.setattr(ranking, "sort_rows", lambda r: sizes.append(len(r)) or sort_rows(r))
    columns = (pa.array(range(at, at + 20)) for at in range(0, 4000, 20))
    found = top((Pairs(column, column) for column in columns), 1000)
    assert found == [(n, n) for n in range(3999, 2999, -1)]
    assert sum(sizes) <= 2 * 4000
