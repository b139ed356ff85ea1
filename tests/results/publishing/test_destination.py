"""Publishing: what may be replaced, and that the old or the new result is always there."""

import os
import stat
import subprocess
import sys
from pathlib import Path

import pytest

import spillmr
from spillmr.errors import InputError, OutputError, UsageError
from spillmr.system import fs
from tests.engine.faults import contents
from tests.running import run, write
from tests.support import cli

KILLED_BETWEEN_RENAMES = """
import os, spillmr
from spillmr.system import fs

def rename(old, new, rename=os.rename):
    rename(old, new)
    if new.endswith("previous"):
        os.kill(os.getpid(), 9)

fs.exchange, os.rename = lambda *_: False, rename
spillmr.run("wordcount", "new.txt", output="out", overwrite=True, scheduler="sequential")
"""


@pytest.fixture(autouse=True)
def yesterday(private_directories):
    write("new.txt", "new\n")
    run("wordcount", write("old.txt", "old\n"), output="out", reducers=8)


def replace(inputs="new.txt", job="wordcount", **options):
    return run(job, inputs, **{"output": "out", "overwrite": True} | options)


def words():
    return [word for word, _ in spillmr.open_result("out")]


@pytest.mark.parametrize("can_exchange", [True, False])
def test_eight_parts_are_replaced_by_two(monkeypatch, can_exchange):
    if not can_exchange:
        monkeypatch.setattr(fs, "exchange", lambda *_: False)
    replace()
    assert words() == ["new"]
    assert sorted(Path("out").glob("part-*")) == [Path(f"out/part-0000{n}.tsv") for n in (0, 1)]
    assert not os.path.exists(".spillmr")


def test_incremental_state_keeps_no_copy_of_the_old_result(monkeypatch):
    monkeypatch.setattr(fs, "exchange", lambda *_: False)
    replace(incremental=True)
    assert not list(Path(".spillmr").rglob("part*.*"))


@pytest.mark.parametrize("made_again", [False, True])
def test_the_next_run_undoes_a_swap_that_was_killed_half_way(made_again):
    killed = subprocess.run([sys.executable, "-c", KILLED_BETWEEN_RENAMES], check=False)
    assert killed.returncode == -9 and not os.path.exists("out")
    if made_again:
        os.mkdir("out")
    with pytest.raises(InputError):
        replace("missing.txt")
    assert words() == ["old"]
    assert not os.path.exists(".spillmr")


@pytest.mark.parametrize("incremental", [False, True])
def test_a_swap_that_fails_half_way_is_undone_at_once(monkeypatch, incremental):
    def rename(old, new, rename=os.rename):
        if old.endswith("staged"):
            raise OSError(5, "Input/output error")
        rename(old, new)

    monkeypatch.setattr(fs, "exchange", lambda *_: False)
    monkeypatch.setattr(os, "rename", rename)
    with pytest.raises(OutputError):
        replace(incremental=incremental)
    assert words() == ["old"]


@pytest.mark.parametrize("output", ["out", "out.csv", "out.parquet"])
def test_everything_is_on_the_disk_before_it_is_published(monkeypatch, output):
    synced = {}

    def fsync(descriptor):
        published = os.path.exists(output) and not os.path.exists(f"{output}/part-00007.tsv")
        synced[os.fstat(descriptor).st_ino] = "after" if published else "before"

    monkeypatch.setattr(os, "fsync", fsync)
    replace(output=output)
    paths = [Path(output), *Path(output).rglob("*")]
    assert {synced.get(path.stat().st_ino) for path in paths} == {"before"}
    assert synced[os.stat(".").st_ino] == "after"


@pytest.mark.parametrize(
    ("output", "added"),
    [
        ("mine", "mine/notes.txt"),
        ("mine", "mine/_manifest.json"),
        ("mine", "mine"),
        ("mine.csv", "mine.csv/notes.txt"),
        ("out", "out/notes.txt"),
        ("out", "out/.hidden"),
        ("out", "out/part-00008.tsv"),
        ("out", "out/_index/notes.txt"),
        ("out", "out/more/notes.txt"),
        ("out", "out/.DS_Store/notes.txt"),
        ("out", "out/.nfs-notes"),
        ("out", "out/notes.crc"),
    ],
)
def test_the_user_s_own_files_are_never_overwritten(output, added):
    write(added, "{}")
    before = contents(".")
    with pytest.raises(UsageError):
        replace(output=output)
    assert contents(".") == before


LITTER = [".DS_Store", "._part-00000.tsv", "Thumbs.db", "Desktop.ini", ".nfs00a1", "._SUCCESS.crc"]


def test_what_other_programs_leave_behind_is_not_in_the_way():
    for name in [*LITTER, "_index/.DS_Store", "_index/.part-00000.idx.crc"]:
        write(f"out/{name}", "x")
    cli("verify", "out")
    replace()
    assert words() == ["new"] and not set(LITTER) & set(os.listdir("out"))


def test_a_directory_with_nothing_else_in_it_is_empty():
    write("made/.DS_Store", "x")
    assert list(replace(output="made", overwrite=False)) == [("new", 1)]


def test_a_file_added_while_the_job_runs_is_not_lost():
    class Meddling(spillmr.Job):
        def mapper(self, path, line):
            yield write("out/notes.txt", "mine"), 1

    with pytest.raises(UsageError, match=r"notes\.txt"):
        replace(job=Meddling)
    assert Path("out/notes.txt").read_text() == "mine"


@pytest.mark.parametrize(
    "options",
    [
        {"inputs": "out"},
        {"inputs": "out/part-00000.tsv"},
        {"inputs": "new.txt", "output": "new.txt"},
        {"inputs": ".", "output": "new.txt"},
        {"output": "."},
        {"scratch": "out/scratch"},
    ],
    ids=str,
)
def test_an_input_scratch_or_the_working_directory_is_never_replaced(options):
    names, before = sorted(Path().rglob("*")), contents(".")
    with pytest.raises(UsageError):
        replace(**options)
    assert sorted(Path().rglob("*")) == names and contents(".") == before


def test_an_empty_input_replaces_a_result_only_when_allowed():
    with pytest.raises(InputError, match="--allow-empty"):
        replace(write("empty.txt", ""))
    assert words() == ["old"]
    assert list(replace("empty.txt", allow_empty=True)) == []


def test_an_empty_directory_needs_no_overwrite():
    os.mkdir("made")
    assert list(replace(output="made", overwrite=False)) == [("new", 1)]


def test_a_link_to_the_result_and_its_mode_are_kept():
    os.symlink("out", "latest")
    os.chmod("out", 0o750)
    replace(output="latest")
    assert os.path.islink("latest") and words() == ["new"]
    assert stat.S_IMODE(os.stat("out").st_mode) == 0o750
