import subprocess
import sys

import pytest

from tests.support import ROOT


@pytest.mark.skipif(sys.platform != "linux", reason="finds workers in /proc")
def test_random_kills_leave_no_wrong_result_orphan_or_scratch():
    command = [sys.executable, ROOT / "scripts/crash_test.py", "--kills", "8"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.splitlines()[-1].startswith("8 kills")


@pytest.mark.skipif(sys.platform != "linux", reason="the script is for Linux")
def test_kills_while_publishing_to_s3_leave_one_whole_result(bucket, s3_server, monkeypatch):
    monkeypatch.setenv("SPILLMR_TEST_S3", s3_server)
    command = [sys.executable, ROOT / "scripts/crash_test.py", "--s3", "--kills", "3"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.splitlines()[-1].startswith("3 kills")
