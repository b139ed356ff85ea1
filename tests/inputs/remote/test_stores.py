"""Inputs in an object store give what the same files give on a disk."""

import gzip
import os
import random
import threading
from collections import Counter, deque
from pathlib import Path

import pytest

import spillmr
from spillmr.errors import InputError, UsageError
from spillmr.inputs import splits
from spillmr.inputs.delimited.quotes import Csv
from spillmr.system import tuning
from spillmr.system.objects import buckets, store
from tests.cloud import upload
from tests.inputs.support import COMPRESSORS, Records, records
from tests.running import rows_of, run, write, write_table
from tests.support import cli

ROWS = [(n % 7, f'text, "{n}"\nmore' if n % 50 == 0 else f"t{n}") for n in range(300)]


class Paths(spillmr.Job):
    def mapper(self, path, line):
        yield path, line


def lines(count, seed=0):
    rng = random.Random(seed)
    return "".join(f"{n} {'x' * rng.randrange(200)}\n" for n in range(count))


def put(bucket, **objects):
    for name, text in objects.items():
        store.put(f"{bucket}/{name}", text.encode())


def downloads(proxy):
    return [each for each in proxy.requests if each.method == "GET" and "?" not in each.path]


@pytest.mark.parametrize("name", ["t.csv", "t.tsv", "t.jsonl", "t.parquet"])
def test_tables(bucket, name):
    os.mkdir("in")
    data = Path(write_table(f"in/{name}", ["k", "v"], ROWS)).read_bytes()
    if name != "t.parquet":
        write(f"in/{name}.gz", gzip.compress(data))
    if name in ("t.jsonl", "t.parquet"):
        write("in/nameless", data)
    upload("in", f"{bucket}/in")
    for job, params in (("aggregate", {"by": "k", "max": "v:text"}), ("sort", {"key": "k"})):
        options = {"params": params, "split_size": 1500}
        assert rows_of(job, f"{bucket}/in", **options) == rows_of(job, "in", **options)


def test_compressions_are_told_by_their_signatures(bucket):
    for number, compress in enumerate(COMPRESSORS.values()):
        write(f"in/{number}", compress(lines(200, number).encode()))
    upload("in", bucket)
    assert records(bucket) == records("in")
    assert records(f"{bucket}/0", split_size=2000) == records("in/0")


def test_what_a_prefix_or_a_glob_takes(bucket, s3):
    odd = "logs/a b+%41é#?[x]"
    names = ["logs/9", "logs/10", odd, "logs/_SUCCESS", "logs/sub/x.log", "logs2/y.log", "logs/sub"]
    put(bucket, **{name: name + "\n" for name in names})
    for marker in ("logs/", "logs/hollow/", "logs2/", "logs/sub_$folder$"):
        s3.put_object(Bucket=bucket.removeprefix("s3://"), Key=marker)
    put(bucket, **{"logs/empty": ""})

    def taken(path, **options):
        paths = records(f"{bucket}/{path}", input_format="paths", **options)
        return [each.removeprefix(bucket + "/") for each in paths]

    direct = ["logs/9", "logs/10", odd, "logs/empty", "logs/sub"]
    assert taken("logs") == taken("logs/") == direct
    assert taken("logs", recursive=True) == [*direct, "logs/sub/x.log"]
    assert taken("logs/?") == ["logs/9"]
    assert taken("**/*.log") == ["logs/sub/x.log", "logs2/y.log"]
    assert taken("log*/sub/*") == taken("logs/sub/") == ["logs/sub/x.log"]
    assert taken("logs/empty") == ["logs/empty"]
    assert list(run(Paths, f"{bucket}/{odd}")) == [(f"{bucket}/{odd}", odd)]
    for path, problem in [
        ("log", "no such object or prefix"),
        ("logs/hollow", "has no files to read"),
        ("", "--recursive reads its subfolders"),
        ("logs/*.csv", "no file matches"),
    ]:
        with pytest.raises(InputError, match=problem):
            taken(path)


def test_a_large_subfolder_is_not_listed_unless_it_is_read(bucket, proxy, monkeypatch):
    monkeypatch.setattr(buckets, "_PAGE", 4)
    names = [*(f"in/{n}" for n in range(9)), *(f"in/sub/{n}" for n in range(5))]
    put(bucket, **{name: name for name in names})
    assert records(f"{bucket}/in") == names[:9]
    assert any("delimiter" in each.path for each in proxy.requests)
    assert records(f"{bucket}/in", recursive=True) == names


def test_hive_folders_and_versioned_tables(bucket, proxy):
    for day in range(6):
        os.makedirs(f"in/day={day}/where=a%2Fb")
        write_table(f"in/day={day}/where=a%2Fb/t.parquet", ["k"], [(day,), (9,)])
    upload("in", f"{bucket}/in")
    params = {"by": "day,where", "sum": "k"}
    proxy.requests.clear()
    assert rows_of("aggregate", f"{bucket}/in", params=params) == rows_of(
        "aggregate", "in", params=params
    )
    assert sum("prefix=in%2F&" in each.path + "&" for each in proxy.requests) == 1
    assert sum(each.method == "HEAD" for each in proxy.requests) == 1
    put(bucket, **{"in/_delta_log/0.json": "{}"})
    for path in ("in", "in/*/*/*.parquet"):
        with pytest.raises(InputError, match="a Delta Lake table"):
            run("aggregate", f"{bucket}/{path}", params=params)


@pytest.mark.parametrize("form", ["tsv", "parquet"])
def test_a_remote_result_is_an_input(bucket, form):
    write("in.txt", lines(300))
    options = {"output_format": form, "reducers": 3}
    run("wordcount", "in.txt", output=f"{bucket}/out", **options)
    run("wordcount", "in.txt", output="out", **options)
    upload("out", f"{bucket}/copy")
    expected = records("out")
    assert records(f"{bucket}/out") == records(f"{bucket}/copy", split_size=2000) == expected


def test_a_file_that_spillmr_wrote_is_unescaped(bucket):
    write_table("t.csv", ["k", "v"], [("a\tb\nc", 1)])
    run("aggregate", "t.csv", params={"by": "k", "sum": "v"}, output=f"{bucket}/out.tsv")
    assert rows_of("aggregate", f"{bucket}/out.tsv", params={"by": "k", "count": True}) == [
        ("a\tb\nc", 1)
    ]


@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
@pytest.mark.parametrize("are_named", [False, True])
def test_many_small_files_are_never_waited_for_one_by_one(bucket, proxy, name, are_named):
    data = Path(write_table(name, ["k", "v"], ROWS[1:6])).read_bytes()
    urls = [f"{bucket}/in/{n}{name}" for n in range(24)]
    list(store.each(store.put, ((url, data) for url in urls)))
    # Requests are answered together, once no more come: each such round is one wait.
    rounds, lock = [threading.Event()], threading.Lock()

    def in_rounds(request):
        with lock:
            mine, seen = rounds[-1], len(proxy.requests)
        if not mine.wait(0.05):
            with lock:
                if seen == len(proxy.requests) and not mine.is_set():
                    rounds.append(threading.Event())
                    mine.set()
            if not mine.is_set():
                in_rounds(request)

    proxy.requests.clear()
    proxy.choose_fault = in_rounds
    assert len(rows_of("sort", urls if are_named else f"{bucket}/in", params={"key": "k"})) >= 120
    assert len(rounds) < len(urls)
    assert are_named or Counter(each.method for each in proxy.requests)["HEAD"] <= 4


@pytest.mark.parametrize("form", ["lines", "csv"])
def test_splits_download_little_more_than_the_file(bucket, proxy, form, monkeypatch):
    monkeypatch.setattr(tuning, "MOST_READ_AHEAD", 8 << 20)
    data = ("a\n" + (lines(1000) + '"quoted"\n') * 120).encode()
    store.put(f"{bucket}/t", data)
    write("t", data)
    options = {"params": {"by": "a", "count": True}} if form == "csv" else {}
    job = "aggregate" if form == "csv" else "wordcount"
    assert rows_of(job, f"{bucket}/t", split_size="7M", **options) == rows_of(job, "t", **options)
    assert proxy.downloaded < len(data) * (1.2 if form == "csv" else 1.03)
    assert len(downloads(proxy)) < len(data) / (1 << 20) + 10


def test_failing_requests_change_nothing(bucket, proxy):
    for number in range(20):
        write(f"in/{number}", lines(100, number))
    upload("in", bucket)
    proxy.failure_rate = 0.25
    assert records(bucket, split_size=6000) == records("in")
    assert len({each.fault for each in proxy.requests}) > 4


@pytest.mark.parametrize("when", ["before it is read", "afterwards"])
@pytest.mark.parametrize("path", ["in", "in/a"])
def test_an_object_that_changes_fails_the_job(bucket, when, path):
    put(bucket, **{"in/a": "one\n"})

    class Meddling(Records):
        def prepare(self, files, options):
            if when != "afterwards":
                put(bucket, **{"in/a": "two\n"})

        def reducer(self, key, values):
            put(bucket, **{"in/a": "two\n"})
            yield key, 1

    with pytest.raises(InputError, match=f"{bucket}/in/a was replaced while the job was running"):
        run(Meddling, f"{bucket}/{path}", output="out")
    assert not os.path.exists("out")


@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz", "t.parquet"])
def test_incremental_downloads_nothing_that_it_has_seen(bucket, proxy, s3, name):
    os.mkdir("in")

    def add(day):
        path = write_table(f"in/{day}{name.removesuffix('.gz')}", ["k", "v"], ROWS[day:])
        if name.endswith(".gz"):
            write(path + ".gz", gzip.compress(Path(path).read_bytes()))
            os.remove(path)
        store.put(f"{bucket}/in/{day}{name}", Path(f"in/{day}{name}").read_bytes())

    def night():
        proxy.requests.clear()
        options = {"params": {"key": "k"}, "output_format": "tsv"}
        got = rows_of(
            "sort", f"{bucket}/in", output="out", incremental=True, overwrite=True, **options
        )
        assert got == rows_of("sort", "in", **options)
        return {each.path.rpartition("/")[2] for each in downloads(proxy)}

    for day in range(3):
        add(day)
    assert len(night()) == 3
    assert night() == set() and proxy.downloaded == 0
    assert all(each.method == "GET" or each.path.endswith("/in") for each in proxy.requests)
    add(3)
    assert night() == {f"3{name}"}
    os.rename(f"in/0{name}", f"in/9{name}")
    store.put(f"{bucket}/in/9{name}", Path(f"in/9{name}").read_bytes())
    store.delete([f"{bucket}/in/0{name}"])
    assert night() == set()


def test_incremental_maps_only_the_end_of_an_object_that_grew(bucket):
    text = lines(2000)
    options = {"output": "out", "incremental": True, "overwrite": True, "split_size": "50K"}
    for end in ("", "one more\n"):
        put(bucket, log=text + end)
        result = run("wordcount", f"{bucket}/log", **options)
    assert list(result) == list(run("wordcount", write("log", text + end)))
    assert result.stats["map"]["tasks_reused"] >= 3


def test_the_output_and_scratch_may_lie_among_the_inputs(bucket):
    put(bucket, **{"in/a": "x\n"})
    options = {"output": f"{bucket}/in/out", "scratch": f"{bucket}/in/tmp", "overwrite": True}
    for _ in range(2):
        assert list(run("wordcount", f"{bucket}/in", recursive=True, **options)) == [("x", 1)]


def test_an_output_file_is_told_from_an_input(bucket):
    put(bucket, **{"in/a.tsv": "x\n"})
    for _ in range(2):
        run("wordcount", f"{bucket}/in", output=f"{bucket}/in/out.tsv", overwrite=True)
        assert store.read(f"{bucket}/in/out.tsv") == b"x\t1\n"
    with pytest.raises(UsageError, match="is an input, so the output cannot replace it"):
        run("wordcount", f"{bucket}/in", output=f"{bucket}/in/a.tsv", overwrite=True)


def test_worker_processes(bucket):
    for number in range(3):
        write(f"in/{number}.gz", gzip.compress(lines(3000, number).encode()))
    write("in/plain", lines(3000))
    upload("in", bucket)
    done = cli("run", "wordcount", bucket, "--workers", 2, "--split-size", "100K", "--quiet")
    assert done.stdout == "".join(f"{k}\t{v}\n" for k, v in sorted(run("wordcount", "in")))
    assert done.stderr == ""


def test_a_jobs_neighbour_hides_no_module_from_the_helper(bucket):
    put(bucket, a="word\n")
    write("job/random.py", "")
    write(
        "job/words.py", "import spillmr\nclass J(spillmr.Job):\n  mapper = lambda _, p, l: [(l, 1)]"
    )
    assert cli("run", "job/words.py", f"{bucket}/a").stdout == "word\t1\n"


def test_mistakes_are_explained_at_once(bucket, proxy, s3):
    with pytest.raises(InputError, match="there is no such bucket"):
        records(f"{bucket}-not/logs")
    assert len(proxy.requests) == 2
    for url, problem in (("s3://*/a", "names no bucket"), (f"{bucket}//a", "cannot have //")):
        with pytest.raises(UsageError, match=problem):
            records(url)
    s3.put_object(Bucket=bucket.removeprefix("s3://"), Key="odd/a//b", Body=b"x")
    with pytest.raises(InputError, match=r"odd/a//b.*a key cannot have //"):
        records(f"{bucket}/odd", recursive=True)
    put(bucket, a="x")
    with pytest.raises(UsageError, match="at least 192M"):
        records(f"{bucket}/a", memory="128M")


@pytest.mark.parametrize("helped_by", ["its read-ahead", "the split before"])
def test_csv_with_no_quotes_is_downloaded_once(bucket, proxy, helped_by, monkeypatch):
    if helped_by == "its read-ahead":
        monkeypatch.setattr(splits, "_RECENT_ENDS", deque(maxlen=0))
        monkeypatch.setattr(Csv, "reach", 2 << 20)
    put(bucket, t=(text := "a\n" + lines(1000) * 120))
    options = {"params": {"by": "a", "count": True}, "split_size": "3200K"}
    assert [count for _, count in rows_of("aggregate", f"{bucket}/t", **options)] == [120] * 1000
    assert proxy.downloaded < len(text) * 1.1


@pytest.mark.parametrize("remembered", [0, 16])
def test_splits_that_lie_inside_one_quoted_cell(bucket, remembered, monkeypatch):
    monkeypatch.setattr(splits, "_RECENT_ENDS", deque(maxlen=remembered))
    cell = "x,1\n" * 100_000
    put(bucket, t="k,v\n" + f'a,"{cell}"\nb,1\n' * 2)
    options = {"params": {"by": "k", "count": True}, "split_size": 90_000}
    assert rows_of("aggregate", f"{bucket}/t", **options) == [("a", 2), ("b", 2)]


def test_a_glob_takes_one_generation_of_each_output(bucket):
    for word in ("old", "new"):
        run("wordcount", write("in.txt", word), output=f"{bucket}/days/1", overwrite=True)
    put(bucket, **{"days/2/plain.tsv": "plain\t1\n"})
    for pattern in ("days/*/*.tsv", "days/**/*.tsv", "*/*/p*.tsv"):
        assert rows_of("wordcount", f"{bucket}/{pattern}") == [("new", 1), ("plain", 1)]
    assert rows_of("wordcount", f"{bucket}/days/1/*") == [("new", 1)]
    with pytest.raises(InputError, match="no file matches"):
        run("wordcount", f"{bucket}/days/1/_*/*/*.tsv")
    for path in ("_spillmr", "_spillmr/*/*.tsv", "_spillmr/run-*"):
        with pytest.raises(UsageError, match=f"several runs; read {bucket}/days/1,"):
            run("wordcount", f"{bucket}/days/1/{path}", recursive=True)


def test_a_marker_with_contents_is_no_file(bucket, s3):
    put(bucket, **{"in/a": "file\n", "in/b/c": "inner\n"})
    for key in ("in/a/", "in/b/"):
        s3.put_object(Bucket=bucket.removeprefix("s3://"), Key=key, Body=b"placeholder")
    assert rows_of("wordcount", f"{bucket}/in", recursive=True) == [("file", 1), ("inner", 1)]


def test_a_generation_that_is_not_whole_is_no_input(bucket):
    run("wordcount", write("in.txt", "a"), output=f"{bucket}/out")
    put(bucket, **{"out/_spillmr/run-000003-0123abcd/part-00000.tsv": "half\t1\n"})
    with pytest.raises(InputError, match="is gone"):
        run("wordcount", f"{bucket}/out/_spillmr/run-000003-0123abcd/")
