"""Text as dates, times and durations. Arrow reads ISO 8601, and Python each distinct other cell.

Which of `03/02/2026` is the day is never guessed: some cell near the file's start, or else in the
same batch, must be readable in only one order.
"""

import contextlib
import re
from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta, timezone
from functools import cache, lru_cache, partial

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spillmr.codec.buffers import Column
from spillmr.codec.columns import to_python
from spillmr.codec.keys import nanoseconds_of
from spillmr.codec.nanoseconds import with_nanoseconds
from spillmr.errors import InputError, brief
from spillmr.inputs.conversion.cells import (
    UnfitError,
    as_text,
    column_of,
    each_distinct,
    objects_at,
    without_blanks,
)
from spillmr.inputs.conversion.kinds import Notation
from spillmr.inputs.conversion.years import LARGEST, NANOSECONDS, beyond_the_years
from spillmr.system import tuning

_EPOCH, _MICROSECOND = datetime(1970, 1, 1), timedelta(microseconds=1)

_MONTHS = (
    *("january", "february", "march", "april", "may", "june", "july", "august"),
    *("september", "october", "november", "december"),
)
_MONTH_NUMBERS = {"sept": 9} | {n: at for at, m in enumerate(_MONTHS, 1) for n in (m, m[:3])}
_MONTH = "|".join(_MONTH_NUMBERS)
_CLOCK = (
    r"(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?"
    r" ?(?P<half>[ap]m)?"
)
_REST = rf"(?:(?:t|:|,? +){_CLOCK} ?(?P<zone>z|utc|gmt|[-+]\d\d(?::?[0-5]\d){{0,2}})?)?"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_DAYS_WRITTEN = (
    r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
    r"(?P<one>\d\d?)[-/.](?P<other>\d\d?)[-/.](?P<year>\d{4})",
    rf"{_WEEKDAY}(?P<day>\d\d?)[-/ ](?P<month>{_MONTH})[-/ ](?P<year>\d{{4}})",
    rf"{_WEEKDAY}(?P<month>{_MONTH})\.? +(?P<day>\d\d?),? (?P<year>\d{{4}})",
    r"(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)",
)
_BARE_HOUR = re.compile(r"^\d{4}-\d\d-\d\d[T ]\d\d(?=$|[-+Z])", re.ASCII)
_DURATION = (
    r"(?:(?P<days>-?\d{1,30}) days?,? ?)?"
    r"(?:(?P<sign>[-+])?(?P<hour>\d{1,30}):(?P<minute>[0-5]\d):(?P<second>[0-5]\d)"
    r"(?:\.(?P<fraction>\d+))?)?"
)
_SORTS_WRONGLY = (
    rf"(?i)^(?:\d\d?[-/]\d\d?[-/]\d\d(?:\d\d)?{_REST}|\d\d?\.\d\d?\.\d{{4}}.*"
    rf"|(?:{_WEEKDAY}\d\d?[-/ ](?:{_MONTH})[-/ ]|{_WEEKDAY}(?:{_MONTH})\.? +\d\d?,? )\d\d.*"
    rf"|\d{{4}}[-/](?:\d[-/]\d\d?|\d\d[-/]\d){_REST})$"
)
_SORTS_RIGHTLY = r"^\d{4}[-/]\d\d[-/]\d\d"


class AmbiguousDateError(InputError):
    """Not a bad record: skipping such cells would drop the first twelve days of every month."""

    row = 0


def looks_like_dates(cells: Column) -> bool:
    """Whether most filled cells are dates, and the text of some is in another order."""
    text = without_blanks(as_text(cells.slice(0, 1000))).drop_null()
    wrong = pc.match_substring_regex(text, _SORTS_WRONGLY).true_count
    right = wrong and pc.match_substring_regex(text, _SORTS_RIGHTLY).true_count
    return bool(2 * (wrong + right) > len(text))


def _parser(text: Column, name: str, notation: Notation) -> Callable[[str], datetime]:
    if notation.date_format:
        return partial(_by_format, notation.date_format)
    return partial(_by_patterns, _is_day_first(text, name, notation))


@cache
def _patterns() -> list[re.Pattern[str]]:
    return [re.compile(day + _REST, re.IGNORECASE | re.ASCII) for day in _DAYS_WRITTEN]


@lru_cache(tuning.REMEMBERED_DATES)
def _by_format(form: str, cell: str) -> datetime:
    """The option is for the whole run, in which other columns or files may be in ISO 8601."""
    with contextlib.suppress(ValueError):
        moment = datetime.strptime(cell, form)
        # Python drops the name, and knows the machine's too.
        if "%Z" in form and not moment.tzinfo:
            if not re.search("(?i)utc|gmt", cell):
                raise ValueError
            moment = moment.replace(tzinfo=UTC)
        return moment
    if _patterns()[0].fullmatch(_with_minutes(cell)) and not _has_day_second(form):
        return _by_patterns(True, cell)
    raise UnfitError(f"is not a date in the format {form}")


def _with_minutes(cell: str) -> str:
    """Arrow reads `2026-03-01T14`, and a cell must not be bad only because one beside it is odd."""
    return f"{found[0]}:00{cell[found.end() :]}" if (found := _BARE_HOUR.match(cell)) else cell


def _has_day_second(form: str | None) -> bool:
    """Then a cell that looks like ISO 8601 is not."""
    return bool(form and re.match("%Y.?%d", form))


@lru_cache(tuning.REMEMBERED_DATES)
def _by_patterns(day_first: bool, cell: str) -> datetime:
    cell = _with_minutes(cell)
    found = next(filter(None, (pattern.fullmatch(cell) for pattern in _patterns())), None)
    if found is None:
        raise UnfitError("is not a date; if it is one, give its --date-format, as in %d/%m/%y")
    parts = found.groupdict()
    if "one" in parts:
        parts["day"], parts["month"] = found.group("one", "other")[:: 1 if day_first else -1]
    month = _MONTH_NUMBERS.get(parts["month"].lower()) or int(parts["month"])
    try:
        day = date(int(parts["year"]), month, int(parts["day"]))
        clock, finer = _clock(found) if parts["hour"] else (time(), 0)
        return with_nanoseconds(datetime.combine(day, clock, _zone(parts["zone"])), finer)
    except ValueError:
        order = f" with the {'day' if day_first else 'month'} first, as in other cells"
        raise UnfitError("is not a date" + order * ("one" in parts)) from None


def _clock(found: re.Match[str]) -> tuple[time, int]:
    hour = int(found["hour"])
    if half := found["half"]:
        if not 1 <= hour <= 12:
            raise ValueError
        hour = hour % 12 + 12 * (half.lower() == "pm")
    micro, finer = divmod(_fraction(found), 1000)
    return time(hour, int(found["minute"]), int(found["second"] or 0), micro), finer


def _fraction(found: re.Match[str]) -> int:
    digits = (found["fraction"] or "").rstrip("0")
    if len(digits) > 9:
        raise UnfitError("is finer than a nanosecond")
    return int(digits.ljust(9, "0"))


def _zone(written: str | None) -> timezone | None:
    if not written or written.isalpha():
        return UTC if written else None
    digits = written[1:].replace(":", "").ljust(6, "0")
    offset = timedelta(hours=int(digits[:2]), minutes=int(digits[2:4]), seconds=int(digits[4:]))
    return timezone(-offset if written[0] == "-" else offset)


def days_in(text: Column) -> Column:
    """The different starts of the cells, as far as a date goes, in the order that they come."""
    starts = pc.binary_slice(without_blanks(text).view(pa.binary()), 0, len("31/12/2026"))
    return starts.unique().drop_null()


def _is_day_first(text: Column, name: str, notation: Notation) -> bool:
    one, other = _day_and_month(starts := days_in(text))
    if not one.any():
        return True
    first = notation.first_cells(name) if notation.first_cells else None
    start = [] if first is None else [_day_and_month(first)]
    for days, months in [*start, (one, other)]:
        if len(telling := np.flatnonzero((days > 12) != (months > 12))):
            return bool(days[telling[0]] > 12)
    if not len(unsure := np.flatnonzero((one != other) & (one <= 12))):
        return True
    row = pc.index(pc.starts_with(text.view(pa.binary()), starts[unsure[0]].as_py()), True).as_py()
    (cell,) = to_python(text.slice(row, 1))
    mark = cell.lstrip("0123456789")[0]
    clock = _format_of_clock(_patterns()[1].fullmatch(cell))
    error = AmbiguousDateError(
        f"{brief(cell)} in column {name} is ambiguous; pass --date-format "
        f"'%d{mark}%m{mark}%Y{clock}' if the day is first, or '%m{mark}%d{mark}%Y{clock}' if the "
        "month is"
    )
    error.row = row
    raise error


def _format_of_clock(found: re.Match[str] | None) -> str:
    """The `strptime` format of what follows a date's year."""
    if not found:
        return ""
    hour = "%I" if found["half"] else "%H"
    codes = {"hour": hour, "minute": "%M", "second": "%S", "fraction": "%f", "half": "%p"}
    codes["zone"] = "%Z" if (found["zone"] or "").lower() in ("utc", "gmt") else "%z"
    form, at = "", found.end("year")
    for part in filter(found.group, codes):
        form, at = form + found.string[at : found.start(part)] + codes[part], found.end(part)
    return form


def _day_and_month(text: Column) -> list[np.ndarray]:
    """The first two numbers of cells such as `03/02/2026`, and 0 for other cells."""
    found = pc.extract_regex(text, "^" + _DAYS_WRITTEN[1]).flatten()
    return [part.cast(pa.string()).cast(pa.int8()).fill_null(0).to_numpy() for part in found[:2]]


def _as_iso(text: Column, notation: Notation, kind: pa.DataType) -> Column | None:
    """The quick way, if every cell is ISO 8601 and of this type."""
    if _has_day_second(notation.date_format):
        return None
    try:
        text.slice(0, 8).cast(kind)  # Arrow goes on past a cell that fails, and slowly.
        if getattr(kind, "unit", None) == "ns":  # Beyond these years, it would wrap around.
            least, most = (each.as_py() or "2000" for each in pc.min_max(text).values())
            if least < "1678" or most >= "2262":
                return None
        column = text.cast(kind)
    except pa.ArrowInvalid:
        return None
    return None if len(beyond_the_years(column)) else column


def dates(text: Column, name: str, notation: Notation) -> Column:
    if (column := _as_iso(text := without_blanks(text), notation, pa.date32())) is not None:
        return column
    parse = _parser(text, name, notation)

    def day_of(cell: str) -> date:
        if nanoseconds_of(moment := parse(cell)) or moment.tzinfo or moment.time() != time():
            raise UnfitError("would lose its time of day as a date")
        return moment.date()

    return column_of(text, name, day_of, pa.date32())


def timestamps(text: Column, name: str, notation: Notation, kind: pa.DataType) -> Column:
    text = without_blanks(text)
    read_as = pa.timestamp("ns" if kind.unit == "ns" else "us", kind.tz and "UTC")
    if (column := _as_iso(text, notation, read_as)) is not None:
        with contextlib.suppress(pa.ArrowInvalid):
            return column.cast(kind)
    parse = _parser(text, name, notation)

    def count_of(cell: str) -> int:
        if (moment := parse(cell)).tzinfo and not kind.tz:
            raise UnfitError("has a time zone, but the times beside it have none")
        if kind.tz and not moment.tzinfo:
            raise UnfitError("has no time zone, but the times beside it have one")
        return _since_1970(moment) - (moment.utcoffset() or timedelta()) // _MICROSECOND * 1000

    return _in_units(text, name, count_of, kind)


def _since_1970(moment: datetime) -> int:
    """Nanoseconds, by its own clock."""
    return (moment.replace(tzinfo=None) - _EPOCH) // _MICROSECOND * 1000 + nanoseconds_of(moment)


def _in_units(text: Column, name: str, count_of: Callable[[str], int], kind: pa.DataType) -> Column:
    """The column of a type that has a unit, given what counts a cell's nanoseconds."""

    def units_of(cell: str) -> int:
        units, rest = divmod(count_of(cell), NANOSECONDS[kind.unit])
        if rest:
            raise UnfitError(f"would lose digits as {kind}")
        if abs(units) >= LARGEST:
            raise UnfitError(f"does not fit {kind}")
        return units

    return column_of(text, name, units_of, f"int{kind.bit_width}").view(kind)


def has_zone(cell: str, date_format: str | None) -> bool | None:
    """None if it is no date."""
    orders = [partial(_by_patterns, day_first) for day_first in (True, False)]
    for parse in [partial(_by_format, date_format)] if date_format else orders:
        with contextlib.suppress(UnfitError):
            return parse(cell).tzinfo is not None
    return None


def timestamps_as_written(
    text: Column, name: str, notation: Notation, zoned: bool | None, finest: bool
) -> Column:
    """In UTC if `zoned`, or else if the first is. In microseconds, unless `finest` needs more."""
    text = without_blanks(text)
    if zoned is None and text.null_count < len(text):
        zoned = has_zone(to_python(text.drop_null().slice(0, 1))[0], notation.date_format)
    zone = "UTC" if zoned else None
    if finest and (column := _as_iso(text, notation, pa.timestamp("us", zone))) is not None:
        return column
    return timestamps(text, name, notation, pa.timestamp(_unit_for(text) if finest else "us", zone))


def _unit_for(text: Column) -> str:
    return "ns" if pc.match_substring_regex(text, r"[.,]\d{6}0*[1-9]").true_count else "us"


def wall_clocks(text: Column, name: str, notation: Notation) -> Column:
    """The times as they are written, without any zone."""
    text = without_blanks(text)
    for unit in ("us", "ns"):
        if (column := _as_iso(text, notation, kind := pa.timestamp(unit))) is not None:
            return column
        if _as_iso(text, notation, pa.timestamp(unit, "UTC")) is not None:
            return pc.ascii_rtrim(pc.ascii_rtrim(text, "0123456789:"), "+-Z").cast(kind)
    parse, kind = _parser(text, name, notation), pa.timestamp(_unit_for(text))
    return _in_units(text, name, lambda cell: _since_1970(parse(cell)), kind)


def datetimes(text: Column, name: str, notation: Notation) -> list[datetime | None]:
    """As Python's objects, each with the offset that it was written with."""
    text = without_blanks(text)
    if (column := _as_iso(text, notation, pa.timestamp("us"))) is not None:
        return column.to_numpy(zero_copy_only=False).tolist()
    if not text.null_count and _as_iso(text, notation, pa.timestamp("us", "UTC")) is not None:
        return list(map(datetime.fromisoformat, to_python(text)))
    return objects_at(*each_distinct(text, name, _parser(text, name, notation)))


def times_of_day(text: Column, name: str, kind: pa.DataType) -> Column:
    pattern = re.compile(_CLOCK, re.IGNORECASE | re.ASCII)

    def count_of(cell: str) -> int:
        with contextlib.suppress(ValueError):
            if found := pattern.fullmatch(cell):
                clock, finer = _clock(found)
                return _since_1970(datetime.combine(_EPOCH, clock)) + finer
        raise UnfitError("is not a time of day")

    return _in_units(without_blanks(text), name, count_of, kind)


def durations(text: Column, name: str, kind: pa.DataType) -> Column:
    """As Python, pandas and databases print them, or in ISO 8601."""
    pattern = re.compile(_DURATION, re.ASCII)

    def count_of(cell: str) -> int:
        if found := pattern.fullmatch(cell):
            days, hours, minutes, seconds = (
                int(found[part] or 0) for part in ("days", "hour", "minute", "second")
            )
            clock = ((hours * 60 + minutes) * 60 + seconds) * 10**9 + _fraction(found)
            return days * 86_400 * 10**9 + (-clock if found["sign"] == "-" else clock)
        cell = re.sub(r"^PT-(?=[\d.]+S$)", "-PT", cell)  # As results spell a negative one.
        found = re.fullmatch(r"(.*?)(?:\.(?P<fraction>\d+)(S))?", cell, re.DOTALL)
        assert found
        try:
            whole = msgspec.convert(found[1] + (found[3] or ""), timedelta) // _MICROSECOND * 1000
        except msgspec.ValidationError:
            raise UnfitError("is not a duration") from None
        return whole + _fraction(found) * (-1 if cell[0] == "-" else 1)

    return _in_units(without_blanks(text), name, count_of, kind)
