"""`--resume`: finished work is reused when nothing changed, and never when something did."""

import gzip
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import spillmr
from spillmr.errors import DamagedError, InputError, JobError, OutputError, UsageError
from spillmr.results import manifest
from spillmr.results.publishing.destination import Destination
from tests.engine.faults import COUNTS, LATE, LINES, write_job
from tests.running import run, write
from tests.support import cli


def cue(moment):
    if os.environ.get("FAIL_AT") == moment:
        raise RuntimeError(f"failing at {moment}")


class Count(spillmr.Job):
    assume_unchanged = ["$FAIL_AT"]

    def mapper(self, path, line):
        cue(line)
        self.count("lines")
        for word in line.split():
            yield word, 1

    def reducer(self, word, ones):
        cue(f"reducer {self.context.number}")
        yield word, sum(ones)


class ByCount(spillmr.Job):
    def mapper(self, word, count):
        cue(f"second mapper {self.context.number}")
        yield count, 1

    def reducer(self, count, ones):
        cue("second reducer")
        yield count, sum(ones)


@pytest.fixture(autouse=True)
def files(private_directories):
    write_job()


def resume(job=Count, inputs="in.txt", **options):
    settings = {"output": "out", "resume": True, "split_size": "1K", "reducers": 3}
    return run(job, inputs, **settings | options)


def fail_at(moment, *arguments, **options):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(JobError, match="failing at"):
        patch.setenv("FAIL_AT", moment)
        resume(*arguments, **options)


def reused(statistics):
    return statistics["map"]["tasks_reused"], statistics["reduce"]["tasks_reused"]


def test_only_the_unfinished_map_tasks_run_again():
    fail_at(LATE)
    result = resume()
    assert dict(result) == COUNTS
    assert result.stats["counters"] == {"lines": len(LINES)}
    assert 1 <= result.stats["map"]["tasks_run"] <= 2 < result.stats["map"]["tasks_reused"]
    assert not os.path.exists(".spillmr")


@pytest.mark.parametrize(
    "options",
    [{}, {"partitioner": "range"}, {"scratch": "elsewhere"}, {"output_format": "parquet"}],
    ids=str,
)
def test_finished_reduce_tasks_are_reused(options):
    fail_at("reducer 2", **options)
    result = resume(**options)
    assert dict(result) == COUNTS
    assert reused(result.stats) == (result.stats["map"]["tasks"], 2)
    cli("verify", "out")
    assert not os.path.exists(".spillmr") and not list(Path().glob("elsewhere/*"))


@pytest.mark.parametrize("output", ["a.tsv", "a.parquet"])
def test_one_file_is_resumed_too(output):
    fail_at("reducer 2", output=output)
    assert reused(resume(output=output).stats)[1] == 2
    if output == "a.tsv":
        rows = [(word, int(n)) for word, n in map(str.split, Path(output).read_text().splitlines())]
    else:
        rows = [tuple(row.values()) for row in pq.read_table(output).to_pylist()]
    assert rows == sorted(COUNTS.items())


@pytest.mark.parametrize("moment", ["second mapper 1", "second reducer"])
def test_a_pipeline_goes_on_in_the_step_where_it_stopped(moment):
    job = spillmr.Pipeline(Count(), ByCount())
    fail_at(moment, job, workers=2)
    result = resume(job, workers=2)
    first, second = result.stats["steps"]
    assert dict(result) == Counter(COUNTS.values())
    assert (first["map"]["tasks_run"], first["reduce"]["tasks_run"]) == (0, 0)
    assert second["map"]["tasks_reused"] >= 1
    assert result.stats["counters"] == {"lines": len(LINES)}


def test_a_later_step_cut_another_way_reuses_no_task_for_other_rows(monkeypatch, tiny_buffers):
    job, sizes = spillmr.Pipeline(Count(), ByCount()), iter([1000, 3000])
    monkeypatch.setattr("spillmr.engine.stage_run.split_size_for", lambda *_: next(sizes))
    fail_at("second reducer", job)
    assert dict(resume(job)) == Counter(COUNTS.values())


@pytest.mark.parametrize("moment", [LATE, "reducer 0"])
def test_the_chunks_of_a_large_gzip_file_are_reused(moment):
    write("in.gz", gzip.compress(Path("in.txt").read_bytes()))
    fail_at(moment, Count, "in.gz")
    result = resume(Count, "in.gz")
    assert dict(result) == COUNTS
    assert result.stats["map"]["tasks_reused"] > 5
    assert (result.stats["map"]["tasks_run"] > 0) == (moment == LATE)


def test_without_a_split_size_other_workers_memory_and_directory_still_reuse(monkeypatch):
    write("in.txt", Path("in.txt").read_text() * 20)
    paths = {"inputs": os.path.abspath("in.txt"), "output": os.path.abspath("out")}
    fail_at("reducer 0", split_size=None, workers=1, memory="128M", **paths)
    os.mkdir("other")
    monkeypatch.chdir("other")
    result = resume(split_size=None, workers=4, memory="1G", **paths)
    assert result.stats["map"]["tasks_run"] == 0 and result.stats["map"]["tasks"] > 1


def test_a_source_is_never_reused():
    class Numbers(Count):
        def source(self):
            yield "key", os.environ["WORD"]

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WORD", "old")
        fail_at("reducer 0", Numbers, [], reducers=1)
        patch.setenv("WORD", "new")
        assert dict(resume(Numbers, [], reducers=1)) == {"new": 1}


def test_a_file_given_twice_counts_twice():
    fail_at("reducer 0", Count, ["in.txt", "in.txt"])
    assert dict(resume(Count, ["in.txt", "in.txt"])) == {w: 2 * n for w, n in COUNTS.items()}


def test_a_run_without_resume_keeps_nothing_and_reuses_nothing():
    fail_at(LATE, resume=False)
    assert not os.path.exists(".spillmr")
    fail_at(LATE)
    assert reused(resume(resume=False).stats) == (0, 0)
    assert not os.path.exists(".spillmr")


def test_a_failure_before_any_task_keeps_nothing():
    class Needy(Count):
        depends_on = ["missing.csv"]

    with pytest.raises(InputError, match=r"missing\.csv"):
        resume(Needy)
    fail_at(LINES[0])
    assert not os.path.exists(".spillmr")


def test_a_missing_input_does_not_cost_the_kept_work():
    fail_at("reducer 0")
    with pytest.raises(InputError):
        resume(Count, "unmounted")
    assert resume().stats["map"]["tasks_run"] == 0


def test_a_failure_while_publishing_loses_no_work(monkeypatch):
    def full(*_):
        raise OutputError("the disk is full")

    with monkeypatch.context() as patch, pytest.raises(OutputError):
        patch.setattr(manifest, "write_manifest", full)
        resume()
    result = resume()
    assert dict(result) == COUNTS
    assert reused(result.stats) == (result.stats["map"]["tasks"], 3)


def test_a_run_stopped_just_after_publishing_is_finished_without_overwrite(monkeypatch):
    publish = Destination.publish

    def publish_and_stop(*arguments):
        publish(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Destination, "publish", publish_and_stop)
        resume()
    assert dict(resume()) == COUNTS
    assert not os.path.exists(".spillmr")
    with pytest.raises(UsageError, match="already exists"):
        resume()


def test_kept_files_that_are_missing_short_or_edited_are_made_again():
    fail_at("reducer 2")
    part = min(path for path in Path(".spillmr").glob("*/parts/*") if path.suffix != ".idx")
    part.write_bytes(part.read_bytes().replace(b"\t1\n", b"\t2\n", 1))
    result = resume()
    assert dict(result) == COUNTS and reused(result.stats)[1] == 1

    fail_at("reducer 2", overwrite=True)
    missing, short, *_ = Path(".spillmr").glob("*/runs/spill-*")
    missing.unlink()
    os.truncate(short, 10)
    result = resume(overwrite=True)
    assert dict(result) == COUNTS and result.stats["map"]["tasks_run"] == 2


def test_a_damaged_run_fails_once_and_not_for_ever():
    fail_at("reducer 0")
    with open(next(Path(".spillmr").glob("*/runs/spill-*")), "r+b") as spill:
        spill.write(b"?")
    with pytest.raises(DamagedError):
        resume()
    assert dict(resume()) == COUNTS


@pytest.mark.parametrize("cut", [1, 200, 2000, 10**6])
def test_a_journal_cut_short_loses_only_its_end(cut):
    fail_at("reducer 0")
    (journal,) = Path(".spillmr").glob("*/journal")
    journal.write_bytes(journal.read_bytes()[:-cut])
    result = resume()
    assert dict(result) == COUNTS and result.stats["map"]["tasks_run"] >= 1


def edit_in_disguise(path, old, new):
    """Change a file but keep its inode, size and modification time."""
    before = os.stat(path)
    text = Path(path).read_text()
    assert old in text and len(old) == len(new)
    while os.stat(path).st_ctime_ns == before.st_ctime_ns:  # The file system's clock is coarse.
        Path(path).write_text(text.replace(old, new))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize(
    "options",
    [{"reducers": 2}, {"partitioner": "range"}, {"encoding": "latin-1"}, {"no_combiner": True}],
    ids=str,
)
def test_an_option_that_shapes_runs_makes_work_stale(options):
    fail_at("reducer 1")
    result = resume(**options)
    assert dict(result) == COUNTS and reused(result.stats) == (0, 0)


LOADED = """
import dataclasses, enum, logging, os, re
from pathlib import Path
import spillmr
import eager

log = logging.getLogger("job")
WORD = re.compile(r"\\w+")
STOP = {"the", "a", "an", "of", "and", "or"}

class Kind(enum.Enum):
    SHORT = "short"
    LONG = "long"

KINDS = {Kind.SHORT, Kind.LONG}

@dataclasses.dataclass(frozen=True)
class Rule:
    kind: Kind = Kind.SHORT
    tags: frozenset = frozenset({"x", "y", "z"})

RULES = {Rule(), Rule(Kind.LONG)}

class Tagged(spillmr.Job):
    tag: str = "p1"
    lookup: Path = Path("lookup.txt")
    depends_on = ["extra"]

    def mapper(self, path, line):
        import lazy
        log.debug("%s %s", KINDS, RULES)
        if WORD.match(line)[0] not in STOP and line not in {"b", "c", "d"}:
            files = self.lookup.read_text(), Path("extra/linked/file.txt").read_text()
            yield " ".join(["j1", eager.tag(), lazy.TAG, self.tag, *files, line]), 1

    def reducer(self, key, ones):
        if "FAIL" in os.environ:
            raise RuntimeError("failing")
        yield key, sum(ones)
"""
FROM_PYTHON = """
import sys, spillmr, loaded
spillmr.run(loaded.Tagged(tag=sys.argv[1]), "in.txt", output="out", resume=True, reducers=1)
"""
CHANGES = {
    "job file": ("loaded.py", "j1", "j2"),
    "module": ("eager.py", "e1", "e2"),
    "lazy module": ("lazy.py", "l1", "l2"),
    "Path field": ("lookup.txt", "f1", "f2"),
    "depends_on": ("linked/file.txt", "d1", "d2"),
    "input": ("in.txt", "i1", "i2"),
}


def from_the_command_line(tag, environment):
    options = ["--tag", tag, "-o", "out", "--resume", "--reducers", "1"]
    return cli("run", "loaded.py", "in.txt", *options, env=environment, code=None)


def from_python(tag, environment):
    command = [sys.executable, "-c", FROM_PYTHON, tag]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)


@pytest.mark.parametrize(
    ("start", "change"),
    [
        *((from_the_command_line, change) for change in (None, "parameter", *CHANGES)),
        *((from_python, change) for change in (None, "job file", "module", "lazy module")),
    ],
)
def test_work_is_reused_in_another_process_only_if_nothing_changed(start, change, monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    write("loaded.py", LOADED)
    write("eager.py", "def tag():\n    return 'e1'\n")
    write("lazy.py", "TAG = 'l1'\n")
    write("lookup.txt", "f1")
    write("linked/file.txt", "d1")
    os.mkdir("extra")
    os.symlink("../linked", "extra/linked")
    write("in.txt", "i1\n")
    assert "failing" in start("p1", os.environ | {"FAIL": "", "PYTHONHASHSEED": "1"}).stderr

    key, tag = "j1 e1 l1 p1 f1 d1 i1", "p2" if change == "parameter" else "p1"
    if change in CHANGES:
        edit_in_disguise(*CHANGES[change])
        key = key.replace(*CHANGES[change][1:])
    assert start(tag, os.environ | {"PYTHONHASHSEED": "2"}).stderr == ""
    result = spillmr.open_result("out")
    assert dict(result) == {key.replace("p1", tag): 1}
    assert result.stats["map"]["tasks_reused"] == (change is None)


def test_a_module_edited_while_its_old_text_runs_is_stale():
    write("lazy.py", "TAG = 'old'\n")
    write(
        "editing.py",
        "import os, spillmr\n"
        "class Editing(spillmr.Job):\n"
        "    def mapper(self, path, line):\n"
        "        import lazy\n"
        "        with open('lazy.py', 'w') as file:\n"
        "            file.write('TAG = \"newer\"')\n"
        "        yield lazy.TAG, 1\n",
    )
    arguments = ["run", "editing.py", write("one.txt", "a\n"), "-o", "out", "--incremental"]
    cli(*arguments)
    cli(*arguments)
    assert list(spillmr.open_result("out")) == [("newer", 1)]
