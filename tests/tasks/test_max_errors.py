"""`--max-errors`: a skipped record is listed, and contributes nothing."""

import os
from pathlib import Path

import pytest

import spillmr
from spillmr.engine.stage_run import StageRun
from spillmr.errors import InputError, JobError, OutputError
from spillmr.results.publishing.destination import Destination
from tests.running import run, write
from tests.support import cli

BAD_LINES = [7, 400, 401, 950]
GOOD = [n for n in range(1, 1001) if n not in BAD_LINES]
EXPECTED = {"seen": len(GOOD), "total": sum(GOOD)}


class Total(spillmr.Job):
    reducer = spillmr.Sum()

    def mapper(self, path, line):
        self.count("lines")
        yield "seen", 1
        if line == os.environ.get("FAIL_AT"):
            raise RuntimeError("failing")
        if line == os.environ.get("DIE_AT") and not os.path.exists("died"):
            Path("died").touch()
            os.kill(os.getpid(), 9)
        yield "total", int(line)


@pytest.fixture(autouse=True)
def numbers(private_directories):
    write("in.txt", "".join("n/a\n" if n in BAD_LINES else f"{n}\n" for n in range(1, 1001)))


def total(**options):
    return run(Total, "in.txt", **{"output": "out", "split_size": "1K", "max_errors": 4} | options)


def assert_exact(result):
    assert dict(result) == EXPECTED
    assert result.stats["counters"] == {"lines": len(GOOD)}
    assert (result.stats["map"]["keys_total"], result.stats["map"]["keys_failed"]) == (1000, 4)
    assert [(each["file"], each["line"]) for each in result.skipped] == [
        ("in.txt", line) for line in BAD_LINES
    ]
    assert all("'n/a'" in each["cause"] for each in result.skipped)


def test_skipped_records_are_listed_and_leave_no_trace(capsys):
    assert_exact(total())
    assert capsys.readouterr().err == "spillmr: skipped 4 bad records; see out/_skipped.jsonl\n"


def test_without_a_result_directory_they_are_listed_on_standard_error(capsys):
    total(output="a.tsv")
    lines = capsys.readouterr().err.splitlines()
    assert [line.split(":")[0] for line in lines[1:]] == [f"  in.txt, line {n}" for n in BAD_LINES]


def test_the_limit_is_for_all_tasks_together():
    with pytest.raises(InputError, match=r"(?s)in.txt, line 950.*--max-errors 3"):
        total(max_errors=3)
    assert os.listdir() == ["in.txt"]


def test_other_exceptions_are_never_skipped(monkeypatch):
    monkeypatch.setenv("FAIL_AT", "500")
    with pytest.raises(JobError, match="line 500"):
        total(max_errors=100)


def test_counts_are_exact_when_a_worker_dies(monkeypatch):
    monkeypatch.setenv("DIE_AT", "402")
    result = total(scheduler="cpu_parallel")
    assert_exact(result)
    assert result.stats["map"]["tasks_retried"] == 1


def test_a_run_that_met_too_many_resumes_with_a_higher_limit():
    with pytest.raises(InputError):
        total(max_errors=2, resume=True)
    result = total(resume=True)
    assert_exact(result)
    assert result.stats["map"]["tasks_reused"] == 2


def test_a_lower_limit_holds_for_a_result_that_is_up_to_date():
    total(incremental=True)
    with pytest.raises(InputError, match="--max-errors 3"):
        total(incremental=True, max_errors=3)


def test_a_lower_limit_holds_for_a_finished_step(monkeypatch):
    def fail(*_):
        raise OutputError("cannot publish")

    with monkeypatch.context() as patch, pytest.raises(OutputError):
        patch.setattr(Destination, "publish", fail)
        total(resume=True)
    with pytest.raises(InputError, match="--max-errors 3"):
        total(resume=True, max_errors=3)


def test_an_input_of_only_bad_records_does_not_replace_a_result():
    total()
    write("in.txt", "n/a\n")
    with pytest.raises(InputError, match=r"no records but skipped ones.*in\.txt, line 1"):
        total(overwrite=True)
    assert dict(spillmr.open_result("out")) == EXPECTED


def test_a_line_that_cannot_be_decoded_is_skipped_with_exit_code_0():
    done = cli("run", "wordcount", write("a.txt", b"one\ncaf\xe9 two\none\n"), "--max-errors", 1)
    assert done.stdout == "one\t2\n"
    assert "a.txt, line 2" in done.stderr


def test_many_are_listed_in_order_whoever_rejected_them(monkeypatch):
    monkeypatch.setattr("spillmr.system.tuning.SKIPPED_SORTED_IN_MEMORY", 100_000)
    monkeypatch.setattr("spillmr.system.tuning.SKIPPED_ORIGINS_AT_ONCE", 3)
    lines = b"1\nn/a\n\xff\n" * 4000
    files = [write("z.txt", lines), write("a.txt", lines)]
    result = run(Total, files, output="out", split_size="16K", max_errors=16_000)
    assert dict(result) == {"seen": 8000, "total": 8000}
    bad = [n for n in range(1, 12_001) if n % 3 != 1]
    listed = [(each["file"], each["line"]) for each in result.skipped]
    assert listed == [(name, n) for name in ("z.txt", "a.txt") for n in bad]


@pytest.mark.parametrize("finished", [False, True])
def test_a_kept_list_of_skipped_records_that_was_damaged_is_made_again(monkeypatch, finished):
    def fail(*_):
        raise OutputError("cannot go on")

    with monkeypatch.context() as patch, pytest.raises(OutputError):
        patch.setattr(*((Destination, "publish") if finished else (StageRun, "reduce")), fail)
        total(resume=True)
    next(Path().rglob("skipped-*")).write_bytes(b"")
    assert_exact(total(resume=True))
