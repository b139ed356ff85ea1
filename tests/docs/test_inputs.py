"""The figures in docs/inputs.md."""

import re

from spillmr.system.budget import Budget
from spillmr.system.tuning import FORKED_WORKER
from spillmr.system.units import parse_size
from tests.docs.pages import read

PAGE = "docs/inputs.md"


def test_the_largest_records_are_those_of_the_budget():
    rows = re.findall(r"^\| (\d+[MG]) \| (\d+M) \|$", read(PAGE), re.MULTILINE)
    assert len(rows) == 5
    for memory, shown in rows:
        budget = Budget.divide(parse_size(memory, ""), 1, FORKED_WORKER, files=1, held=0)
        assert 0.75 * budget.record < parse_size(shown, "") <= budget.record
