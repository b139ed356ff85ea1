import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from spillmr.errors import DamagedError, OutputBusyError, OutputError
from spillmr.system import tuning
from spillmr.system.objects import buckets, lock, store
from spillmr.system.objects.lock import Lock, holder_of, state_of


def names(prefix):
    return sorted(os.path.basename(each.url) for each in store.listing(prefix))


def try_to_take(prefix):
    try:
        return Lock(prefix, "out")
    except OutputBusyError:
        return None


def take_over(prefix, monkeypatch):
    """As the next run would if the holder had died."""
    with monkeypatch.context() as patched:
        patched.setattr(lock, "_has_ended_here", lambda holder: True)
        return Lock(prefix, "out")


def test_one_holder_at_a_time_hands_its_state_on(bucket):
    with Lock(bucket, "out") as first:
        first.record({"a": 1})
        with pytest.raises(OutputBusyError, match=f"writing out: process {os.getpid()} on .* ago"):
            Lock(bucket, "out")
        assert f"process {os.getpid()}" in holder_of(bucket)
    assert (holder_of(bucket), state_of(bucket)) == (None, {"a": 1})
    with Lock(bucket, "out") as second:
        assert second.state == {"a": 1} and second.number > first.number
        store.put(f"{bucket}/lock-of-mine", b"x")
        second.release(erase=True)
    assert names(bucket) == ["lock-of-mine"]


def test_of_many_rivals_one_wins(bucket):
    with ThreadPoolExecutor(6) as pool:
        (winner,) = filter(None, pool.map(try_to_take, [bucket] * 6))
    winner.release()
    assert names(bucket) == ["lock-0000000001", "lock-0000000002"]


def test_a_silent_holder_expires_and_can_change_nothing(bucket, monkeypatch):
    monkeypatch.setattr(tuning, "LOCK_EXPIRY_SECONDS", 0.1)
    monkeypatch.setattr(tuning, "HEARTBEATS_IN_A_LOCKS_LIFE", 1e-4)
    with Lock(bucket, "out") as silent:
        while not (successor := try_to_take(bucket)):
            time.sleep(0.2)
        successor.release({"by": "successor"})
        before = names(bucket)
        with pytest.raises(OutputBusyError, match="lost its lock on out"):
            silent.release({"by": "silent"})
    assert (names(bucket), state_of(bucket)) == (before, {"by": "successor"})


def test_a_heartbeat_outlasts_the_expiry(bucket, monkeypatch):
    monkeypatch.setattr(tuning, "LOCK_EXPIRY_SECONDS", 2)
    with Lock(bucket, "out"):
        time.sleep(3.1)
        assert try_to_take(bucket) is None


@pytest.mark.parametrize("runs", [1, 6])
def test_a_pause_after_the_last_check_changes_nothing(bucket, monkeypatch, runs):
    """After six runs its next number has been swept, and so is free again."""
    paused = Lock(bucket, "out")
    paused.confirm()
    for number in range(runs):
        take_over(bucket, monkeypatch).release({"run": number})
    assert ("lock-0000000002" in names(bucket)) == (runs == 1)
    monkeypatch.setattr(paused, "confirm", lambda: None)
    with pytest.raises(OutputBusyError, match="lost its lock"):
        paused.release({"run": "paused"})
    assert state_of(bucket) == {"run": runs - 1}


def test_an_emptied_prefix_does_not_make_two_holders(bucket):
    with Lock(bucket, "out") as first:
        store.delete(each.url for each in store.listing(bucket))
        with Lock(bucket, "out"), pytest.raises(OutputBusyError):
            first.record({})


def test_a_store_that_ignores_create_only_writes_is_refused(bucket, monkeypatch):
    monkeypatch.setattr(buckets, "create", buckets.put)
    with pytest.raises(OutputError, match="ignores create-only writes"):
        Lock(bucket, "out")
    assert names(bucket) == []


def test_a_damaged_entry_is_named(bucket):
    store.put(f"{bucket}/lock-0000000003", b"{")
    with pytest.raises(DamagedError, match="lock-0000000003 is damaged"):
        Lock(bucket, "out")
