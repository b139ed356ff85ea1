"""`--timeout` and `--task-timeout`, and the processes that a run leaves: none."""

import os
import re
import select
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import pytest

import spillmr
from spillmr.schedulers import watchdog
from spillmr.system.units import format_duration, parse_duration
from tests.engine.faults import COUNTS, LATE, RUN, contents, with_fault, write_job
from tests.running import run, write
from tests.support import SPILLMR, cli


@pytest.fixture(autouse=True)
def job(private_directories):
    write_job()


@pytest.mark.parametrize("scheduler", ["cpu_parallel", "sequential"])
@pytest.mark.parametrize("limit", ["--timeout", "--task-timeout"])
def test_a_hung_task_is_named_with_its_stack_and_its_run_can_be_resumed(limit, scheduler):
    old = contents(run("wordcount", "job.py", output="out"))
    command = [*RUN, "-o", "out", "--overwrite", "--resume", "--scheduler", scheduler]
    errors = cli(*command, limit, "3s", env=with_fault(f"stall at {LATE}"), code=1).stderr
    assert f"passed {limit} 3s" in errors
    assert re.search(r"map task \d+ \(in.txt, from byte \d+\)", errors)
    assert re.search(r'job.py", line \d+, in mapper\n +cue\(line\)\n(?s:.*)in stall\n', errors)
    assert "finished work is kept" in errors and "spillmr/tasks" not in errors
    assert contents("out") == old
    cli(*command, limit, "2h")
    result = spillmr.open_result("out")
    assert dict(result) == COUNTS and result.stats["map"]["tasks_reused"] > 5


HUNG = """
import re, time, spillmr
def hang():
    while True:
        try:
            {}
        except Exception:
            pass
class Hung(spillmr.Job):
    def mapper(self, path, line): yield line, 1
    def {}: hang()
"""


@pytest.mark.parametrize(
    ("member", "limit", "where"),
    [
        ("setup(self)", "--task-timeout", "map task 0"),
        ("teardown(self)", "--task-timeout", "teardown()"),
        ("reducer(self, key, values)", "--task-timeout", "reduce task 0"),
        ("prepare(self, files, options)", "--timeout", "the main process"),
        ("deliver(self, pairs)", "--timeout", "the main process"),
    ],
)
def test_any_of_the_job_s_code_may_be_what_hangs(member, limit, where):
    write("hung.py", HUNG.format("time.sleep(1000)", member))
    errors = cli("run", "hung.py", "in.txt", "-o", "out", "--workers", 1, limit, 2, code=1).stderr
    assert where in errors and f"in {member.partition('(')[0]}\n" in errors
    assert not os.path.exists("out") and not os.path.exists(".spillmr")


def test_a_call_that_holds_the_interpreter_s_lock_still_shows_its_stack():
    write("hung.py", HUNG.format("sum(range(10**15))", "setup(self)"))
    errors = cli("run", "hung.py", "in.txt", "--task-timeout", "1s", code=1).stderr
    assert "sum(range(10**15))" in errors


def test_a_silent_pipe_meets_the_run_s_limit_but_is_no_task_s_fault():
    reading, writing = os.pipe()
    os.write(writing, b"a\n")
    limits = ["--task-timeout", "1s", "--timeout", "2s"]
    errors = cli("run", "wordcount", "in.txt", "-", *limits, stdin=reading, code=1).stderr
    assert "the run passed --timeout 2s" in errors
    os.close(reading)
    os.close(writing)


class Beating(spillmr.Job):
    def mapper(self, path, line):
        while True:
            Path("beat").write_text(str(time.monotonic()))
            time.sleep(0.01)


@pytest.mark.parametrize("scheduler", ["cpu_parallel", "sequential", ThreadPoolExecutor(2)])
def test_a_limit_from_python_ends_the_task_and_leaves_the_caller_s_alarm(scheduler):
    handler = signal.getsignal(signal.SIGALRM)
    with pytest.raises(spillmr.TimeLimitError, match=r"(?s)--task-timeout 1s.*in mapper"):
        spillmr.run(Beating, "in.txt", scheduler=scheduler, task_timeout=timedelta(seconds=1))
    os.remove("beat")
    time.sleep(0.1)
    assert not os.path.exists("beat")
    assert signal.getsignal(signal.SIGALRM) is handler


def test_a_stalled_task_is_logged(monkeypatch, capsys):
    class Slow(spillmr.Job):
        def mapper(self, path, line):
            deadline = time.monotonic() + 60
            while "stalled" not in log[0] and time.monotonic() < deadline:
                threading.Event().wait(0.02)
                log[0] += capsys.readouterr().err
            yield line, 1

    log = [""]
    monkeypatch.setattr(watchdog, "STALL_SECONDS", 0.3)
    spillmr.run(Slow, write("a", "a\n"), scheduler=ThreadPoolExecutor(1), verbose=True)
    assert re.search(r"map task 0 \(a\): stalled, no progress .*, in \w+ \(.*\.py, line", log[0])


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90s", 90), ("20m", 1200), ("2H", 7200), ("1.5h", 5400), ("1h 30m", 5400), ("45", 45)],
)
def test_durations(text, seconds):
    assert parse_duration(text, "") == seconds == parse_duration(format_duration(seconds), "")


@pytest.mark.parametrize("text", ["0", "-1s", "soon", "5ms", "1 2", "inf", ""])
def test_a_bad_duration_is_a_usage_error(text):
    with pytest.raises(spillmr.UsageError, match="--timeout takes a duration such as 90s"):
        spillmr.run("wordcount", "in.txt", timeout=text)


PARENT = """
import concurrent.futures, os, subprocess, time, spillmr

def start_children(job):
    alive = os.open("alive", os.O_WRONLY)
    subprocess.Popen(["sleep", "1000"], pass_fds=[alive], start_new_session=True, env={})
    job.alive = alive

class Parent(spillmr.Job):
    ending: str

    def prepare(self, files, options):
        start_children(self)

    def setup(self):
        start_children(self)
        self.pool = concurrent.futures.ProcessPoolExecutor(1)
        self.pool.submit(abs, 1).result()

    def mapper(self, path, line):
        os.write(self.alive, b"up")
        if self.ending == "fail":
            raise RuntimeError
        time.sleep(1000 * self.ending.startswith("SIG"))
        yield line, 1
"""


@pytest.mark.skipif(not os.path.exists("/proc/self/limits"), reason="needs Linux")
@pytest.mark.parametrize("ending", ["succeed", "fail", "SIGTERM", "SIGKILL"])
def test_no_process_of_the_job_s_outlives_the_run(ending):
    """They all hold a named pipe open, so it ends when the last of them has."""
    os.mkfifo("alive")
    alive = os.open("alive", os.O_RDONLY | os.O_NONBLOCK)
    arguments = ["run", write("parent.py", PARENT), write("a", "a\n"), "--ending", ending]
    with subprocess.Popen([*SPILLMR, *arguments, "--reducers", "1"]) as started:
        assert select.select([alive], [], [], 60)[0] and os.read(alive, 2) == b"up"
        if ending.startswith("SIG"):
            started.send_signal(getattr(signal, ending))
    assert select.select([alive], [], [], 30 * (ending == "SIGKILL"))[0]
    assert os.read(alive, 2) == b""
    os.close(alive)
