import random
from decimal import Decimal

import pyarrow as pa
import pytest

from spillmr.codec.cell_columns import parse_column
from spillmr.codec.numerals.casts import checked_cast

_WIDTHS = {pa.decimal32: 9, pa.decimal64: 18, pa.decimal128: 38, pa.decimal256: 76}


def test_a_decimal_keeps_its_value_or_is_refused():
    rng = random.Random(1)
    for _ in range(1000):
        (make, most), (make_other, digits) = rng.choices(list(_WIDTHS.items()), k=2)
        number = Decimal(rng.choice([1, -1]) * rng.randrange(10 ** rng.randint(1, most)))
        kind = make_other(digits, rng.randrange(digits))
        column = pa.array([number], make(most, 0))
        text = pa.array([str(number)], pa.binary())
        if abs(int(number)) < 10 ** (digits - kind.scale):
            assert checked_cast(column, kind)[0].as_py() == number
            assert parse_column(text, kind)[0].as_py() == number
        else:
            with pytest.raises(pa.ArrowInvalid):
                checked_cast(column, kind)
            with pytest.raises((ValueError, ArithmeticError)):
                parse_column(text, kind)
