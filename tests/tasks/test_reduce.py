from collections import Counter

from tests.samples import run_pairs


def test_the_heaviest_keys_are_counted_across_batches_and_the_earlier_wins_a_tie(tiny_buffers):
    sizes = Counter(a=3, b=90, c=3, d=1, e=40, f=3, g=200, h=3)
    stats = run_pairs([(key, 0) for key in sizes.elements()], reducers=1).stats
    found = [(each["key"], each["records_in"]) for each in stats["heaviest_keys"]]
    assert found == [(repr(key), size) for key, size in sizes.most_common(5)]
