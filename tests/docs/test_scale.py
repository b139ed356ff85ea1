"""The computed table in docs/cluster.md is what today's code gives."""

import runpy

from tests.support import ROOT


def test_the_page_has_the_table_that_the_script_prints():
    table = runpy.run_path(str(ROOT / "scripts/scale.py"))["table"]()
    assert f"\n\n{table}\n\n" in (ROOT / "docs/cluster.md").read_text()
