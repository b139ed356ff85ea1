"""The manual's pages, and their code blocks as things to run.

The blocks of a page run in order, in one directory that holds a copy of sample_data:

- A `python` block whose first line is `# NAME.py` is saved as that file.
- Any other `python` block is run, and must print the `text` block that follows it.
- In a `console` block each `$` line is run by bash, and must print the lines below it, where `...`
  stands for anything. It must succeed, unless it ends with a comment such as `# exits 2`.
- `sh` blocks install things or start servers, so each has a test of its own, or CI runs it.
"""

import doctest
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from tests.support import ROOT

PAGES = sorted(
    str(path.relative_to(ROOT)) for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
)
_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


class Block(NamedTuple):
    language: str
    text: str

    @property
    def file_name(self):
        named = re.match(r"# (\w+\.py)\n", self.text)
        return named[1] if named and self.language == "python" else None


def read(page):
    return (ROOT / page).read_text(encoding="utf-8")


def blocks_in(text):
    return [Block(*found) for found in _BLOCK.findall(text)]


def prose_in(text):
    return _BLOCK.sub("", text)


def section(page, heading):
    """The prose from a `##` heading up to the next."""
    return prose_in(read(page)).split(f"\n## {heading}\n")[1].split("\n## ")[0]


def environment():
    """In which `spillmr`, `python` and `dask` are those of the running tests."""
    path = os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])
    return os.environ | {"PATH": path, "PYTHONUTF8": "1"}


def run_blocks(blocks):
    """Run them in the working directory, and return how each differs from what is shown."""
    faults = []
    for block, following in zip(blocks, [*blocks[1:], Block("", "")], strict=True):
        if block.file_name:
            Path(block.file_name).write_text(block.text, encoding="utf-8")
        elif block.language == "python":
            Path("example.py").write_text(block.text, encoding="utf-8")
            shown = following.text if following.language == "text" else ""
            faults += _differences("python example.py", shown)
        elif block.language == "console":
            for entry in re.split(r"^\$ ", block.text, flags=re.MULTILINE)[1:]:
                faults += _differences(*re.split(r"(?<!\\)\n", entry, maxsplit=1))
    return faults


def _differences(command, shown):
    done = subprocess.run(
        ["bash", "-o", "pipefail", "-c", command],
        env=environment(),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        timeout=120,
        check=False,
    )
    code = int(noted[1]) if (noted := re.search(r"# exits (\d+)$", command)) else 0
    matches = doctest.OutputChecker().check_output(shown, done.stdout, doctest.ELLIPSIS)
    if matches and done.returncode == code:
        return []
    return [f"$ {command}\nexited {done.returncode} and printed:\n{done.stdout}shown:\n{shown}"]
