import random
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from spillmr.codec.cell_columns import with_point
from spillmr.results.contents import Contents


@pytest.mark.parametrize("scale", [1, 2, 3, 4, 5, 9, 18, 19, 20, 38])
def test_a_point_is_put_as_decimal_puts_it(scale):
    edges = [sign * (10**n - less) for n in range(19) for less in (0, 1) for sign in (1, -1)]
    every = [*edges, 2**63 - 1, -(2**63)]
    for numbers in (every, every[:9], *([number] for number in every)):
        found = with_point(np.array(numbers, np.int64), scale).cast(pa.string()).to_pylist()
        assert found == [format(Decimal(number).scaleb(-scale), "f") for number in numbers]


@pytest.mark.parametrize("seed", range(20))
def test_decimals_are_measured_alike_in_any_batches(seed):
    rng = random.Random(seed)
    choices = ["0.5", "-0.5", "1.25", "-12.5", "123.0", "-1.125", "7", "-4321", "1.5E+7", "NaN"]
    texts, whole, in_turn = pa.array(rng.choices(choices, k=6)), Contents(), Contents()
    whole.observe_numerals(texts, "decimal")
    for at in range(0, len(texts), step := rng.choice([1, 2])):
        in_turn.observe_numerals(texts[at : at + step], "decimal")
    assert in_turn == whole
