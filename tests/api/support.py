"""Small jobs, and ways to run them, for the tests of the programming model."""

import subprocess
import sys
import textwrap
from pathlib import Path

import spillmr

TEXT = "b a\nc a b\na\n"
COUNTS = [("a", 3), ("b", 2), ("c", 1)]


class Words(spillmr.Job):
    reducer = spillmr.Sum()

    def mapper(self, path, line):
        for word in line.split():
            yield word, 1


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(textwrap.dedent(text))
    return name


def run_here(job, *inputs, **options):
    """Run in this process; on `TEXT` unless the job has a source or inputs are given."""
    if not inputs and not callable(getattr(job, "source", None)):
        inputs = [write("in.txt", TEXT)]
    return spillmr.run(job, *inputs, **({"scheduler": "sequential"} | options))


def python(*arguments, **settings):
    """What a Python program prints, which must succeed."""
    done = subprocess.run(
        [sys.executable, *arguments], capture_output=True, text=True, timeout=120, **settings
    )
    assert done.returncode == 0, done.stderr
    return done.stdout
