"""Inputs that change after they were listed."""

import gzip
import os
import subprocess
import threading
import time
from pathlib import Path

import pytest

import spillmr
from spillmr.builtins import WordCount
from spillmr.errors import InputError
from spillmr.inputs import changes
from spillmr.inputs.batch import ReadRequest
from spillmr.inputs.paths import Lister
from spillmr.inputs.reading import Reading
from spillmr.inputs.records import read_batches
from spillmr.inputs.splits import Limits, Split
from spillmr.system import local_files
from tests.inputs.support import Records, records
from tests.running import rows_of, run, write, write_table
from tests.support import SPILLMR

LINES = 5000
OLD = "old\n" * LINES


def append(path, data):
    with open(path, "ab") as file:
        file.write(data.encode() if isinstance(data, str) else data)


def edit_middle():
    with open("t", "r+b") as file:
        file.seek(len(OLD) // 2)
        file.write(b"new")


def make_again():
    os.remove("t")
    write("t", "six\n" * 2 * LINES)


def copy_and_truncate():
    """Its writer goes on at the old offset, which leaves a hole."""
    with open("t", "wb") as file:
        file.seek(len(OLD))
        file.write(b"new\n")


REWRITES = {
    "same size": lambda: write("t", "new\n" * LINES),
    "larger": lambda: write("t", "newer\n" * LINES),
    "same start": lambda: write("t", OLD[:-4] + "new\n" * 2),
    "edited": edit_middle,
    "made again": make_again,
    "truncated": copy_and_truncate,
}
HARMLESS = {
    "grown": lambda: append("t", "more\n"),
    "chmod": lambda: os.chmod("t", 0o600),
    "linked": lambda: os.link("t", "u"),
}


@pytest.fixture(params=["whole", "ends"])
def sampled(request, monkeypatch):
    if request.param == "ends":
        monkeypatch.setattr(changes, "_HASHED_WHOLE", 0)
    os.utime(write("t", OLD), (1e9, 1e9))
    return request.param


def after_listing(change, base=Records):
    class Meddling(base):
        def prepare(self, files, options):
            super().prepare(files, options)
            change()

    return Meddling


def at_first_record(change):
    pending = [change]

    class Meddling(spillmr.Job):
        def mapper(self, path, record):
            while pending:
                pending.pop()()
            yield 0, record

    return Meddling


def listed(path, **reading):
    return Lister(False, None, []).files(path, Reading(directory=os.getcwd(), **reading))


@pytest.mark.parametrize(("when", "split_size"), [(after_listing, None), (at_first_record, "4K")])
@pytest.mark.parametrize("change", REWRITES)
def test_a_rewritten_file_fails_the_job(sampled, change, split_size, when):
    with pytest.raises(InputError, match=r"t was re(written|placed).* while the job was running"):
        run(when(REWRITES[change]), "t", split_size=split_size, output="out", workers=1)
    assert not os.path.exists("out")


@pytest.mark.parametrize("change", REWRITES)
def test_the_last_look_finds_a_file_rewritten_after_it_was_read(sampled, change):
    files = listed("t")
    REWRITES[change]()
    with pytest.raises(InputError, match=r"t was re(written|placed)"):
        changes.check_unchanged(files)


@pytest.mark.parametrize("change", HARMLESS)
def test_a_file_whose_listed_bytes_stand_is_read(sampled, change):
    files = listed("t")
    assert records("t", job=at_first_record(HARMLESS[change]), split_size="4K") == ["old"] * LINES
    changes.check_unchanged(files)
    os.remove("t")
    changes.check_unchanged(files)


def test_a_touch_is_harmless_only_in_a_file_that_was_hashed_whole(sampled):
    job = after_listing(Path("t").touch)
    if sampled == "whole":
        assert records("t", job=job) == ["old"] * LINES
    else:
        with pytest.raises(InputError, match="t was rewritten or touched"):
            records("t", job=job)


@pytest.mark.parametrize(
    ("name", "when"),
    [("t.gz", after_listing), ("t.parquet", after_listing), ("t.parquet", at_first_record)],
)
def test_a_rewritten_packed_file_is_not_called_damaged(name, when):
    def save(word, rows):
        if name == "t.gz":
            return write(name, gzip.compress(f"{word}\n".encode() * rows, 0))
        return write_table(name, ["w"], [(f"{word}{n}",) for n in range(rows)])

    form = "parquet" if name == "t.parquet" else "lines"
    with pytest.raises(InputError, match=f"^{name} was rewritten while"):
        records(save("old", 500), job=when(lambda: save("newer", 900)), input_format=form)


def test_a_compressed_file_may_gain_a_member():
    job = after_listing(lambda: append("t.gz", gzip.compress(b"two\n")))
    assert records(write("t.gz", gzip.compress(b"one\n")), job=job) == ["one"]


@pytest.mark.parametrize(
    ("form", "before", "added", "expected"),
    [
        ("lines", "one\nha", "lf\n", ["one"]),
        ("lines", "one\nha", "l", ["one"]),
        ("lines", "one\ntwo", "\nthree", ["one", "two"]),
        ("lines", "one\r\ntwo", "\r\n", ["one", "two"]),
        ("lines", "one\rtwo\r", "three", ["one", "two"]),
        ("lines", "one\ntwo", "", ["one", "two"]),
        ("lines", "ha", "lf\n", []),
        ("bytes", "one\nha\r", "lf\n", [b"one"]),
        ("files", "one\nha", "lf\n", ["one\n"]),
        ("jsonl", '{"n": 1}\n{"n', '": 2}\n', [{"n": 1}]),
        ("csv", "n\n1\n2", "00\n", [{"n": "1"}]),
        ("csv", 'n\n1\n"a\n', 'b"\n', [{"n": "1"}]),
        ("csv", 'n\n1\n"a', '\nb"\n', [{"n": "1"}]),
    ],
)
def test_a_half_written_last_record_is_left_out_at_any_cut(form, before, added, expected):
    for cut in range(1, len(before) + 1):
        (file,) = listed(write("t", before), format=form)
        append("t", added)
        edges = [(0, cut), (cut, file.size)] if file.can_be_cut else [(0, file.size)]
        splits = [Split(file, start, end) for start, end in edges if start < end]
        batches = read_batches(splits, ReadRequest(False, Limits(1000, 1000), None))
        assert [record for batch, _ in batches for record in batch.records] == expected


def test_a_line_finished_while_those_before_it_are_mapped_is_left_out():
    job = at_first_record(lambda: append("t", "lf\n"))
    assert records(write("t", "one\nha"), job=job) == ["one"]


@pytest.mark.parametrize(("encoding", "missing"), [("utf-8", 2), ("utf-16", 3)])
def test_wordcount_leaves_out_a_line_caught_inside_a_character(encoding, missing):
    data = "one\nhalf é\n".encode(encoding)
    job = after_listing(lambda: append("t", data[-missing:]), WordCount)
    assert rows_of(job, write("t", data[:-missing]), encoding=encoding) == [("one", 1)]


def test_a_writer_that_pauses_inside_a_line_is_waited_for(monkeypatch):
    monkeypatch.setattr(local_files, "_QUIET_SECONDS", 60)
    with open("t", "wb", buffering=0) as log:
        log.write(b"one\nha")
        writer = threading.Timer(0.2, log.write, [b"lf\n"])
        assert records("t", job=at_first_record(writer.start)) == ["one"]
        writer.join()


def test_a_file_left_open_still_gives_its_last_line(monkeypatch):
    monkeypatch.setattr(local_files, "_QUIET_SECONDS", 0.2)
    with open("t", "wb", buffering=0) as file:
        file.write(b"one\ntwo")
        assert records("t") == ["one", "two"]


WAITING_JOB = """
import os, time, spillmr

class Waiting(spillmr.Job):
    reducer = spillmr.Count()

    def mapper(self, path, line):
        while not os.path.exists("go"):
            open("started", "w").close()
            time.sleep(0.01)
        yield line, 1
"""


def test_workers_notice_a_rewrite_and_yesterday_s_result_stays():
    run("wordcount", write("t", OLD), output="out")
    arguments = ["run", write("job.py", WAITING_JOB), "t", "-o", "out", "--overwrite"]
    with subprocess.Popen([*SPILLMR, *arguments, "--split-size", "4K"], stderr=-1) as job:
        while not os.path.exists("started") and job.poll() is None:
            time.sleep(0.01)
        REWRITES["larger"]()
        write("go", "")
        assert b"t was rewritten while" in job.communicate()[1] and job.returncode == 1
    assert list(spillmr.open_result("out")) == [("old", LINES)]
