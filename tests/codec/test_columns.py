from datetime import date, datetime

import pyarrow as pa
import pytest

from spillmr.codec.columns import to_column, to_python
from spillmr.errors import JobError


@pytest.mark.parametrize("kind", [date, datetime])
@pytest.mark.parametrize("nones", [[], [None]])
def test_moments_beyond_pythons_years_never_become_ints(kind, nones):
    extremes = to_column([kind.min, kind.max, *nones])
    assert to_python(extremes) == [kind.min, kind.max, *nones]
    for ticks in (extremes[0].value - 1, extremes[1].value + 1):
        with pytest.raises(JobError, match="years 1 to 9999"):
            to_python(pa.array([ticks, *nones], extremes.type))
