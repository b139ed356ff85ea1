"""Whatever was planned and however it is read, a reader gets the object's bytes."""

import random
from concurrent.futures import Future

import pytest

from spillmr.system import tuning
from spillmr.system.objects.fetching import Listed, Plan, Reader, in_requests, reading_from
from spillmr.system.objects.glimpses import Glimpses, Kept
from spillmr.system.units import KIB, MIB

DATA = random.Random(0).randbytes(12 * MIB)


class Network:
    """A request that is waited for before any later one has been waited for costs a *round*."""

    def __init__(self):
        self.requests, self.rounds, self._arrived = [], 0, 0

    def start_read(self, listed, offset, size):
        self.requests.append((offset, size))
        future, number = Future(), len(self.requests)

        def result():
            if number > self._arrived:
                self.rounds, self._arrived = self.rounds + 1, len(self.requests)
            return DATA[offset : min(offset + size, listed.size)]

        future.result = result
        return future

    @property
    def downloaded(self):
        return sum(size for _, size in self.requests)


@pytest.fixture
def network(monkeypatch):
    network = Network()
    monkeypatch.setattr(Listed, "start_read", lambda *given: network.start_read(*given))
    monkeypatch.setattr(tuning, "UNPLANNED_READ_AHEAD", 2 * MIB)
    return network


def glimpses_of(objects, kept_at=None):
    glimpses = Glimpses(kept := Kept(kept_at))
    glimpses.beginnings([(each, 0) for each in objects], 1)
    return glimpses, kept


@pytest.mark.parametrize("seed", range(30))
def test_any_reads_give_the_right_bytes(network, seed):
    rng = random.Random(seed)

    def amount(most):
        return int(most ** rng.random()) - 1

    objects = [Listed(f"s3://b/{n}", amount(4 * MIB) * (n > 0), "etag") for n in range(5)]
    ranges = [(each, amount(each.size + 2), amount(each.size + 2) * 4) for each in objects * 2]
    room = amount(MIB)
    plan = Plan((piece for each in ranges for piece in in_requests(*each, room)), room)
    with reading_from(plan if seed % 2 else glimpses_of(objects)[0]):
        for listed in rng.choices(objects, k=12):
            with Reader(listed) as reader:
                if rng.random() < 0.2:
                    reader.will_read([(amount(MIB), amount(MIB)) for _ in range(3)], room)
                at = size = 0
                for _ in range(12):
                    after, size = at + size, amount(MIB)
                    choices = after, after, at - size, listed.size - size, amount(listed.size + 9)
                    at = max(rng.choice(choices), 0)
                    assert reader.read_at(at, size) == DATA[at : min(at + size, listed.size)]


@pytest.mark.parametrize("is_backwards", [False, True])
def test_a_reader_that_goes_on_and_on_seldom_waits(network, is_backwards):
    offsets = range(0, len(DATA), 100 * KIB)
    with Reader(Listed("s3://b/a", len(DATA), "etag")) as reader:
        for at in reversed(offsets) if is_backwards else offsets:
            assert reader.read_at(at, 100 * KIB) == DATA[at : at + 100 * KIB]
    assert network.downloaded == len(DATA)
    assert network.rounds < len(offsets) / 8


def test_a_plan_holds_no_more_than_its_room(network):
    listed = Listed("s3://b/a", len(DATA), "etag")
    with reading_from(Plan(in_requests(listed, 0, listed.size, 2 * MIB), 2 * MIB)):
        reader = Reader(listed)
        for at in range(0, listed.size, 300 * KIB):
            reader.read_at(at + 300 * KIB, 512)
            reader.read_at(at, 300 * KIB)
            assert min(at + MIB, listed.size) <= network.downloaded <= at + 2 * MIB + 300 * KIB
    assert network.downloaded == len(DATA)


@pytest.mark.parametrize("stride", [1, 7])
def test_the_ends_of_many_objects_are_fetched_together_and_kept(network, stride, tmp_path):
    objects = [Listed(f"s3://b/{n}", MIB + n, "etag") for n in range(200 * stride)]

    def look():
        network.__init__()
        glimpses, kept = glimpses_of(objects, "kept")
        with reading_from(glimpses):
            assert all(Reader(listed).read_at(0, 5) == DATA[:5] for listed in objects[::stride])
            for listed in objects[::stride]:
                reader = Reader(listed)
                for at, size in (
                    (0, 10),
                    (10, 9000),
                    (listed.size - 8, 8),
                    (listed.size - 5000, 4992),
                ):
                    assert reader.read_at(at, size) == DATA[at : at + size]
        kept.close(is_complete=True)

    look()
    assert network.rounds < 30
    look()
    assert not network.requests
    damaged = bytearray((tmp_path / "kept").read_bytes())
    for at in range(20_000, len(damaged), 50_001):
        damaged[at] ^= 1
    (tmp_path / "kept").write_bytes(damaged)
    look()
    assert network.requests
