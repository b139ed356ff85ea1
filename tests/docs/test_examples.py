import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.docs.pages import PAGES, Block, blocks_in, environment, read, run_blocks
from tests.support import ROOT, cli

# The cron and format tests run their own pages, and the benchmark takes too long for a test.
RUN_ELSEWHERE = {"docs/cron.md", "docs/format.md", "docs/performance.md"}
WITH_EXAMPLES = [
    page
    for page in PAGES
    if page not in RUN_ELSEWHERE
    and any(block.language in ("python", "console") for block in blocks_in(read(page)))
]


@pytest.fixture(autouse=True)
def sample_data(private_directories):
    shutil.copytree(ROOT / "sample_data", "sample_data")


@pytest.mark.parametrize("page", WITH_EXAMPLES)
def test_a_page_s_examples_print_what_it_shows(page):
    faults = run_blocks(blocks_in(read(page)))
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize(
    "blocks",
    [
        [Block("console", "$ echo one\ntwo\n")],
        [Block("console", "$ false | true\n")],
        [Block("console", "$ true  # exits 2\n")],
        [Block("python", "print(1)\n"), Block("text", "2\n")],
    ],
)
def test_a_wrong_example_is_noticed(blocks):
    assert len(run_blocks(blocks)) == 1


def test_ci_runs_the_readme_s_commands():
    (block,) = (block for block in blocks_in(read("README.md")) if block.language == "sh")
    commands = [line.split()[0] for line in block.text.splitlines()]
    in_ci = [line.split()[0] for line in read(".ci/run").splitlines() if line]
    assert commands == ["scripts/quickstart", "scripts/test"]
    assert all(command in in_ci and os.access(ROOT / command, os.X_OK) for command in commands)


def test_a_typed_job_passes_mypy_and_a_wrong_field_does_not():
    (job,) = (b.text for b in blocks_in(read("docs/python.md")) if b.file_name == "typed.py")
    Path("typed.py").write_text(job)
    Path("wrong.py").write_text(job.replace("least=9", 'least="9"'))
    # As for an installed package, only faults in the user's own files are reported.
    options = ["--strict", "--follow-imports=silent", "--no-error-summary"]
    done = subprocess.run(
        [sys.executable, "-m", "mypy", *options, "typed.py", "wrong.py"],
        env=os.environ | {"MYPYPATH": str(ROOT)},
        capture_output=True,
        text=True,
        check=False,
    )
    (fault,) = done.stdout.splitlines()
    assert fault.startswith("wrong.py") and '"least"' in fault


def test_the_cluster_page_s_commands_give_the_local_result():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    (block,) = (b for b in blocks_in(read("docs/cluster.md")) if "dask scheduler" in b.text)
    text = block.text.replace("10.0.0.1", "127.0.0.1").replace("8786", port)
    *servers, run = (line.split("#")[0].split() for line in text.splitlines())
    shutil.copytree("sample_data/text", "shared/books")
    run = [word.replace("/shared", os.path.abspath("shared")) for word in run]
    # The dashboard would listen on a fixed port.
    servers = [[*server, "--dashboard-address", "127.0.0.1:0"] for server in servers]
    started = []
    try:
        for server in servers:
            started.append(subprocess.Popen(server, env=environment(), stderr=subprocess.PIPE))
            ready = (b"Scheduler at", b"Registered to")
            assert any(mark in line for line in started[-1].stderr for mark in ready)
        cli(*run[1:])
    finally:
        for process in reversed(started):
            process.terminate()
            process.communicate(timeout=60)
    assert cli("cat", "shared/counts").stdout == cli("run", "wordcount", "shared/books").stdout
