"""What happens to real processes under real signals and limits."""

import os
import re
import resource
import signal
import stat
import subprocess
import sys
import time
import weakref
from functools import partial
from pathlib import Path

import pytest

import spillmr
from spillmr.engine.phase import Phase
from tests.engine.faults import (
    COUNTS,
    LATE,
    LINES,
    RUN,
    contents,
    errors_once_all_have_ended,
    stalled,
    with_fault,
    write_job,
)
from tests.running import run, write
from tests.support import cli

REPLACE = ["-o", "out", "--overwrite"]
BULKY = """
import hashlib, spillmr

class SmallRunsAndALargeResult(spillmr.Job):
    def mapper(self, path, line):
        yield line, 0

    def reducer(self, line, _):
        yield line, hashlib.shake_128(line.encode()).hexdigest(300)
"""


@pytest.fixture(autouse=True)
def job(private_directories):
    write_job()


@pytest.fixture
def old_result():
    """Yesterday's result, which must be as it was when the test ends."""
    run("wordcount", write("old.txt", "yesterday\n"), output="out")
    before = contents("out")
    yield
    assert contents("out") == before


def limited(which, limit):
    return {"preexec_fn": partial(resource.setrlimit, which, (limit, limit))}


def no_scratch():
    return not os.path.exists(".spillmr")


@pytest.mark.parametrize("moment", [LATE, "reducing w5"])
def test_a_killed_worker_s_task_is_retried_and_counted_once(moment):
    cli(*RUN, "-o", "out", env=with_fault(f"die_once at {moment}"))
    result = spillmr.open_result("out")
    assert dict(result) == COUNTS
    assert result.stats["counters"] == {"lines": len(LINES), "words": len(COUNTS)}
    assert result.stats["map"]["tasks_retried"] + result.stats["reduce"]["tasks_retried"] == 1
    assert no_scratch()


def test_a_task_that_always_dies_fails_naming_the_signal(old_result):
    ignore_children = partial(signal.signal, signal.SIGCHLD, signal.SIG_IGN)  # As some parents do.
    done = cli(*RUN, *REPLACE, env=with_fault(f"die at {LATE}"), code=1, preexec_fn=ignore_children)
    assert "SIGKILL" in done.stderr and "in.txt, from byte" in done.stderr
    assert Path("attempts").read_text().count("attempt") == 3
    assert no_scratch()


def test_a_worker_that_dies_in_teardown_fails_the_job():
    Path("in.txt").write_text("a\n")
    Path("job.py").write_text(
        "import os, spillmr\n"
        "class Job(spillmr.Job):\n"
        "    def mapper(self, path, line): yield line, 1\n"
        "    def teardown(self): os._exit(9)\n"
    )
    done = cli("run", "job.py", "in.txt", "-o", "out", code=1)
    assert "teardown() did not finish" in done.stderr and "status 9" in done.stderr
    assert not Path("out").exists()


def test_progress_moves_while_a_reducer_works_through_one_batch(monkeypatch):
    class Each(spillmr.Job):
        def mapper(self, path, line):
            yield line, 1

        def reducer(self, key, values):
            yield key, sum(values)

    seen = []
    progressed = lambda self, task, done: seen.append((task.name, done))  # noqa: E731
    monkeypatch.setattr(Phase, "progressed", progressed)
    Path("in.txt").write_text("".join(f"{n}\n" for n in range(1000)))
    spillmr.run(Each(), "in.txt", scheduler="sequential", reducers=1)
    fractions = [done for name, done in seen if name.startswith("reduce")]
    assert fractions == sorted(fractions) and sum(0 < done < 0.5 for done in fractions) >= 2


def test_a_worker_that_exits_with_status_0_has_not_finished(old_result):
    done = cli(*RUN, *REPLACE, env=with_fault(f"vanish at {LATE}"), code=1)
    assert "exited with status 0" in done.stderr


@pytest.mark.parametrize(
    ("fault", "where", "shown"),
    [
        (f"unpicklable at {LATE}", "in.txt, line 901", "Unpicklable: cannot travel"),
        (f"exit at {LATE}", "in.txt, line 901", "SystemExit"),
        ("exit at reducing w5", "'w5'", "SystemExit"),
    ],
)
def test_any_exception_exits_1_with_the_job_s_own_traceback(old_result, fault, where, shown):
    errors = cli(*RUN, *REPLACE, env=with_fault(fault), code=1).stderr
    assert where in errors and shown in errors
    files = [line for line in errors.splitlines() if line.startswith("  File ")]
    assert files and all("job.py" in line for line in files)
    assert no_scratch()


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_end_with_a_killed_main_process_and_the_next_run_clears_up(method, monkeypatch):
    monkeypatch.setenv("SPILLMR_START_METHOD", method)
    old = contents(run("wordcount", "job.py", output="out"))
    with stalled(*REPLACE) as victim:
        victim.kill()
        errors_once_all_have_ended(victim)
    assert contents("out") == old
    assert list(Path(".spillmr").glob("*/runs/spill-*"))
    assert dict(run("job.py", "in.txt", output="out", overwrite=True)) == COUNTS
    assert no_scratch()


@pytest.mark.parametrize(
    ("send", "number"),
    [
        (os.killpg, signal.SIGINT),  # Ctrl-C
        (os.kill, signal.SIGTERM),
        (os.killpg, signal.SIGTERM),  # systemctl stop
        (os.kill, signal.SIGHUP),
    ],
)
def test_a_stop_signal_ends_the_run_silently(old_result, send, number):
    with stalled(*REPLACE, preexec_fn=partial(signal.signal, number, signal.SIG_DFL)) as victim:
        send(victim.pid, number)
        assert errors_once_all_have_ended(victim) == ""
    assert victim.returncode == 128 + number
    assert no_scratch()


def test_two_stop_signals_at_once_are_as_silent_as_one(old_result):
    with stalled(*REPLACE) as victim:
        for number in (signal.SIGSTOP, signal.SIGINT, signal.SIGTERM, signal.SIGCONT):
            victim.send_signal(number)
        assert errors_once_all_have_ended(victim) == ""
    assert victim.returncode in (128 + signal.SIGINT, 128 + signal.SIGTERM)
    assert no_scratch()


def test_a_stop_signal_works_even_if_the_job_swallows_it(old_result):
    fault = f"stall_and_swallow at {LATE}"
    with stalled(*REPLACE, "--scheduler", "sequential", fault=fault) as victim:
        victim.terminate()
        errors_once_all_have_ended(victim)
    assert victim.returncode == 128 + signal.SIGTERM


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_finished_tasks_survive_a_signal_with_resume(number):
    with stalled("-o", "out", "--resume") as victim:
        victim.send_signal(number)
        errors_once_all_have_ended(victim)
    cli(*RUN, "-o", "out", "--resume")
    result = spillmr.open_result("out")
    assert dict(result) == COUNTS
    assert result.stats["counters"]["lines"] == len(LINES)
    assert result.stats["map"]["tasks_reused"] >= result.stats["map"]["tasks"] - 3 > 5
    assert no_scratch()


def test_one_output_has_one_run_but_a_scratch_root_has_many():
    with stalled("-o", "out", "--scratch", "shared") as first:
        spills = set(Path("shared").glob("*/runs/spill-*"))
        os.symlink(".", "alias")
        (holder,) = Path(".spillmr").glob("*/holder")
        os.utime(holder, (0, time.time() - 2 * 3600 - 5 * 60))
        refusal = cli(*RUN, "-o", "alias/out", code=75).stderr
        assert re.search(f"another run .*: process {first.pid} on .*, started 2h 5m", refusal)
        assert dict(run("job.py", "in.txt", output="other", scratch="shared")) == COUNTS
        assert spills and all(path.exists() for path in spills)
        assert first.poll() is None


def test_scratch_is_private_and_lies_where_it_was_asked_to():
    with stalled("-o", "out", "--scratch", "elsewhere", umask=0) as victim:
        workspaces = [*Path(".spillmr").iterdir(), *Path("elsewhere").iterdir()]
        assert [stat.S_IMODE(path.stat().st_mode) for path in workspaces] == [0o700, 0o700]
        assert list(Path("elsewhere").rglob("spill-*"))
        assert not list(Path(".spillmr").rglob("spill-*"))
        victim.terminate()
        errors_once_all_have_ended(victim)
    assert no_scratch() and not os.listdir("elsewhere")


@pytest.mark.parametrize(
    ("limit", "output"),
    [(500, "out"), (100_000, "out"), (250_000, "a.csv"), (250_000, "a.parquet")],
)
def test_a_full_disk_is_named_and_scratch_is_freed(old_result, limit, output):
    """A limit on a file's size stands for the disk, and is met by a run, a part or the one file."""
    write("job.py", BULKY)
    options = ["-o", output, "--overwrite", "--reducers", "4"]
    errors = cli(*RUN, *options, code=1, **limited(resource.RLIMIT_FSIZE, limit)).stderr
    assert f"the disk is full under {Path.cwd() / '.spillmr'}" in errors
    assert "Traceback" not in errors
    assert no_scratch() and not list(Path().glob("a.*"))


def test_a_full_disk_s_message_says_what_is_kept_and_how_to_free_it():
    write("job.py", BULKY)
    limit = limited(resource.RLIMIT_FSIZE, 100_000)
    errors = cli(*RUN, "-o", "out", "--resume", code=1, **limit).stderr
    advice = re.search(r"[\d.]+ KiB of finished work is kept.*: (rm -r .*)", errors)
    assert list(Path(".spillmr").rglob("spill-*"))
    subprocess.run(advice[1], shell=True, check=True)
    assert not os.listdir(".spillmr")


def test_5000_runs_merge_under_a_limit_of_64_open_files():
    lines = [f"{n * 7919 % 50_003:031}\n" for n in range(40_000)]
    write("big.txt", "".join(lines))
    options = ["--split-size", "1K", "--reducers", "4", "--partitioner", "hash", "--memory", "128M"]
    cli("run", "sort", "big.txt", "-o", "out", *options, **limited(resource.RLIMIT_NOFILE, 64))
    shuffle = spillmr.open_result("out").stats["shuffle"]
    assert shuffle["runs"] > 4990 and shuffle["merge_passes"] > 1  # A few runs are empty.
    assert cli("cat", "out").stdout == "".join(sorted(lines))


def test_64_workers_are_fewer_under_a_limit_of_64_open_files():
    options = ["--workers", "64", "--memory", "4G", "-o", "out"]
    cli(*RUN, *options, **limited(resource.RLIMIT_NOFILE, 64))
    result = spillmr.open_result("out")
    assert dict(result) == COUNTS and len(result.parts) == 64
    assert 1 < result.stats["reduce"]["parallel"] < 20


def test_a_byte_flipped_in_a_run_is_a_checksum_error(old_result):
    done = cli(*RUN, *REPLACE, env=with_fault(f"flip_a_run at {LATE}"), code=1)
    assert "checksum" in done.stderr
    assert no_scratch()


def test_a_byte_flipped_in_a_part_is_a_checksum_error():
    part = run("job.py", "in.txt", output="out").parts[0]
    part.write_bytes(part.read_bytes().replace(b"\t1\n", b"\t2\n", 1))
    done = cli("cat", "out", code=1)
    assert "checksum" in done.stderr and "\t2\n" not in done.stdout


def test_prints_go_to_standard_error_when_results_go_to_standard_output():
    done = cli(*RUN, env=with_fault(f"chatter at {LATE}"))
    assert done.stderr == "chatter\n"
    assert done.stdout == "".join(f"{word}\t{n}\n" for word, n in sorted(COUNTS.items()))


@pytest.mark.parametrize("environment", [{}, {"LC_ALL": "C"}])
def test_cron_s_bare_environment_gives_the_same_bytes_in_silence(environment):
    write("in.txt", "café Ünï 日本語\ncafé\n")
    usual = run("job.py", "in.txt", output="usual")
    done = cli(*RUN, "-o", "out", env=environment)
    assert (done.stdout, done.stderr) == ("", "")
    parts = spillmr.open_result("out").parts
    assert [part.read_bytes() for part in parts] == [part.read_bytes() for part in usual.parts]


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["missing.txt", *REPLACE], 1, "cannot read missing.txt"),
        (["latin.txt", *REPLACE], 1, "latin.txt, line 2"),
        (["-o", "out"], 2, "out already exists; pass --overwrite"),
        ([*REPLACE, "--memory", "64M"], 2, "--memory must be at least 128M"),
    ],
)
def test_bad_input_has_its_exit_code_and_loses_nothing(old_result, arguments, code, message):
    write("latin.txt", b"a\ncaf\xe9\n")
    errors = cli(*RUN, *arguments, code=code).stderr
    assert message in errors and "Traceback" not in errors
    assert no_scratch()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_warning_names_the_task_whose_own_code_passed_the_ceiling():
    hoard = "        if line == 'hoard':\n            self.held = b'x' * (170 << 20)\n"
    source = Path("job.py").read_text().replace("        cue(line)\n", hoard)
    write("job.py", source)
    write("more.txt", "a\n" * 100 + "hoard\n")
    errors = cli(*RUN, "more.txt", "-o", "out", "--memory", "160M").stderr
    assert errors.count("over --memory 160") == 1
    assert "map task" in errors and "more.txt" in errors


def test_a_worker_frees_the_job_s_reference_cycles_between_tasks():
    class Cyclic(spillmr.Job):
        reducer = spillmr.Max()

        def setup(self):
            self.alive = weakref.WeakSet()

        def mapper(self, path, line):
            def node():
                return node

            node.task = self.context.number
            self.alive.add(node)
            yield "tasks with garbage", len({each.task for each in self.alive})

    result = spillmr.run(Cyclic, "in.txt", split_size="1K", workers=1)
    assert list(result) == [("tasks with garbage", 1)]


def test_64_workers_are_fewer_under_a_small_budget():
    done = cli(*RUN, "--workers", "64", "--memory", "256M", "-o", "out")
    result = spillmr.open_result("out")
    assert dict(result) == COUNTS and done.stderr == ""
    assert result.stats["workers"] <= 4


def test_1000_reducers_share_each_spill():
    cli(*RUN, "--reducers", "1000", "-o", "out", **limited(resource.RLIMIT_NOFILE, 64))
    result = spillmr.open_result("out")
    assert len(result.parts) == 1000 and dict(result) == COUNTS


def test_a_record_too_large_for_one_worker_s_share_is_mapped_alone():
    long = "x" * (12 << 20)
    write("long.txt", f"a\n{long}\nb\n")
    options = ["--memory", "256M", "--split-size", "4M", "--workers", "3", "--verbose"]
    done = cli(*RUN, "long.txt", "-o", "out", *options)
    assert "run alone" in done.stderr
    result = spillmr.open_result("out")
    assert dict(result) == COUNTS | {"a": 1, long: 1, "b": 1}
    assert result.stats["counters"]["lines"] == len(LINES) + 3


def test_a_record_past_the_limit_is_refused_by_file_and_line(old_result):
    write("long.txt", f"a\n{'x' * (24 << 20)}\nb\n")
    options = ["--memory", "256M", "--split-size", "4M"]
    errors = cli(*RUN, "long.txt", *REPLACE, *options, code=1).stderr
    assert "long.txt, line 2" in errors and "--memory" in errors
    assert no_scratch()
