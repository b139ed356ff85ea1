"""Dask workers that share nothing with the starting process, or each other, but an object store."""

import contextlib
import os
import random
import shutil
import subprocess
from pathlib import Path

import pyarrow as pa
import pytest

import spillmr
from tests.api.support import write
from tests.cloud import upload
from tests.running import run
from tests.schedulers.clusters import running_cluster
from tests.support import cli

pytest.importorskip("distributed")

# Where a mount namespace is not allowed, this alone hides the tests' files.
BLINDFOLD = """
import os, sys

def dask_setup(worker):
    def is_hidden(path):
        path = os.path.abspath(os.fsdecode(path)) if not isinstance(path, int) else ""
        own = os.path.dirname(worker.local_directory)
        is_own = path.startswith(worker.local_directory) or path == own
        return path.startswith({hidden!r}) and not is_own

    def refuse(event, arguments):
        if event in ("open", "os.mkdir", "os.listdir") and is_hidden(arguments[0] or "."):
            if not sys._getframe(1).f_globals["__name__"].startswith(("shutil", "distributed")):
                raise FileNotFoundError(2, "No such file or directory", arguments[0])

    access, os.access = os.access, lambda path, *more: not is_hidden(path) and access(path, *more)
    sys.addaudithook(refuse)
"""


def in_a_namespace(hidden, home):
    script = f'mount -t tmpfs none "{hidden}" && mkdir -p "{home}" && cd "{home}" && exec "$@"'
    launcher = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh"]
    works = shutil.which("unshare") and not subprocess.run([*launcher, "true"]).returncode
    return launcher if works else ()


@contextlib.contextmanager
def private_cluster(hidden, home, workers=2):
    options = "--nthreads", "1", "--preload", BLINDFOLD.format(hidden=str(hidden))
    with running_cluster(home, [in_a_namespace(hidden, home)] * workers, options) as client:
        yield client


@pytest.fixture(scope="module")
def started():
    with contextlib.ExitStack() as stack:
        yield stack, []


@pytest.fixture
def cluster(started, bucket, tmp_path_factory):
    """Started by the first test, so that its workers have that test's credentials."""
    stack, clients = started
    if not clients:
        folders = tmp_path_factory.getbasetemp(), tmp_path_factory.mktemp("dask")
        clients.append(stack.enter_context(private_cluster(*folders)))
    return clients[0]


@pytest.fixture
def apart(cluster, bucket):
    """The options of a run there. Nothing may be left in scratch afterwards."""
    from spillmr.system.objects import store

    yield {"scheduler": cluster.scheduler.address, "scratch": f"{bucket}/scratch"}
    assert list(store.listing(f"{bucket}/scratch")) == []


def flags(options):
    return [f"--{name}={value}" for name, value in options.items()]


PIPELINE = """
    import os, signal, spillmr

    class Totals(spillmr.Job):
        reducer = spillmr.Sum()

        def mapper(self, path, line):
            from parsing.lines import parse

            if os.environ.get("DOOMED"):
                os.kill(os.getpid(), signal.SIGKILL)
            yield parse(line)

    class ByDigit(spillmr.Job):
        def mapper(self, word, total):
            yield total % 10, word

        def reducer(self, digit, words):
            yield digit, sorted(words)

    job = spillmr.Pipeline(Totals(), ByDigit())
"""


def write_inputs(bucket, rows=3000):
    rng = random.Random(5)
    lines = (
        f"{''.join(rng.choices('abcdef', k=3))} {n if n % 700 else 'bad'}\n" for n in range(rows)
    )
    write("in/words.txt", "".join(lines))
    sales = (f"{n},{rng.randrange(60)},{rng.randrange(999)}.50\n" for n in range(rows))
    write("in/sales.csv", "id,shop,amount\n" + "".join(sales))
    write("in/shops.csv", "shop,town\n" + "".join(f"{n},t{n % 7}\n" for n in range(50)))
    write("code/job.py", PIPELINE)
    write("code/parsing/__init__.py", "")
    write("code/parsing/numbers.py", "number = int")
    parse = "def parse(line): return line.split()[0], numbers.number(line.split()[1])"
    write("code/parsing/lines.py", f"from . import numbers\n{parse}")
    upload("in", f"{bucket}/in")


JOBS = {
    "wordcount": ("wordcount", ["words.txt"], {}),
    "sort": ("sort", ["sales.csv"], {"params": {"key": ["amount:num"]}}),
    "join": ("join", ["sales.csv", "shops.csv"], {"params": {"on": ["shop"]}}),
    "aggregate": (
        "aggregate",
        ["sales.csv"],
        {"params": {"by": ["shop"], "median": ["amount"]}, "output_format": "parquet"},
    ),
    "pipeline": ("code/job.py", ["words.txt"], {"max_errors": 5}),
}


def assert_gives_the_local_result(name, bucket, output, options):
    job, files, settings = JOBS[name]
    settings = settings | {"split_size": "16K", "reducers": 3}
    local = run(job, [f"in/{file}" for file in files], **settings)
    inputs = [f"{bucket}/in/{file}" for file in files]
    result = spillmr.run(job, inputs, output=output, **settings | options)
    assert len(local) >= 10
    assert list(result) == list(local)
    return result


@pytest.mark.parametrize(
    ("name", "is_remote"),
    [("wordcount", True), ("sort", False), ("join", True), ("aggregate", False)],
)
def test_the_built_ins_give_the_local_result(apart, bucket, name, is_remote):
    write_inputs(bucket)
    assert_gives_the_local_result(name, bucket, f"{bucket}/out" if is_remote else "out", apart)


def test_a_pipe_is_dealt_out_through_scratch(apart):
    text = "".join(f"w{n % 90}\n" for n in range(4000))
    command = ["run", "wordcount", "-", "--split-size=8K", *flags(apart)]
    expected = run("wordcount", write("in.txt", text))
    assert cli(*command, input=text).stdout == "".join(f"{w}\t{n}\n" for w, n in expected)


def test_a_frame_and_a_source_are_too(apart):
    class Squares(spillmr.Job):
        reducer = spillmr.Sum()

        def source(self):
            return enumerate(range(6))

        def mapper(self, key, n):
            yield n % 2, n * n

    assert list(run(Squares, **apart)) == [(0, 20), (1, 35)]
    frame = pa.table({"shop": [1, 2, 1], "amount": [5, 6, 7]})
    result = run("aggregate", frame, params={"by": ["shop"], "sum": ["amount"]}, **apart)
    assert list(result) == [(1, (12,)), (2, (6,))]


MRJOB = """
    from mrjob.job import MRJob

    class Kept(MRJob):
        FILES = ["stop.txt"]

        def mapper(self, _, line):
            import shouting

            if line not in open("stop.txt").read():
                yield shouting.shout(line), 1
"""


def test_the_files_that_a_job_names_are_carried(apart, bucket):
    class Known(spillmr.Job):
        tables: Path

        def mapper(self, path, line):
            yield line, (self.tables / f"{line}.txt").read_text()

    write("in/a.txt", "a\nb\n")
    upload("in", inputs := f"{bucket}/in")
    write("tables/a.txt", "first"), write("tables/b.txt", "second")
    assert list(run(Known(tables="tables"), inputs, **apart)) == [("a", "first"), ("b", "second")]
    os.chmod(write("map.sh", "#!/bin/sh\ntr a-z A-Z\n"), 0o755)
    commands = {"mapper": "./map.sh", "reducer": "cat", "files": ["map.sh"]}
    assert [key for key, _ in run("streaming", inputs, params=commands, **apart)] == [b"A", b"B"]
    write("code/stop.txt", "a"), write("code/shouting.py", "shout = str.upper")
    assert cli("run", write("code/job.py", MRJOB), inputs, *flags(apart)).stdout == '"B"\t1\n'


def test_kept_work_follows_the_starters_modules_and_holds_no_signature(cluster, bucket, s3):
    from spillmr.system.objects import store

    def night():
        options = {"scheduler": cluster.scheduler.address, "scratch": f"{bucket}/scratch"}
        result = run("code/job.py", signed, output="out", incremental=True, max_errors=5, **options)
        return result.stats["map"]["tasks_reused"]

    write_inputs(bucket, rows=600)
    signed = s3.generate_presigned_url("get_object", {"Bucket": bucket[5:], "Key": "in/words.txt"})
    night()
    assert list(spillmr.open_result("out")) == list(
        run("code/job.py", "in/words.txt", max_errors=5)
    )
    os.rename("out", "yesterday")
    assert night() > 0
    write("code/parsing/numbers.py", "def number(text): return min(int(text), 500)")
    assert night() == 0
    kept = b"".join(store.read(each.url) for each in store.listing(f"{bucket}/scratch"))
    assert b"in/words.txt" in kept and b"Signature" not in kept


def test_a_local_input_is_refused_with_advice(apart):
    with pytest.raises(spillmr.WorkerError, match=r"cannot see the input .*in\.txt; copy it"):
        run("wordcount", write("in.txt", "a\n"), **apart)


def test_a_worker_that_cannot_use_the_scratch_is_named(cluster, apart):
    def lose_access():
        from spillmr.system.objects import store

        def refuse(url, *_):
            raise PermissionError(13, "access denied", url)

        store.real_put, store.put = store.put, refuse

    def regain_access():
        from spillmr.system.objects import store

        store.put = store.real_put

    locked_out = min(cluster.nthreads())
    cluster.run(lose_access, workers=[locked_out])
    try:
        done = cli("run", "wordcount", "-", *flags(apart), input="a\n", code=1)
    finally:
        cluster.run(regain_access, workers=[locked_out])
    assert f"worker at {locked_out} cannot use {apart['scratch']}" in done.stderr
    assert "access denied" in done.stderr


def test_a_killed_worker_changes_nothing(cluster, apart, bucket):
    """Last in this file, since it leaves the cluster with one worker."""
    write_inputs(bucket, rows=3000)
    cluster.run(lambda: os.environ.update(DOOMED="1"), workers=[min(cluster.nthreads())])
    result = assert_gives_the_local_result("pipeline", bucket, "out", apart)
    assert len(cluster.nthreads()) == 1
    assert result.stats["map"]["tasks_retried"] == 1
    skipped = Path("out/_skipped.jsonl").read_text().splitlines()
    assert [
        f'"line":{n + 1},' in line for n, line in zip(range(0, 3000, 700), skipped, strict=True)
    ] == [True] * 5
