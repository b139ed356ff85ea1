import pickle
from datetime import date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from spillmr.codec.columns import to_column, to_python
from spillmr.codec.concat import concat
from spillmr.errors import JobError


@pytest.mark.parametrize("kind", [date, datetime])
@pytest.mark.parametrize("nones", [[], [None]])
def test_moments_beyond_pythons_years_never_become_ints(kind, nones):
    extremes = to_column([kind.min, kind.max, *nones])
    assert to_python(extremes) == [kind.min, kind.max, *nones]
    for ticks in (extremes[0].value - 1, extremes[1].value + 1):
        with pytest.raises(JobError, match="years 1 to 9999"):
            to_python(pa.array([ticks, *nones], extremes.type))


@pytest.mark.parametrize("copies", [1, 300])
def test_a_column_of_decimals_holds_pickles_that_keep_every_digit(copies):
    texts = ["1.50", "-0.00", "1E+30", "1E-400", "sNaN12", "-Infinity", "9" * 60]
    column = to_column([Decimal(text) for text in texts] * copies)
    assert list(map(str, to_python(column[1:]))) == (texts * copies)[1:]
    assert [str(pickle.loads(data)) for data in column.to_pylist()] == texts * copies
    assert repr(to_python(concat([column[:1], to_column([[1]])]))) == "[Decimal('1.50'), [1]]"
