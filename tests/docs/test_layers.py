import subprocess
import sys

import pytest

from tests.support import ROOT


def check(*arguments):
    command = [sys.executable, ROOT / "scripts" / "check_layers.py", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def package_with(root, name, source):
    for path, text in {"errors.py": "", "fs.py": "", name: source}.items():
        (root / path).parent.mkdir(exist_ok=True)
        (root / path).write_text(text)
    return root


def test_the_package_keeps_to_its_layers():
    done = check()
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize(
    ("name", "source", "complaint"),
    [
        ("codec/a.py", "import spillmr.engine.step", "a.py:1: codec may not import spillmr.engine"),
        ("codec/a.py", "from spillmr import fs, shuffle", "may not import spillmr.shuffle"),
        ("codec/a.py", "from ..results import part", "may not import spillmr.results"),
        ("engine/a.py", "def f():\n    from spillmr.api.run import run", "a.py:2: engine may not"),
        ("engine/a.py", "from spillmr import run", "may not import spillmr.run"),
        ("testing.py", "import spillmr.cli", "testing may not import spillmr.cli"),
        ("units.py", "import spillmr.codec", "may not import spillmr.codec"),
        ("extras/a.py", "", "extras is in no layer"),
    ],
)
def test_an_import_that_is_not_downwards_fails(tmp_path, name, source, complaint):
    done = check(package_with(tmp_path, name, source))
    assert done.returncode == 1
    assert complaint in done.stdout


def test_downward_imports_and_a_package_s_own_pass(tmp_path):
    source = "from spillmr import fs, __version__\nfrom . import b\nimport spillmr.codec.keys"
    assert check(package_with(tmp_path, "engine/a.py", source)).returncode == 0


def test_a_missing_directory_fails(tmp_path):
    assert check(tmp_path / "nowhere").returncode == 1
