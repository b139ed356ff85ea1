"""Arrow's casts, less those that silently change a number that is too large for its new type."""

from fractions import Fraction

import pyarrow as pa
import pyarrow.compute as pc

from spillmr.codec.buffers import holds_any

_DIGITS_IN_128_BITS = 38


def checked_cast(column: pa.Array, kind: pa.DataType) -> pa.Array:
    """Raises `ArrowInvalid` also where Arrow would wrap a decimal around, or clip a float."""
    given, types = column.type, pa.types
    if types.is_floating(given) and types.is_integer(kind):
        _check_below(column, 2 ** (kind.bit_width - types.is_signed_integer(kind)), kind)
    elif types.is_decimal(kind) and (types.is_integer(given) or types.is_decimal(given)):
        digits = kind.precision - kind.scale
        if digits < (given.precision - given.scale if types.is_decimal(given) else 20):
            _check_below(column, Fraction(10) ** digits, kind, either_sign=True)
    return column.cast(kind)


def parsed_decimals(text: pa.Array, kind: pa.DataType) -> pa.Array | None:
    """Strings as a decimal128. None unless all surely fit: Arrow's parser wraps around too."""
    if (longest := pc.max(pc.binary_length(text)).as_py()) > _DIGITS_IN_128_BITS:
        return None
    try:
        if longest + kind.scale > _DIGITS_IN_128_BITS or holds_any(text, b"eE"):
            limit = 0.99 * 10.0 ** (_DIGITS_IN_128_BITS - kind.scale)
            _check_below(text.cast(pa.float64()), limit, kind, either_sign=True)
        return text.cast(kind)
    except pa.ArrowInvalid:  # Also for 0e99.
        return None


def _check_below(
    column: pa.Array, limit: float | Fraction, kind: pa.DataType, either_sign: bool = False
) -> None:
    if pa.types.is_decimal(given := column.type) and given.bit_width < 128:
        column = column.cast(pa.decimal128(given.precision, given.scale))  # For older `min_max`.
    least, most = (each.as_py() or 0 for each in pc.min_max(column).values())
    if most >= limit or (either_sign and least <= -limit):
        raise pa.ArrowInvalid(f"a number does not fit {kind}")
