import random
from collections import Counter
from itertools import pairwise

import pyarrow as pa

from spillmr.shuffle.rows import Rows, with_continuations
from spillmr.shuffle.sort import in_order
from spillmr.tasks.reduce import _HeaviestKeys
from tests.samples import run_pairs


def test_the_heaviest_keys_are_counted_across_batches_and_the_earlier_wins_a_tie(tiny_buffers):
    sizes = Counter(a=3, b=90, c=3, d=1, e=40, f=3, g=200, h=3)
    stats = run_pairs([(key, 0) for key in sizes.elements()], reducers=1).stats
    found = [(each["key"], each["records_in"]) for each in stats["heaviest_keys"]]
    assert found == [(repr(key), size) for key, size in sizes.most_common(5)]


def test_the_heaviest_keys_do_not_depend_on_where_batches_end():
    rng = random.Random(1)
    for _ in range(60):
        sizes = Counter({f"{n:02}": rng.choice([1, 1, 1, 2, 3, 4, 9, 17]) for n in range(25)})
        keys = pa.array(list(sizes.elements()), pa.binary())
        rows, heaviest = Rows.of(keys, pa.nulls(len(keys))), _HeaviestKeys()
        cuts = [0, *sorted(rng.sample(range(1, len(keys)), rng.randrange(24))), len(keys)]
        for batch in with_continuations(in_order(rows.slice(*cut)) for cut in pairwise(cuts)):
            heaviest.note(batch)
        assert heaviest.listed() == [(n, repr(key)) for key, n in sizes.most_common(5) if n > 1]
