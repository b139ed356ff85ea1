"""What a person sees, through a real pseudo-terminal."""

import contextlib
import os
import pty
import re
import signal
import subprocess
import termios
from pathlib import Path

import pytest

from spillmr.display.tables import table
from tests.samples import run_pairs
from tests.support import SPILLMR, cli

ESCAPE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
COLOUR = re.compile(r"\x1b\[(?:[0-9;]*;)?(?:3[0-8]|9[0-7])[0-9;]*m")
HIDE_CURSOR, SHOW_CURSOR = "\x1b[?25l", "\x1b[?25h"

GATED_JOB = """
import os, time, spillmr

def hold_back(number, gate):
    # Until the gate's file exists, the phase crawls and cannot end.
    while number % 200 == 0 and not os.path.exists(gate):
        time.sleep(0.01)
        if number < 99_000:
            break

class Gated(spillmr.Job):
    def mapper(self, path, line):
        hold_back(int(line[:6]), "map on")
        yield line, 1

    def reducer(self, key, values):
        hold_back(int(key[:6]), "reduce on")
        yield key, sum(values)
"""


class Terminal:
    """A command whose standard output and error are a terminal of 80 columns."""

    def __init__(self, *arguments, **variables):
        self._screen, line = pty.openpty()
        termios.tcsetwinsize(line, (24, 80))
        settings = {"NO_COLOR", "FORCE_COLOR", "COLUMNS"}
        inherited = {name: value for name, value in os.environ.items() if name not in settings}
        self.process = subprocess.Popen(
            [*SPILLMR, *arguments],
            stdin=line,
            stdout=line,
            stderr=line,
            env=inherited | {"TERM": "xterm-256color"} | variables,
        )
        os.close(line)
        self._received = b""

    @property
    def raw(self):
        return self._received.decode(errors="replace").replace("\r\n", "\n")

    @property
    def text(self):
        return ESCAPE.sub("", self.raw)

    def _read(self):
        with contextlib.suppress(OSError):  # How Linux says that the other end has closed.
            data = os.read(self._screen, 65536)
            self._received += data
            return bool(data)
        return False

    def expect(self, pattern):
        while not re.search(pattern, self.text):
            assert self._read(), self.text

    def finish(self, code=0):
        while self._read():
            pass
        assert self.process.wait() == code, self.text
        return self

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self._screen)


@pytest.fixture
def terminal():
    with contextlib.ExitStack() as stack:
        yield lambda *a, **k: stack.enter_context(contextlib.closing(Terminal(*a, **k)))


@pytest.fixture
def gated_run():
    """The arguments of a run whose one task in each phase waits for the test."""
    Path("gated.py").write_text(GATED_JOB)
    Path("in.txt").write_text("".join(f"{n:06}{'.' * 90}\n" for n in range(100_000)))
    return ["run", "gated.py", "in.txt", "-o", "my out", "--workers", "1", "--split-size", "1G"]


@pytest.fixture
def words():
    Path("words.txt").write_text("b a\nb c\n")
    return ["run", "wordcount", "words.txt"]


@pytest.mark.timeout(60)
@pytest.mark.parametrize("no_color", ["", "1"])
def test_progress_moves_within_a_task_and_ends_in_a_summary(terminal, gated_run, no_color):
    run = terminal(*gated_run, **{"NO_COLOR": no_color} if no_color else {})
    run.expect(r"map .* [1-9]\d?% +[\d.]+ \w?i?B/s +[\d:]+ left +[\d.]+ \w?i?B spilled")
    Path("map on").touch()
    run.expect(
        r"map .* 100% .* took [\d:]+ +[\d.]+ [KM]iB spilled\s+reduce .* [1-9]\d?% .* records/s"
    )
    Path("reduce on").touch()
    run.finish()
    summary = run.text.splitlines()[-2:]
    assert summary[0].startswith("Read 100,000 records and wrote 100,000 in ")
    assert summary[1].startswith("Next: spillmr cat 'my out'")
    assert run.raw.rindex(SHOW_CURSOR) > run.raw.rindex(HIDE_CURSOR)
    assert bool(COLOUR.search(run.raw)) == (not no_color)


@pytest.mark.timeout(60)
def test_an_interrupted_run_gives_the_cursor_back(terminal, gated_run):
    run = terminal(*gated_run)
    run.expect(r"map .*%")
    run.process.send_signal(signal.SIGINT)
    run.finish(130)
    assert run.raw.rindex(SHOW_CURSOR) > run.raw.rindex(HIDE_CURSOR)
    assert "Traceback" not in run.text


def test_quiet_and_no_terminal_are_silent(terminal, words):
    assert terminal(*words, "-o", "out", "--quiet").finish().raw == ""
    done = cli(*words, "-o", "other", env=os.environ | {"FORCE_COLOR": "1"})
    assert done.stdout + done.stderr == ""


def test_results_come_before_the_summary(terminal, words):
    assert re.search(
        r"a\t1\nb\t2\nc\t1\nRead 2 records and wrote 3", terminal(*words).finish().text
    )


def test_verbose_lines_have_timestamps(words):
    lines = cli(*words, "-o", "out", "--verbose").stderr.splitlines()
    assert all(re.match(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d \S", line) for line in lines)
    assert {"map: started", "reduce: started", "published out"} <= {line[20:] for line in lines}


def test_stats_go_to_standard_error_and_match_the_command(words):
    done = cli(*words, "-o", "out", "--stats")
    assert (done.stdout, done.stderr) == ("", cli("stats", "out").stdout)


def test_a_sample_shows_both_stages_and_publishes_nothing(words):
    shown = cli(*words, "-o", "out", "--sample", "1").stdout
    mapped, _, reduced = shown.partition("reducer:\n")
    assert mapped.startswith("mapper:\n") and "'c'" not in mapped
    assert reduced == "  'a' -> 1\n  'b' -> 1\n"
    assert not Path("out").exists()


@pytest.mark.parametrize("scheduler", ["cpu_parallel", "sequential"])
def test_the_profile_names_the_function_that_took_the_time(words, scheduler):
    Path("busy.py").write_text(
        "import time, spillmr\n"
        "def spin():\n"
        "    until = time.process_time() + 0.1\n"
        "    while time.process_time() < until: pass\n"
        "class Busy(spillmr.Job):\n"
        "    def mapper(self, path, line):\n"
        "        yield line, spin()\n"
    )
    lines = cli("run", "busy.py", "words.txt", "--profile", "--scheduler", scheduler).stderr
    assert re.search(r"the job's code .*\n +spin \(busy.py:2\) .*%\n(.*\n)*  the engine", lines)


HOSTILE = "\x1b]0;title\x07\x9b2J\r\u202e"
SPELT = "\\x1b]0;title\\x07\\x9b2J"


@pytest.mark.parametrize(
    "arguments",
    [["cat"], ["cat", "--format", "csv"], ["top"], ["get", HOSTILE], ["stats"], ["verify"]],
    ids=["cat", "csv", "top", "get", "stats", "verify"],
)
def test_control_characters_in_data_never_reach_a_terminal(terminal, arguments):
    run_pairs([(HOSTILE, 1)] * 2, {"columns": [HOSTILE, "n"]}, output="out")
    Path("out", HOSTILE).touch()
    shown = terminal(arguments[0], "out", *arguments[1:], NO_COLOR="1")
    raw = shown.finish(int(arguments == ["verify"])).raw
    assert SPELT in raw
    assert not set(raw) & set("\x1b\x07\x9b\r\u202e")


def test_control_characters_in_a_stray_argument_never_reach_a_terminal(terminal):
    raw = terminal("cat", "out", HOSTILE).finish(2).raw
    assert SPELT in raw
    assert not set(raw) & set("\x1b\x07\x9b\r\u202e")


@pytest.mark.parametrize("name", ["top", "stats", "verify"])
def test_what_the_terminals_encoding_lacks_is_spelt_out(terminal, name):
    run_pairs([("中", 1)] * 2, output="中")
    assert "\\u4e2d" in terminal(name, "中", PYTHONIOENCODING="latin-1").finish().text


def test_a_pipe_gets_the_exact_bytes():
    run_pairs([("\x1b[1m", b"\xff")], output="out", reducers=1)
    assert cli("cat", "out", text=False).stdout == b"\x1b[1m\t\xff\n"


def test_top_is_a_table_on_a_terminal(terminal):
    pairs = [("中文", (1000, "x")), ("ant", (5, "long"))]
    run_pairs(pairs, {"columns": ["word", "n", "note"]}, output="out")
    assert terminal("top", "out").finish().text.splitlines() == [
        "word     n  note",
        "中文  1000  x",
        "ant      5  long",
    ]


def test_a_table_shortens_long_cells():
    assert table([["x" * 99, 1], ["y", 22]], right=[1], widest=6) == ["xxx...   1", "y       22"]
