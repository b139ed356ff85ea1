"""Real runs of a job that fails on cue.

The cue comes from the environment, and the job declares that its result does not depend on it.
"""

import contextlib
import os
import signal
import subprocess
import time
from collections import Counter
from pathlib import Path

from tests.support import SPILLMR

JOB = """
import os, signal, sys, threading
import spillmr

class Unpicklable(Exception):
    def __init__(self, first, second):
        super().__init__("cannot travel")
        self.lock = threading.Lock()

def stall():
    open("stalled", "w").close()
    threading.Event().wait()

def stall_and_swallow():
    try:
        stall()
    except BaseException:
        pass

def die():
    open("attempts", "a", buffering=1).write("attempt\\n")
    os.kill(os.getpid(), signal.SIGKILL)

def die_once():
    if not os.path.exists("attempts"):
        die()

def unpicklable():
    raise Unpicklable(1, 2)

def exit():
    sys.exit(0)

def vanish():
    os._exit(0)

def chatter():
    print("chatter")

def flip_a_run():
    import glob
    for path in glob.glob(".spillmr/*/runs/spill-*"):
        with open(path, "r+b") as file:
            file.write(b"?")

FAULTS = {name: value for name, value in globals().items() if callable(value)}

def cue(moment):
    fault, _, wanted = os.environ.get("FAULT", "").partition(" at ")
    if moment == wanted:
        FAULTS[fault]()

class Count(spillmr.Job):
    assume_unchanged = ["$FAULT", "attempts"]

    def mapper(self, path, line):
        self.count("lines")
        for word in line.split():
            yield word, 1
        cue(line)

    def reducer(self, word, ones):
        self.count("words")
        cue(f"reducing {word}")
        yield word, sum(ones)
"""
LINES = [f"w{n % 97} line{n}" for n in range(1000)]
COUNTS = dict(Counter(" ".join(LINES).split()))
LATE = LINES[900]
RUN = ["run", "job.py", "in.txt", "--split-size", "1K", "--workers", "2", "--memory", "512M"]


def write_job():
    Path("job.py").write_text(JOB)
    Path("in.txt").write_text("".join(line + "\n" for line in LINES))


def with_fault(fault):
    return os.environ | {"FAULT": fault}


@contextlib.contextmanager
def stalled(*arguments, fault=f"stall at {LATE}", **settings):
    """A run, in a process group of its own, that has reached the cue and waits there."""
    with subprocess.Popen(
        [*SPILLMR, *RUN, *arguments],
        env=with_fault(fault),
        stdin=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        **settings,
    ) as run:
        try:
            deadline = time.monotonic() + 120
            while not os.path.exists("stalled"):
                assert run.poll() is None, run.stderr.read()
                assert time.monotonic() < deadline
                time.sleep(0.01)
            os.remove("stalled")
            yield run
        finally:
            if run.poll() is None:
                os.killpg(run.pid, signal.SIGKILL)


def errors_once_all_have_ended(run):
    """Workers share the run's standard error, so this returns only when none is left."""
    return run.communicate(timeout=30)[1]


def contents(directory):
    files = (path for path in Path(directory).rglob("*") if path.is_file())
    return {str(path.relative_to(directory)): path.read_bytes() for path in files}
