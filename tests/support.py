"""What tests in every package share."""

import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
SPILLMR = [sys.executable, "-m", "spillmr"]


def cli(*arguments, code=0, text=True, **settings):
    """Run the command line as a real process, and check its exit code unless `code` is None."""
    settings.setdefault("timeout", 120)
    if "input" not in settings:
        settings.setdefault("stdin", subprocess.DEVNULL)
    done = subprocess.run(
        [*SPILLMR, *map(str, arguments)], capture_output=True, text=text, check=False, **settings
    )
    assert code is None or done.returncode == code, done.stderr
    return done


def outside_data(name):
    """Others' test data, which is kept beside the checkout; the test skips without it."""
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"{name} is not beside the checkout")
    return path
