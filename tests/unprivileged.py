"""Running the command line under the permission checks that root is spared."""

import os
import shutil
import subprocess

import pytest

from tests.support import SPILLMR


def cli_without(*capabilities):
    """Like `cli`. Under root, the process lacks these capabilities, as any other user's does."""
    prefix = []
    if os.geteuid() == 0:
        if not shutil.which("setpriv"):
            pytest.skip("root needs setpriv to give up a capability")
        prefix = ["setpriv", "--bounding-set=" + ",".join(f"-{name}" for name in capabilities)]

    def cli(*arguments, code=0):
        command = [*prefix, *SPILLMR, *arguments]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
        assert done.returncode == code, done.stderr
        return done

    return cli
