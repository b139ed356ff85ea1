import gzip
import os
import signal
import subprocess
import threading
from pathlib import Path

import duckdb
import psutil
import pyarrow.dataset
import pytest

import spillmr
from spillmr.errors import InputError, JobError, OutputBusyError, OutputError, UsageError
from spillmr.results.publishing.history import history_of
from spillmr.results.publishing.in_objects import _Directory
from spillmr.results.read.verify import problems
from spillmr.system.objects import lock, store
from tests.running import run, write
from tests.support import SPILLMR

WORDS = "a/b 50% é null =x a/b"
COUNTS = [("50%", 1), ("=x", 1), ("a/b", 2), ("null", 1), ("é", 1)]


class Words(spillmr.Job):
    columns = ("word", "count")
    reducer = spillmr.Sum()

    def mapper(self, path, line):
        for word in line.split():
            yield word, 1


class Fails(Words):
    def reducer(self, word, counts):
        if word == "a/b":
            raise ValueError(word)
        yield word, sum(counts)


def publish(output, text=WORDS, job=Words, **options):
    return run(job, write("in.txt", text), output=output, **options)


def names(prefix):
    return sorted(each.url[len(prefix) + 1 :] for each in store.listing(prefix))


def generations(output):
    return [url for url in store.children(f"{output}/_spillmr")[1] if "/run-" in url]


def download(prefix, folder):
    for name in names(prefix):
        write(f"{folder}/{name}", store.read(f"{prefix}/{name}"))


def failing_once(monkeypatch, method):
    real = getattr(_Directory, method)

    def fail(*_):
        monkeypatch.setattr(_Directory, method, real)
        raise OutputError("the network is down")

    monkeypatch.setattr(_Directory, method, fail)


@pytest.fixture
def out(bucket):
    return f"{bucket}/out"


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"output_format": "csv", "compress": "gzip"},
        {"output_format": "parquet"},
        {"output_format": "jsonl", "compress": "zstd", "partition_by": "word"},
        {"output_format": "text", "partitioner": "range"},
    ],
    ids=str,
)
def test_a_result_is_the_local_one(out, options):
    local, result = publish("out", **options), publish(f"{out}/", **options)
    assert list(result) == list(local) and sorted(result) == COUNTS
    assert list(map(store.read, result.parts)) == [part.read_bytes() for part in local.parts]
    assert result.parts == sorted(result.parts) or "partition_by" in options
    assert (result.get("a/b"), result.get("b"), result.top(1)) == ([2], [], [("a/b", 2)])
    assert list(problems(result)) == []
    assert result.stats["path"] == f"{result.path}/" == f"{generations(out)[0]}/"


def test_no_rows_and_no_format_are_results_too(out):
    assert list(publish(out, "", partition_by="word")) == []
    result = publish(out, output_format="null", overwrite=True)
    assert (len(result), list(problems(result))) == (5, [])


def test_the_path_that_is_shown_holds_one_generation(out):
    options = {"output_format": "parquet", "partition_by": "count", "overwrite": True}
    publish(out, "old old", **options)
    path = publish(out, **options).stats["path"]
    download(out, "copy")
    local = path.replace(out, "copy")
    assert duckdb.sql(f"FROM '{local}**/*.parquet' ORDER BY word").fetchall() == COUNTS
    assert pyarrow.dataset.dataset(local, partitioning="hive").count_rows() == len(COUNTS)
    assert pyarrow.dataset.dataset("copy").files == []  # And not both generations' rows.
    assert sorted(spillmr.open_result(local)) == COUNTS


def test_a_reader_keeps_its_result_through_one_overwrite(out):
    first = publish(out, "one")
    with pytest.raises(UsageError, match="out already exists; pass --overwrite"):
        publish(out, "two")
    with pytest.raises(InputError, match=r"no records.*--allow-empty"):
        publish(out, "", overwrite=True)
    second = publish(out, "two", overwrite=True)
    assert list(first) == [("one", 1)]
    third = publish(out, "", overwrite=True, allow_empty=True)
    assert generations(out) == [second.path, third.path]
    for read in (list, lambda r: list(problems(r)), lambda r: spillmr.open_result(r.path)):
        with pytest.raises(InputError, match=r"is gone: .*out keeps only its last two results"):
            read(first)


def test_someone_elses_objects_stop_a_run_before_it_writes(bucket, out, s3):
    store.put(f"{out}/deep/mine.txt", b"mine")
    with pytest.raises(UsageError, match=r"holds deep/mine.txt, which spillmr did not write"):
        publish(out, overwrite=True)
    with pytest.raises(UsageError, match="is an object"):
        publish(f"{out}/deep/mine.txt/", overwrite=True)
    assert names(bucket) == ["out/deep/mine.txt"]
    s3.put_object(Bucket=bucket[5:], Key="made/")  # As a web console makes a folder.
    store.put(f"{publish(f'{bucket}/made').path}/mine.txt", b"mine")
    with pytest.raises(UsageError, match=r"mine.txt, which spillmr did not write"):
        publish(f"{bucket}/made", overwrite=True)


def test_a_sweep_takes_dead_runs_parts_and_nothing_else(out, monkeypatch):
    first = publish(out)
    publish(out, overwrite=True)
    failing_once(monkeypatch, "take")
    with pytest.raises(OutputError):
        publish(out, overwrite=True, resume=True)
    dead = generations(out)[2]
    part = next(name for name in names(dead) if name.startswith("part-"))
    foreign = [f"{first.parts[0]}.gz", f"{first.path}/{part}", f"{dead}/part-00000.tsv"]
    foreign.append(f"{out}/_spillmr/lock/notes")
    for url in foreign:
        store.put(url, b"mine")
    kept = (
        spillmr.open_result(out).path,
        publish(out, overwrite=True).path,
        f"{out}/_spillmr/lock/l",
    )
    assert {each.url for each in store.listing(out) if not each.url.startswith(kept)} == {*foreign}


def test_a_failed_run_leaves_the_result_and_none_of_its_parts(out):
    with pytest.raises(JobError):
        publish(out, job=Fails, reducers=5)
    with pytest.raises(InputError, match="none is published there"):
        spillmr.open_result(out)
    old = publish(out, "one")
    with pytest.raises(JobError):
        publish(out, job=Fails, overwrite=True, reducers=5)
    assert generations(out) == [old.path]
    assert [each.outcome for each in history_of(out)] == ["published", "failed"]


def test_an_attempt_that_did_not_count_leaves_no_part(out):
    class Quiet(spillmr.Job):
        def mapper(self, path, line):
            yield from [(line, 1)] * (line == "b")

    inputs = [write(name, f"{name}\n" * 40_000) for name in "ab"]
    result = run(Quiet, inputs, output=out, reducers=None, workers=1)
    assert (len(result), list(problems(result))) == (40_000, [])


def test_a_resumed_run_takes_over_finished_parts(out, monkeypatch):
    failing_once(monkeypatch, "publish")
    with pytest.raises(OutputError):
        publish(out, resume=True)
    result = run(Words, "in.txt", output=out, resume=True)
    assert (result.stats["reduce"]["tasks_run"], list(result)) == (0, COUNTS)
    assert generations(out) == [result.path] and list(problems(result)) == []


@pytest.mark.parametrize("name", ["out", "out.csv"])
def test_an_incremental_run_knows_its_own_result(bucket, name, capfd):
    def is_unchanged():
        run(Words, "in.txt", output=f"{bucket}/{name}", incremental=True, quiet=False, verbose=True)
        return "nothing has changed" in capfd.readouterr().err

    write("in.txt", WORDS)
    assert [is_unchanged(), is_unchanged()] == [False, True]
    if name == "out":
        assert [each.outcome for each in history_of(f"{bucket}/out")] == ["published", "unchanged"]
        store.put(spillmr.open_result(f"{bucket}/out").parts[0], b"edited")
    else:
        store.put(f"{bucket}/{name}", b"edited")
    assert not is_unchanged()


def test_one_file_appears_whole_or_not_at_all(bucket):
    url = f"{bucket}/x.csv.gz"
    assert publish(url).parts == [url]
    with pytest.raises(UsageError, match="already exists"):
        publish(url)
    with pytest.raises(JobError):
        publish(url, job=Fails, overwrite=True)
    assert gzip.decompress(store.read(url)) == gzip.decompress(
        publish("x.csv.gz").path.read_bytes()
    )


@pytest.mark.parametrize("name", ["out", "out.tsv"])
def test_a_run_that_lost_its_lock_publishes_nothing(bucket, name, monkeypatch):
    url, old = f"{bucket}/{name}", None

    class Slow(Words):
        def setup(self):
            nonlocal old
            if old is None:
                monkeypatch.setenv("XDG_CACHE_HOME", os.path.abspath("another machine"))
                with pytest.raises(OutputBusyError, match=f"{name}: process {os.getpid()} on"):
                    run(Words, write("new.txt", "new"), output=url)
                monkeypatch.setattr(lock, "_has_ended_here", lambda holder: True)
                old = store.read(run(Words, "new.txt", output=url, reducers=1).parts[0])

    with pytest.raises(OutputBusyError, match="lost its lock"):
        publish(url, job=Slow, overwrite=True)
    assert store.read(url if "." in name else spillmr.open_result(url).parts[0]) == old


PAUSED = """
import spillmr
from spillmr.system import tuning

tuning.LOCK_EXPIRY_SECONDS = 1.5

class Paused(spillmr.Job):
    def mapper(self, path, line):
        yield line, 1
"""


def test_a_run_that_is_stopped_as_it_publishes_changes_nothing(out, proxy, monkeypatch):
    publish(out, "old")
    write("paused.py", PAUSED)
    arrived, may_go_on, entries = threading.Event(), threading.Event(), []

    def hold_the_last_entry(request):
        if request.method == "PUT" and "/_SUCCESS" in request.path:
            entries.append("the next is the one that publishes")
        elif request.method == "PUT" and "/lock-" in request.path and entries:
            arrived.set()
            may_go_on.wait()

    proxy.choose_fault = hold_the_last_entry
    command = [*SPILLMR, "run", "paused.py", "in.txt", "-o", out, "--overwrite"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as paused:
        family = [psutil.Process(paused.pid)]
        try:
            assert arrived.wait(100)
            family += family[0].children(recursive=True)
            for each in family:
                each.send_signal(signal.SIGSTOP)
            monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{proxy.target}")
            monkeypatch.setenv("XDG_CACHE_HOME", os.path.abspath("another machine"))
            while lock.holder_of(f"{out}/_spillmr/lock"):
                may_go_on.wait(0.3)
            publish(out, "new", overwrite=True)
            before, _ = names(out), proxy.requests.clear()
        finally:
            may_go_on.set()
            for each in family:
                each.send_signal(signal.SIGCONT)
        assert "lost its lock" in paused.communicate()[1] and paused.returncode == 75
    assert not [each for each in proxy.requests if each.method in ("POST", "DELETE")]
    assert [each.outcome for each in history_of(out)] == ["published", "unfinished", "published"]
    assert set(before) <= set(names(out)) and list(spillmr.open_result(out)) == [("new", 1)]


def test_a_result_is_right_through_a_failing_network(out, proxy):
    proxy.failure_rate = 0.15
    publish(out, "old")
    assert list(publish(out, overwrite=True)) == COUNTS
    assert sum(each.fault is not None for each in proxy.requests) > 5


@pytest.mark.parametrize(
    "name",
    ["https://127.0.0.1/out?key=secret", Path("s3://b/out"), "s3://b/a//c", "s3://b/_spillmr"],
)
def test_a_url_that_cannot_be_an_output_is_refused(bucket, name):
    with pytest.raises(UsageError) as refusal:
        publish(name)
    assert "secret" not in str(refusal.value) and os.listdir() == ["in.txt"]


@pytest.mark.parametrize("name", ["out", "out.tsv"])
def test_an_output_may_lie_among_the_inputs(bucket, name):
    store.put(f"{bucket}/in/a.txt", b"one")
    for _ in range(2):
        result = run(Words, f"{bucket}/in", output=f"{bucket}/in/{name}", overwrite=True)
        assert len(result) == 1
    with pytest.raises(UsageError, match=r"a\.txt is an input"):
        run(Words, f"{bucket}/in", output=f"{bucket}/in/a.txt", overwrite=True)


@pytest.mark.parametrize("options", [{}, {"output_format": "parquet", "partition_by": "word"}])
def test_a_result_is_a_later_jobs_input(out, options):
    class Doubled(spillmr.Job):
        def mapper(self, word, count):
            yield word, 2 * count

    publish(out, "old", **options)
    result = publish(out, overwrite=True, **options)
    for given in (out, result):
        assert sorted(run(Doubled, given)) == [(word, 2 * count) for word, count in COUNTS]


def test_a_later_job_undoes_a_csv_files_escapes(bucket):
    part = publish(f"{bucket}/out", output_format="csv", reducers=1).parts[0]
    for url in (part, publish(f"{bucket}/x.csv").path):
        assert b"'=x" in store.read(url)
        summed = run("aggregate", url, params={"by": "word", "sum": "count"})
        assert [key for key, _ in summed] == [word for word, _ in COUNTS]


def test_skipped_records_are_listed_in_the_generation(out, capfd):
    class Picky(Words):
        def mapper(self, path, line):
            yield line, int(line)

    result = publish(out, "1\nx\n", Picky, max_errors=1)
    assert [each["line"] for each in result.skipped] == [2] and list(problems(result)) == []
    assert f"see {result.path}/_skipped.jsonl" in capfd.readouterr().err


BUSY = """
import ctypes, spillmr
from spillmr.system import tuning

tuning.LOCK_EXPIRY_SECONDS = 0.6

class Busy(spillmr.Job):
    def mapper(self, path, line):
        open("busy", "w").close()
        ctypes.PyDLL(None).sleep(100)  # It keeps the interpreter's lock.
        yield line, 1
"""


def test_a_busy_run_keeps_its_lock_and_a_killed_one_frees_it(out, proxy):
    beats = threading.Semaphore(0)

    def count(request):
        if "/alive-" in request.path and os.path.exists("busy"):
            beats.release()

    proxy.choose_fault = count
    command = ["run", write("busy.py", BUSY), write("in.txt", "a"), "--scheduler", "sequential"]
    with subprocess.Popen([*SPILLMR, *command, "-o", out]) as busy:
        try:
            assert all(beats.acquire(timeout=60) for _ in range(3))
        finally:
            busy.kill()
    assert list(publish(out)) == COUNTS


def test_folders_are_fetched_from_remote_scratch(bucket, proxy, monkeypatch):
    options = {"output_format": "parquet", "partition_by": "word"}
    local = publish("local", **options)
    monkeypatch.setattr("spillmr.job.options.Options.on_cluster", True)
    result = publish("out", scratch=bucket, **options)
    assert any("/parts/part-" in each.path and each.method == "GET" for each in proxy.requests)
    assert [part.relative_to("out") for part in result.parts] == [
        part.relative_to("local") for part in local.parts
    ]
    assert list(result) == COUNTS and list(problems(result)) == []


@pytest.mark.parametrize(
    ("command", "silent_from"),
    [
        ("run wordcount in.txt --overwrite -o", "/part-"),
        ("run wordcount in.txt --overwrite -o", "/lock-0000000004"),
        ("run wordcount in.txt --scratch", "/"),
        ("cat", "list-type="),
    ],
)
def test_a_signal_stops_a_command_whose_store_is_silent(out, proxy, command, silent_from):
    publish(out)
    is_silent, is_over = threading.Event(), threading.Event()

    def hold(request):
        if silent_from in request.path or is_silent.is_set():
            is_silent.set()
            is_over.wait()
            return "drop request"
        return None

    proxy.choose_fault = hold
    with subprocess.Popen([*SPILLMR, *command.split(), out]) as process:
        try:
            assert is_silent.wait(60)
            process.send_signal(signal.SIGINT)
            assert process.wait(30) in (130, -signal.SIGINT)
        finally:
            process.kill()
            proxy.choose_fault = lambda request: None
            is_over.set()
    assert list(spillmr.open_result(out)) == COUNTS


KILLS_THE_HELPER = """
import psutil, spillmr

class Lines(spillmr.Job):
    def mapper(self, path, line):
        for child in psutil.Process().children():
            if "objects.helper" in " ".join(child.cmdline()):
                child.kill()
                child.wait()
                yield line, 1
"""


def test_a_run_outlives_its_helper(out):
    command = ["run", write("job.py", KILLS_THE_HELPER), write("in.txt", "a"), "-o", out]
    subprocess.run([*SPILLMR, *command, "--scheduler", "sequential"], check=True)
    assert list(spillmr.open_result(out)) == [("a", 1)]


def test_keys_in_an_outputs_url_are_refused(out):
    url = out.replace("//", "//key:secret@")
    for use in (publish, spillmr.open_result, history_of):
        with pytest.raises(UsageError, match=f"^{out}: credentials go in the environment"):
            use(url)
    assert names(out) == []
