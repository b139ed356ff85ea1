"""Dates, times and durations as ISO 8601, in any year and unit, and back. No column has a null."""

import re
from datetime import timedelta
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spillmr.codec import buffers
from spillmr.codec.buffers import Column, Numbers
from spillmr.codec.cell_columns.numbers import by_table, digits_of, with_point
from spillmr.codec.cells import nanoseconds_in
from spillmr.codec.columns.times import TICKS_IN_A_SECOND, days_of, ticks_of

_DAY = 86_400
_USUAL_DAYS = range(-719_162, 2_932_897)
"""The years 1 to 9999."""
_MOMENT = rb"(-?\d+-\d\d-\d\d)T(\d\d:\d\d:\d\d(?:\.\d+)?)(?:([-+])([\d:.]+))?"


def _dates(days: Numbers) -> Column:
    if int(days.min()) in _USUAL_DAYS and int(days.max()) in _USUAL_DAYS:
        return pa.array(days.astype(np.int32), pa.date32()).cast(pa.string()).view(pa.binary())
    return pa.array(np.datetime_as_string(days.view("M8[D]")).tolist()).view(pa.binary())


def spell_dates(column: Column) -> Column:
    return by_table(days_of(column), _dates)


@cache
def _two_digits() -> Numbers:
    return np.array([b"%02d" % number for number in range(100)]).view(np.uint16)


def _clocks(seconds: Numbers) -> Column:
    """HH:MM:SS, for seconds since midnight."""
    text = np.empty(len(seconds), "u2, S1, u2, S1, u2")
    text["f1"] = text["f3"] = b":"
    minutes = (seconds := seconds.astype(np.int32)) // 60
    hours = minutes // 60
    for name, part in (("f0", hours), ("f2", minutes - 60 * hours), ("f4", seconds - 60 * minutes)):
        text[name] = _two_digits().take(part, mode="clip")
    return buffers.binary_from_records(text)


def _split(column: Column) -> tuple[Numbers, list[Column]]:
    """Whole seconds, and the text of any fractions: six digits, or nine where it takes them."""
    ticks, in_a_second = ticks_of(column), TICKS_IN_A_SECOND[column.type.unit]
    seconds = ticks // in_a_second
    nanoseconds = (ticks - seconds * in_a_second) * (10**9 // in_a_second)
    if not nanoseconds.any():
        return seconds, []
    led_by_one = np.where(nanoseconds % 1000, nanoseconds + 10**9, nanoseconds // 1000 + 10**6)
    text = pc.binary_replace_slice(digits_of(led_by_one), 0, 1, b".")
    return seconds, [text if nanoseconds.all() else pc.if_else(nanoseconds != 0, text, b"")]


def spell_times(column: Column) -> Column:
    seconds, fractions = _split(column)
    return buffers.join([_clocks(seconds), *fractions])


def spell_timestamps(column: Column) -> Column:
    """One with a zone is the time on that zone's clocks, and their offset."""
    seconds, ends = _split(column)
    if column.type.tz is not None:
        offsets = _offsets(seconds, column.type.tz)
        seconds, distinct = seconds + offsets, pa.array(offsets).dictionary_encode()
        texts = pa.array(map(_offset_text, distinct.dictionary.to_pylist()), pa.binary())
        ends.append(texts.take(distinct.indices))
    days = seconds // _DAY
    dates = by_table(days, lambda some: buffers.append(_dates(some), b"T"))
    return buffers.join([dates, _clocks(seconds - days * _DAY), *ends])


def _offsets(seconds: Numbers, zone: str) -> Numbers:
    if fixed := re.fullmatch(r"([-+])(\d\d):?(\d\d)?", zone):
        sign, hours, minutes = fixed.groups("0")
        return np.full(len(seconds), int(sign + "60") * (60 * int(hours) + int(minutes)))
    if zone != "UTC":
        usual = seconds.clip(_USUAL_DAYS.start * _DAY, _USUAL_DAYS.stop * _DAY)
        try:
            return ticks_of(pc.local_timestamp(pa.array(usual, pa.timestamp("s", zone)))) - usual
        except pa.ArrowInvalid:  # This machine does not know the zone. UTC gives the same moment.
            pass
    return np.zeros(len(seconds), np.int64)


def _offset_text(seconds: int) -> bytes:
    clock = str(timedelta(seconds=abs(seconds))).zfill(8).removesuffix(":00")
    return f"{'-' if seconds < 0 else '+'}{clock}".encode()


def spell_durations(column: Column) -> Column:
    scale = len(str(TICKS_IN_A_SECOND[column.type.unit])) - 1
    text = with_point(ticks_of(column), scale).view(pa.string())
    text = pc.ascii_rtrim(pc.ascii_rtrim(text, "0"), ".") if scale else text
    return buffers.join([b"PT", text.view(pa.binary()), b"S"])


def parse_temporal(text: Column, kind: pa.DataType) -> Column:
    """Raises `ValueError` where a digit, or the zone or its absence, would be lost."""
    try:
        if pa.types.is_date(kind):
            return text.view(pa.string()).cast(pa.date32()).cast(kind)
        if pa.types.is_timestamp(kind):
            return text.view(pa.string()).cast(kind)
    except pa.ArrowInvalid:  # Such as for a year of five digits, or an offset with seconds.
        pass
    if pa.types.is_date(kind):
        days = np.array(text.view(pa.string()).to_pylist(), "M8[D]").astype(np.int32)
        return pa.array(days, pa.date32()).cast(kind)
    tick = 10**9 // TICKS_IN_A_SECOND[kind.unit]
    whole, rests = zip(
        *(divmod(_nanoseconds(c, kind), tick) for c in text.to_pylist()), strict=True
    )
    if any(rests):
        raise ValueError(f"a value has digits that {kind} does not")
    return pa.array(whole, pa.int32() if kind.bit_width == 32 else pa.int64()).view(kind)


def _nanoseconds(cell: bytes, kind: pa.DataType) -> int:
    if not pa.types.is_timestamp(kind):
        return nanoseconds_in(cell)
    parts = re.fullmatch(_MOMENT, cell)
    if not parts or (parts[3] is None) != (kind.tz is None):
        raise ValueError(f"{cell.decode(errors='replace')} is not a {kind}")
    day, clock, sign, offset = parts.groups()
    days = int(np.datetime64(day.decode(), "D").astype(np.int64))
    shift = nanoseconds_in(offset if offset.count(b":") > 1 else offset + b":00") if sign else 0
    return days * _DAY * 10**9 + nanoseconds_in(clock) + (shift if sign == b"-" else -shift)
