"""`--scratch` in an object store: what it costs, what it keeps, and what it leaves alone."""

import os
import re
import time
from collections import Counter
from pathlib import Path

import pytest

import spillmr
from spillmr.errors import JobError, OutputBusyError, OutputError, UsageError
from spillmr.reuse import uses
from spillmr.system import tuning
from spillmr.system.objects import store
from spillmr.system.remote_workspace import RemoteWorkspace, remove_workspace, workspaces_under
from tests.cloud import SECRET, upload
from tests.engine import faults
from tests.running import run, write
from tests.support import cli

LINES = [f"w{n % 40} line{n}" for n in range(400)]
COUNTS = sorted(Counter(" ".join(LINES).split()).items())


class Count(spillmr.Job):
    assume_unchanged = ["$FAIL_AT"]

    def mapper(self, path, line):
        if os.environ.get("FAIL_AT") == line:
            raise OSError("failing on cue")
        if line == "bad":
            raise spillmr.BadRecord("it is bad")
        yield from ((word, 1) for word in line.split())

    def reducer(self, word, ones):
        if os.environ.get("FAIL_AT") == f"reducer {self.context.number}":
            raise OSError("failing on cue")
        yield word, sum(ones)


@pytest.fixture
def scratch(bucket):
    write("in/a.txt", "\n".join(LINES) + "\n")
    return f"{bucket}/scratch"


def count(scratch, inputs="in", **options):
    settings = {"output": "out", "scratch": scratch, "split_size": "1K", "reducers": 3}
    return run(Count, inputs, **settings | options)


def fail_at(moment, *arguments, **options):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(JobError, match="on cue"):
        patch.setenv("FAIL_AT", moment)
        count(*arguments, **options)


def names(prefix):
    return [each.url[len(prefix) + 1 :] for each in store.listing(prefix)]


def on_spills(proxy):
    return Counter(each.method for each in proxy.requests if "/spill-" in each.path)


def test_merge_passes_stay_on_the_disk_and_nothing_is_left(scratch, proxy, tiny_buffers):
    result = count(scratch, reducers=1)
    assert list(result) == COUNTS
    assert result.stats["shuffle"]["merge_passes"] > 1
    assert result.stats["peak_scratch"] > 0
    assert on_spills(proxy) == dict.fromkeys(("PUT", "GET"), result.stats["shuffle"]["runs"])
    assert names(scratch) == []


def test_a_tasks_spills_share_an_object_and_are_kept(scratch, proxy, tiny_buffers, monkeypatch):
    monkeypatch.setattr(tuning, "LEAST_DISTANT_RUN", 0)
    monkeypatch.setattr(tuning, "SPILLS_IN_ONE_OBJECT", 4000)
    options = {"resume": True, "split_size": "1M", "reducers": 1}
    fail_at("reducer 0", scratch, **options)
    result = count(scratch, **options)
    assert list(result) == COUNTS
    assert result.stats["map"]["tasks_reused"] == 1
    assert 1 < on_spills(proxy)["PUT"] <= result.stats["shuffle"]["runs"] / 2
    assert names(scratch) == []


def test_another_machine_resumes_from_one_listing(scratch, bucket, proxy, monkeypatch):
    write("in/b.txt", "bad\n")
    upload("in", inputs := f"{bucket}/in")
    options = {"inputs": inputs, "output": f"{bucket}/out", "resume": True, "max_errors": 1}
    fail_at("reducer 2", scratch, **options)
    os.mkdir("elsewhere")
    monkeypatch.chdir("elsewhere")
    monkeypatch.setenv("XDG_CACHE_HOME", os.getcwd())
    monkeypatch.setitem(uses._VERSIONS, "library", lambda path: "another machine's stamp")
    proxy.requests.clear()
    result = count(scratch, **options)
    mapped = result.stats["map"]
    assert mapped["tasks_reused"] == mapped["tasks"] > 3
    assert result.stats["reduce"]["tasks_reused"] == 2
    assert on_spills(proxy) == {"GET": mapped["tasks"] - 1}  # By the last reducer.
    assert list(result) == COUNTS
    assert names(scratch) == []


def test_a_killed_run_is_resumed_at_once(scratch):
    faults.write_job()
    options = ["-o", "out", "--resume", "--scratch", scratch]
    with faults.stalled(*options, fault=f"stall at {faults.LINES[-1]}"):
        deadline = time.monotonic() + 60
        while not any(re.search("/edition-.*-1$", name) for name in names(scratch)):
            assert time.monotonic() < deadline
            time.sleep(0.1)
    cli(*faults.RUN, *options)
    result = spillmr.open_result("out")
    assert dict(result) == faults.COUNTS
    assert result.stats["map"]["tasks_reused"] > 0
    assert names(scratch) == []


def test_a_kept_run_that_is_gone_is_made_again(scratch):
    fail_at("reducer 0", scratch, resume=True)
    store.delete([f"{scratch}/{min(name for name in names(scratch) if '/spill-' in name)}"])
    result = count(scratch, resume=True)
    assert result.stats["map"]["tasks_reused"] == result.stats["map"]["tasks"] - 1
    assert list(result) == COUNTS


def test_a_store_that_stops_answering_keeps_the_work(scratch):
    def refuse(url, *arguments):
        if "/spill-" in url:
            raise PermissionError(13, "the token has expired", url)
        return read(url, *arguments)

    read = store.read
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(store, "read", refuse)
        with pytest.raises(OutputError, match=r"(?s)has expired.*spillmr scratch --clean s3://"):
            count(scratch, resume=True)
    mapped = count(scratch, resume=True).stats["map"]
    assert mapped["tasks_reused"] == mapped["tasks"]


def test_a_nightly_run_keeps_no_secret_and_can_be_freed(scratch, proxy, monkeypatch):
    monkeypatch.setattr(tuning, "JOURNAL_SECONDS", 60)
    monkeypatch.setenv("PRIVATE", "in the environment")
    tasks = count(scratch, incremental=True).stats["map"]["tasks"]
    assert sum("/edition-" in each.path for each in proxy.requests) == 4 < tasks
    write("in/b.txt", "w0\n")
    assert count(scratch, incremental=True).stats["map"]["tasks_reused"] == tasks
    kept = b"".join(store.read(f"{scratch}/{name}") for name in names(scratch))
    assert SECRET.encode() not in kept and b"in the environment" not in kept
    (workspace,) = workspaces_under(scratch)
    assert (workspace.job, workspace.is_kept) == ("Count", True)
    theirs = [f"{workspace.path}/{name}" for name in ("notes.txt", "runs/notes.txt")]
    for url in theirs:
        store.put(url, b"not spillmr's")
    assert "removed" in cli("scratch", scratch, "--clean").stdout
    assert [each.url for each in store.listing(scratch)] == theirs
    assert workspaces_under(scratch) == []


def test_one_run_holds_a_workspace_and_a_dead_runs_is_swept(scratch):
    store.put(dead := f"{scratch}/spillmr-{'0' * 16}/runs/spill-{'1' * 16}", b"left over")
    store.put(other := f"{scratch}/logs/runs/spill-{'1' * 16}", b"not in a workspace")
    with RemoteWorkspace(scratch, str(Path("out").resolve())) as held:
        assert {dead, other} & {each.url for each in store.listing(scratch)} == {other}
        with pytest.raises(OutputBusyError, match=f"process {os.getpid()}"):
            count(scratch)
        assert list(count(scratch, output="another")) == COUNTS
        assert [each.is_held for each in workspaces_under(scratch)] == [True]
        assert not remove_workspace(held.path)
    assert [each.url for each in store.listing(scratch)] == [other]


def test_a_run_that_lost_its_lock_deletes_nothing(scratch):
    first = RemoteWorkspace(scratch, "out")
    store.delete(each.url for each in store.listing(first.path))  # As when it is swept.
    with RemoteWorkspace(scratch, "out") as second:
        store.put(spill := f"{second.directory('runs')}/spill-{'1' * 16}", b"theirs")
        with pytest.raises(OutputBusyError, match="lost its lock"):
            first.clear()
        first.close()
        assert store.read(spill) == b"theirs"


def test_a_run_that_was_replaced_does_not_free_the_kept_runs(scratch):
    class Replaced(Count):
        def teardown(self):
            store.delete(f"{scratch}/{name}" for name in names(scratch) if "/lock-" in name)

    with pytest.raises(OutputBusyError, match="lost its lock"):
        run(Replaced, "in", output="out", scratch=scratch, resume=True)
    assert any("/spill-" in name for name in names(scratch))
    assert not os.path.exists("out")


def test_scratch_must_be_outside_the_output_and_in_a_store(scratch, bucket):
    with pytest.raises(UsageError, match="inside the output"):
        count(scratch, output=bucket + "/scratch/")
    with pytest.raises(UsageError, match="--scratch takes"):
        count("http://127.0.0.1:1/scratch")
    for malformed in ("s3://", f"{bucket}//a", f"{bucket}/a/../b"):
        with pytest.raises(UsageError, match="a plain prefix"):
            count(malformed)
