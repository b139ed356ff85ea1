import os
import random
import threading
from bisect import bisect_left
from itertools import chain, count, pairwise
from operator import itemgetter
from pathlib import Path

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spillmr.errors import DamagedError
from spillmr.shuffle.merge import Merger, merge
from spillmr.shuffle.partition import range_boundaries
from spillmr.shuffle.rows import Rows
from spillmr.shuffle.runs import Storage
from spillmr.shuffle.stores import InMemory, InObjects, LocalDisk
from spillmr.system import tuning
from tests.shuffle.test_sort import SHAPES
from tests.strategies import Crowd, byte_string_lists, crowds


@pytest.fixture
def storage(tmp_path):
    return Storage(LocalDisk(), str(tmp_path), 600)


def sorted_runs(rng, shape, how_many, longest=60):
    """Runs of (key, position in the input)."""
    positions = count()
    return [
        sorted((SHAPES[shape](rng), next(positions)) for _ in range(rng.randrange(longest)))
        for _ in range(how_many)
    ]


def as_blocks(pairs):
    if not pairs:
        return []
    keys, values = zip(*pairs, strict=True)
    return [Rows.of(pa.array(keys, pa.binary()), pa.array(values))]


def as_pairs(blocks):
    return [
        pair
        for rows in blocks
        for pair in zip(rows.keys.to_pylist(), rows.values.to_pylist(), strict=True)
    ]


@pytest.mark.parametrize("store", [LocalDisk, InMemory])
@pytest.mark.parametrize("shape", ["random", "all_equal", "all_empty"])
def test_each_partition_reads_back_its_own_run(tmp_path, store, shape):
    storage = Storage(store(), str(tmp_path), 600)
    runs = [[], *sorted_runs(random.Random(1), shape, 5, 400), []]
    spill = storage.write(map(as_blocks, runs))
    assert [as_pairs(storage.read(spill, number)) for number in range(len(runs))] == runs


@pytest.mark.parametrize("shape", ["random", "duplicates", "several_prefixes"])
@settings(max_examples=60)
@given(data=st.data())
def test_a_range_of_a_run_is_read_exactly(storage, shape, data):
    keys = Crowd(SHAPES, shape, 400)
    run = sorted(zip(keys[:200], count()))
    low, high = sorted(data.draw(st.sampled_from(keys)) for _ in "ab")
    found = storage.read_between(storage.write([as_blocks(run)]), low, high)
    assert as_pairs(found) == [pair for pair in run if low <= pair[0] < high]


@pytest.mark.parametrize("partitions", [2, 5])
@pytest.mark.parametrize("rows", [50, 2000], ids=["few_blocks", "many_blocks"])
def test_ranges_are_of_about_one_size(storage, rows, partitions):
    rng = random.Random(1)
    runs = [sorted((rng.randbytes(8), 0) for _ in range(rows)) for _ in range(40)]
    cuts = range_boundaries(storage, [storage.write([as_blocks(run)]) for run in runs], partitions)
    keys = sorted(key for run in runs for key, _ in run)
    shares = [bisect_left(keys, cut) / len(keys) for cut in cuts]
    assert shares == pytest.approx([n / partitions for n in range(1, partitions)], abs=0.015)


def range_sizes(storage, runs, partitions):
    spills = [storage.write([as_blocks([(key, 0) for key in sorted(run)])]) for run in runs]
    keys = sorted(key for run in runs for key in run)
    edges = [bisect_left(keys, cut) for cut in range_boundaries(storage, spills, partitions)]
    return [stop - start for start, stop in pairwise([0, *edges, len(keys)])]


@pytest.mark.parametrize("shape", ["random", "sorted", "long_prefix"])
def test_more_ranges_than_a_spill_has_blocks_are_still_even(storage, shape):
    rng = random.Random(2)
    keys = [b"x" * 300 * (shape == "long_prefix") + rng.randbytes(8) for _ in range(12_800)]
    keys = sorted(keys) if shape == "sorted" else keys
    sizes = range_sizes(storage, [keys[at : at + 200] for at in range(0, len(keys), 200)], 32)
    assert max(sizes) < 1.35 * len(keys) / 32


def test_a_heavy_key_has_a_range_to_itself_and_the_rest_are_shared_evenly(storage):
    rng = random.Random(3)
    runs = [[b"\x80"] * 300 + [rng.randbytes(8) for _ in range(300)] for _ in range(10)]
    *others, heavy = sorted(range_sizes(storage, runs, 8))
    assert heavy < 3060
    assert max(others) < 800 and min(others) > 0


def assert_merges_stably(storage, runs, fan_in, batch_weight):
    """Returns the number of batches."""
    spills = [storage.write([as_blocks(run)]) for run in runs]
    files = set(os.listdir(storage.scratch))
    merger = Merger(storage, fan_in, batch_weight)
    batches = list(merger.merge(list(map(storage.read, spills))))
    found = [as_pairs([batch.gathered()]) for batch in batches]
    assert list(chain(*found)) == sorted(chain(*runs), key=itemgetter(0))
    assert (merger.passes > 1) == (fan_in < len(runs))
    assert set(os.listdir(storage.scratch)) == files, "a pass left its own spill behind"
    return len(batches)


@settings(max_examples=60)
@given(
    keys=byte_string_lists() | crowds(SHAPES, 400),
    cuts=st.lists(st.floats(0, 1), max_size=12),
    fan_in=st.integers(2, 6),
    batch_weight=st.integers(1, 6000),
    piece=st.sampled_from([300, 1 << 20]),
)
def test_a_merge_is_a_stable_sort(storage, keys, cuts, fan_in, batch_weight, piece, monkeypatch):
    monkeypatch.setattr(tuning, "SMALLEST_MERGE_BATCH", piece)
    monkeypatch.setattr(tuning, "WORTH_A_VISIT", 1)
    pairs = list(zip(keys, count()))
    edges = [0, *sorted(int(cut * len(keys)) for cut in cuts), len(keys)]
    runs = [sorted(pairs[start:stop]) for start, stop in pairwise(edges)]
    assert_merges_stably(storage, runs, fan_in, batch_weight)


@pytest.mark.parametrize("fan_in", [2, 3, 20])
@pytest.mark.parametrize("shape", ["random", "duplicates", "all_equal", "several_prefixes"])
@pytest.mark.parametrize("piece", [300, 1 << 20], ids=["with_stops", "whole"])
def test_long_runs_merge_in_several_batches(storage, shape, fan_in, piece, monkeypatch):
    monkeypatch.setattr(tuning, "SMALLEST_MERGE_BATCH", piece)
    monkeypatch.setattr(tuning, "WORTH_A_VISIT", 1)
    runs = sorted_runs(random.Random(shape), shape, 11)
    assert assert_merges_stably(storage, runs, fan_in, 3000) > 1


@pytest.mark.parametrize("shape", ["digits", "nuls", "shared_prefix", "prefixes_of_each_other"])
@pytest.mark.parametrize("ordered", [False, True])
def test_batches_sorted_past_their_shared_prefix_are_in_order(storage, shape, ordered):
    # The last run's keys lie far beyond most batches, though its next row may join any of them.
    runs = [*sorted_runs(random.Random(shape), shape, 6, 6000), [(b"\xff", 1 << 20)]]
    blocks = [block for run in runs for block in as_blocks(run)]
    if ordered:
        blocks = [Rows.of(b.keys, b.values, order=pa.repeat(b"same", len(b))) for b in blocks]
    spills = [storage.write([[block]]) for block in blocks]
    merged = merge(list(map(storage.read, spills)), 150_000)
    batches = [batch.gathered() for batch in merged]
    assert as_pairs(batches) == sorted((pair for run in runs for pair in run), key=itemgetter(0))
    assert len(batches) > 3
    assert max(map(len, batches)) > tuning.FEW_ROWS


@pytest.mark.parametrize("shape", ["random", "all_equal"], ids=["raw", "compressed"])
def test_any_flipped_byte_or_truncation_is_a_checksum_error(storage, shape):
    runs = sorted_runs(random.Random(4), shape, 2, 30)
    spill = storage.write(map(as_blocks, runs))
    path = Path(spill.handle)
    intact = path.read_bytes()
    flipped = (
        intact[:at] + bytes([b ^ 1 << at % 8]) + intact[at + 1 :] for at, b in enumerate(intact)
    )
    for damaged in [*flipped, *(intact[:size] for size in range(0, len(intact), 13))]:
        path.write_bytes(damaged)
        with pytest.raises(DamagedError, match=path.name):
            for number in range(len(runs)):
                as_pairs(storage.read(spill, number))


def long_run(rows):
    return [(b"%06d" % (n // 3), n) for n in range(rows)]


def test_a_range_reads_only_its_own_pages_of_a_long_index(storage, monkeypatch):
    monkeypatch.setattr(tuning, "BLOCKS_IN_A_PAGE", 4)
    spill = storage.write([as_blocks(pairs := long_run(9000))])
    blocks, sizes, get = storage.index(spill, 0).blocks, [], storage.store.get
    assert sum(block.rows for block in blocks) == len(pairs)
    edges = [b"", *(block.first_key for block in blocks[::3]), b"002999x", b"1", None]
    for low, high in pairwise(edges):
        wanted = [pair for pair in pairs if low <= pair[0] and (high is None or pair[0] < high)]
        assert as_pairs(storage.read_between(spill, low, high)) == wanted
    monkeypatch.setattr(storage.store, "get", lambda *at: sizes.append(at[2]) or get(*at))
    assert len(as_pairs(storage.read_between(spill, b"001500", b"001501"))) == 3
    assert sum(sizes) < (spill.size - sum(block.size for block in blocks)) * 0.7


def test_runs_in_an_object_store_take_few_requests(bucket, proxy, tmp_path, monkeypatch):
    def requests_for(run, pairs):
        proxy.requests.clear()
        assert as_pairs(run) == pairs
        return len(proxy.requests)

    monkeypatch.setattr(tuning, "SPILL_TAIL", 12_000)
    monkeypatch.setattr(tuning, "RUN_RANGE_BYTES", (20_000, 20_000))
    storage = Storage(InObjects(bucket), str(tmp_path), 4000, True, bucket, 200_000)
    runs = [long_run(1000), [], long_run(900), long_run(20_000)]
    spill = storage.write(map(as_blocks, runs))
    ranges = storage.run_sizes(spill)[3] // 20_000
    counts = [requests_for(storage.read(spill, n), run) for n, run in enumerate(runs)]
    assert counts[:3] == [2, 2, 2] and 3 < ranges < counts[3] <= 3 + ranges * 1.25
    assert max(each.downloaded for each in proxy.requests) <= 20_000
    one = storage.write([as_blocks(runs[3])])
    assert requests_for(storage.read_between(one, b"001000", b"001200"), runs[3][3000:3600]) == 2
    proxy.requests.clear()
    storage.delete([spill, one])
    assert len(proxy.requests) == 1
    with pytest.raises(DamagedError, match="cannot read s3://"):
        next(storage.read(one))


def test_blocks_a_little_larger_than_a_range_are_still_read_ahead(tmp_path, monkeypatch):
    monkeypatch.setattr(tuning, "RUN_RANGE_BYTES", (3000, 3000))
    readers = []

    class Watched(InObjects):
        def get(self, handle, offset, size):
            readers.append((threading.current_thread(), size))
            return super().get(handle, offset, size)

    storage = Storage(Watched(str(tmp_path)), str(tmp_path), 4000, read_ahead=200_000)
    rng = random.Random(4)
    run = sorted((rng.randbytes(30), n) for n in range(2000))
    assert as_pairs(storage.read(storage.write([as_blocks(run)]))) == run
    assert sum(size > 3000 for _, size in readers) > 10
    assert threading.current_thread() not in {thread for thread, _ in readers}
