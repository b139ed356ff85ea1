"""`stats --history`, and the timeline of `stats`."""

import json
import os
import re
import shutil
import signal

import pytest

import spillmr
from tests.running import run, write
from tests.support import ROOT, cli


class Numbers(spillmr.Job):
    def mapper(self, path, line):
        yield "total", int(line)

    reducer = spillmr.Sum()


def history(command, directory="out"):
    return json.loads(command("stats", directory, "--history", "--json"))


@pytest.fixture
def has_attributes():
    try:
        os.setxattr(".", "user.test", b"")
    except (OSError, AttributeError):
        pytest.skip("needs extended attributes")


def test_the_last_thirty_runs_are_listed_and_move_with_the_result(command):
    for night in range(1, 34):
        write("in.txt", "1\n" * night + "x\n" * (night == 20))
        run(Numbers, "in.txt", output="out", overwrite=True, max_errors=1)
    shutil.move("out", "moved")
    runs = history(command, "moved")
    assert [each["bytes"] for each in runs] == [2 * n + 2 * (n == 20) for n in range(4, 34)]
    assert [each["skipped"] for each in runs] == [int(n == 20) for n in range(4, 34)]
    assert runs[-1]["seconds"] == spillmr.open_result("moved").stats["seconds"]

    _, *lines = command("stats", "moved", "--history").splitlines()
    assert [n for n, line in enumerate(lines, 4) if line.endswith("1  █████")] == [20]
    assert re.search(r" 8 B  ▋ ", lines[0]) and re.search(r" 66 B  █████ ", lines[-1])


@pytest.mark.usefixtures("has_attributes")
def test_runs_that_publish_nothing_are_listed_too(command):
    write("in/1.txt", "1\n" * 30)
    night = {"output": "out", "incremental": True}
    run(Numbers, "in", **night)
    run(Numbers, "in", **night)
    write("in/2.txt", "x\n")
    with pytest.raises(spillmr.SpillmrError):
        run(Numbers, "in", **night)
    assert command("stats", "out", "--history").split()[-1] == "failed"
    assert "ok" in command("verify", "out")
    write("in/2.txt", "2\n" * 10)
    run(Numbers, "in", **night)
    runs = history(command)
    assert [each["outcome"] for each in runs] == ["published", "unchanged", "failed", "published"]
    assert (runs[-1]["bytes"], runs[-1]["bytes_reused"]) == (80, 60)
    assert " 75%  ███▊ " in command("stats", "out", "--history")


@pytest.mark.usefixtures("has_attributes")
def test_a_killed_run_is_unfinished(command):
    run(Numbers, write("in.txt", "1\n"), output="out")
    job = (
        "class Kill(spillmr.Job):\n    def mapper(self, path, line): yield os.kill(os.getpid(), 9)"
    )
    write("kill.py", f"import os, spillmr\n{job}\n")
    arguments = "kill.py", "in.txt", "-o", "out", "--overwrite", "--scheduler", "sequential"
    cli("run", *arguments, code=-signal.SIGKILL)
    assert [each["outcome"] for each in history(command)] == ["published", "unfinished"]


def test_a_refused_run_is_not_one_of_the_outputs(command):
    run(Numbers, write("in.txt", "1\n"), output="out")
    with pytest.raises(spillmr.UsageError):
        run(Numbers, "in.txt", output="out")
    assert len(history(command)) == 1


def test_a_result_of_format_1_has_its_own_run_as_history(command):
    fixture = next((ROOT / "tests/fixtures/format-1").glob("*/_manifest.json")).parent
    (only,) = history(command, str(fixture))
    assert only["records"] == spillmr.open_result(fixture).stats["result"]["records"]
    assert "Timeline" not in command("stats", str(fixture))


def test_the_timeline_shows_each_worker_and_the_slowest_input(command):
    job = """
import time, spillmr
class Sleep(spillmr.Job):
    def mapper(self, path, line):
        time.sleep(float(line.split()[0]))
        yield line[:3], 1
"""
    for name, seconds in (("quick", 0.1), ("slow", 0.9)):
        write(f"in/{name}.txt", f"{seconds} {'x' * 1000}\n")
    options = "--workers", "2", "--split-size", "1K", "-o", "out"
    cli("run", write("sleep.py", job), "in", *options)
    figures = spillmr.open_result("out").stats
    mapping = [span for span in figures["timeline"] if span["phase"] == "map"]
    quick, slow = sorted(mapping, key=lambda span: span["end"] - span["start"])
    assert quick["worker"] != slow["worker"]
    assert slow["start"] > 0 and slow["start"] + 0.899 <= slow["end"] <= figures["seconds"]

    report = command("stats", "out")
    lanes = re.findall(r"worker \d \|(.{64})\|", report)
    assert lanes[slow["worker"]].count("█") > lanes[quick["worker"]].count("█") > 0
    assert re.search(r"slowest: map task \d \(in/slow.txt", report)


def test_many_tasks_share_the_timeline_s_spans():
    figures = run(Numbers, write("in.txt", "1\n" * 50_000), output="out", split_size="1K").stats
    spans = [span for span in figures["timeline"] if span["phase"] == "map"]
    assert len(spans) <= 32 < sum(span["tasks"] for span in spans) == figures["map"]["tasks"]


@pytest.mark.parametrize("damaged", [b'[{"time":"\xff"}]', b'[{"x":' + b"[" * 1500], ids=len)
def test_a_damaged_attribute_loses_only_the_runs_that_it_listed(command, has_attributes, damaged):
    run(Numbers, write("in.txt", "1\n"), output="out")
    os.setxattr("out", "user.spillmr.runs", damaged)
    assert [each["outcome"] for each in history(command)] == ["published"]
    run(Numbers, "in.txt", output="out", overwrite=True)
    assert len(history(command)) == 2
