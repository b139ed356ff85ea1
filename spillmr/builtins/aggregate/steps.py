"""The step in which `aggregate` reads and folds. `ordering` has the one that may follow."""

from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spillmr import (
    CountDistinct,
    Fold,
    Input,
    InputInfo,
    Job,
    Max,
    Min,
    Options,
    Quantile,
    Sum,
    UsageError,
)
from spillmr.builtins.aggregate.ordering import as_keys, first_rows, is_ordered, ordering_steps
from spillmr.builtins.aggregate.plan import PERIODS, Of, Plan
from spillmr.columns import (
    BadCells,
    Column,
    Numerals,
    Spans,
    as_text,
    lengths_of,
    means,
    numbers_in,
    take,
    to_list,
    with_places,
    without_nan,
)

_FOLDS: dict[str, Any] = {"min": Min, "max": Max, "min_text": Min, "max_text": Max, "places": Max}
_FOLDS |= dict.fromkeys(("count_distinct", "count_short"), CountDistinct)
_SOURCES = {"min_text": "text", "max_text": "text"} | dict.fromkeys(
    ("sum", "min", "max", "median", "quantile"), "numbers"
)
"""What each partial folds, if that is not a column of its own."""
_KEPT_BY_A_FLOAT = 10**15


def steps_for(job: Any, files: list[InputInfo], options: Options) -> list[Job]:
    if any(file.format in ("lines", "files") for file in files):
        raise UsageError(f"aggregate reads tables, not {options.input_format}")
    if options.reducers == 0:
        raise UsageError("aggregate needs at least one reducer")
    plan = Plan(job, files)
    return [_Folding(plan), *ordering_steps(plan, options)]


def _source(partial: Of) -> Of:
    return Of(_SOURCES.get(partial.operation, partial.operation), partial.column)


class _Folding(Job):
    partitioner = "range"
    common_scale = True

    def __init__(self, plan: Plan) -> None:
        self._plan, self._sources = plan, list(dict.fromkeys(map(_source, plan.partials)))
        self.inputs = {
            "": Input(
                "table", columns=plan.read, where=plan.where, compact=True, share_batches=True
            )
        }
        # With nothing to fold, a null is, to list the distinct keys.
        self.reducer = tuple(map(self._fold, plan.partials)) or (Max(of=0),)
        self.columns = None if is_ordered(plan) else plan.columns

    def _fold(self, partial: Of) -> Fold:
        at = self._sources.index(_source(partial))
        if partial.q is not None:
            return Quantile(partial.q, of=at)
        return _FOLDS.get(partial.operation, Sum)(of=at)

    def map_batch(self, path: str, batch: pa.RecordBatch) -> Iterator[Any]:
        keys = [
            _period_numbers(cells, key.period) if key.period else cells
            for key, cells in zip(self._plan.keys, batch.columns, strict=False)
        ]
        yield as_keys(keys or [np.zeros(len(batch), np.int64)]), self._values(batch)

    def _values(self, batch: pa.RecordBatch) -> tuple[Any, ...]:
        ones = pa.array(np.ones(len(batch), np.int8))
        plan, known = self._plan, {Of("count"): ones}
        for at, name in enumerate(plan.distinct, len(plan.keys)):
            cells = batch.column(at)
            if name in plan.distinct_texts:
                known[Of("count_short", name)], cells = _short_and_long(cells)
            known[Of("count_distinct", name)] = self._filled(pc.dictionary_decode(cells))
        first_text = len(plan.keys) + len(plan.distinct)
        for at, name in enumerate(plan.texts, first_text):
            known[Of("text", name)] = self._filled(as_text(without_nan(batch.column(at))))
        for name, (numbers, places) in self._all_numbers(batch, first_text + len(plan.texts)):
            known |= {Of("numbers", name): numbers, Of("places", name): places}
            if Of("present", name) in self._sources:
                known[Of("present", name)] = _present(numbers, ones)
        return tuple(known[each] for each in self._sources) or (None,)

    def _filled(self, cells: Column) -> Column:
        if not self._plan.empty_is_missing or cells.type != pa.string():
            return cells
        return cells if (filled := lengths_of(cells) > 0).all() else pc.if_else(filled, cells, None)

    def _all_numbers(self, batch: pa.RecordBatch, first: int) -> list[tuple[str, Any]]:
        """Every column is read before any fails, so that one pass finds all the bad rows."""
        numbers, failures = [], []
        for at, name in enumerate(self._plan.numeric, first):
            try:
                numbers.append((name, self._numbers(batch, at, name)))
            except BadCells as failure:
                failures.append((failure.rows, self._advised(failure.causes, name)))
        if failures:
            rows, causes = map(np.concatenate, zip(*failures, strict=True))
            rows, firsts = np.unique(rows, return_index=True)
            raise BadCells(rows, causes[firsts], len(batch))
        return numbers

    def _advised(self, causes: Any, name: str) -> Any:
        if any(
            of.column == name and (of.operation == "sum" or of.q is not None)
            for of in self._plan.partials
        ):
            return causes
        hint = f"; to compare text, write {name}:text"
        return np.array([c + hint * c.endswith("not a number") for c in causes], object)

    def _numbers(self, batch: pa.RecordBatch, at: int, name: str) -> tuple[Any, Column | None]:
        """A column's numbers, and the places of each."""
        column = batch.column(at)
        if name in self._plan.stored:
            return without_nan(pc.dictionary_decode(column)), None
        if pa.types.is_integer(column.type):
            return column, None
        if pa.types.is_decimal(column.type) and column.type.scale > 0:
            missing = column.is_null().to_numpy(zero_copy_only=False)
            return column, pa.array(np.full(len(batch), column.type.scale, np.int16), mask=missing)
        cells = numbers_in(batch, at)
        return cells.exact(), _places(cells, len(batch))

    def finish_batch(self, keys: Column, totals: Column) -> Iterator[Any]:
        plan, width = self._plan, len(self._plan.keys)
        fields = keys.flatten() if width > 1 else [keys][:width]
        known = dict(zip(plan.partials, totals.flatten(), strict=False))
        if is_ordered(plan):
            by = [
                fields[at] if at < width else self._value(plan.asked[at - width], known)
                for at, _ in plan.order
            ]
            rows, order = first_rows(plan, by, len(keys))
            if rows is not None:
                fields = [take(field, rows) for field in fields]
                known = {partial: take(column, rows) for partial, column in known.items()}
        fields = [
            _period_names(cells, key.period) if key.period else cells
            for key, cells in zip(plan.keys, fields, strict=True)
        ]
        figures = tuple(self._figure(each, known) for each in plan.asked)
        if is_ordered(plan):
            yield order, (*fields, *figures)
        else:
            yield as_keys(fields) if any(key.period for key in plan.keys) else keys, figures

    def _value(self, asked: Of, known: dict[Of, Column]) -> Column:
        """A figure, though not as it is to be spelt."""
        first, *more = (known[partial] for partial in self._plan.partials_of(asked))
        if asked.operation == "count_distinct" and more:
            return pc.add(first, more[0])
        return means(first, more[0]) if asked.operation == "mean" else first

    def _figure(self, asked: Of, known: dict[Of, Column]) -> Column | list[Any]:
        value, stored = self._value(asked, known), self._plan.stored.get(asked.column)
        if (places := Of("places", asked.column)) in self._plan.partials_of(asked):
            return with_places(value, known[places])
        if stored is not None and asked.q is not None:
            return _typed_quantiles(value, stored, asked.q)
        is_extreme = stored is not None and asked.operation in ("min", "max")
        return value.cast(stored) if is_extreme and value.type != stored else value


def _short_and_long(cells: Column) -> tuple[Column, Column]:
    """Texts that an integer can stand for, which is far quicker to compare; and the others.

    A whole number stands for itself. Other texts of one word are that word, made negative.
    """
    spans = Spans.of(cells)
    codes, is_short = spans.whole_numbers()
    if not is_short.all():
        words = spans.padded(1).view(np.int64)[:, 0]
        # Its bytes are counted, since a NUL could not be told from the zeros that pad a word.
        filled = np.bitwise_count((words.view(np.uint8) != 0).view(np.uint64))
        codes = np.where(is_short, codes, -words)
        is_short |= (filled == spans.lengths) & (words > 0)
    if is_short.all():
        return pa.array(codes), pa.nulls(len(cells))
    longer = cells.take(pa.array(np.arange(len(cells)), mask=is_short)) if is_short.any() else cells
    return pa.array(codes, mask=~is_short), longer


def _period_numbers(times: Column, period: str) -> Column:
    missing = times.is_null().to_numpy(zero_copy_only=False) if times.null_count else None
    ticks = times.view(f"int{times.type.bit_width}")
    numbers = (ticks.fill_null(0) if times.null_count else ticks).to_numpy()
    if times.type == pa.date32():
        numbers = np.multiply(numbers, 24 if period == "hour" else 1, dtype=np.int64)
    else:
        unit = np.timedelta64(1, "h" if period == "hour" else "D")
        numbers = numbers // int(unit // np.timedelta64(1, times.type.unit))
    if period in ("year", "month"):
        # The calendar is slow, so it is asked once for each day if those are fewer than the rows.
        first, last = int(numbers.min()), int(numbers.max())
        days = np.arange(first, last + 1) if last - first < len(numbers) else numbers
        periods = days.view(PERIODS["day"]).astype(PERIODS[period]).view(np.int64)
        numbers = periods if days is numbers else periods.take(numbers - first)
    return pa.array(numbers, mask=missing)


def _period_names(numbers: Column, period: str) -> Column:
    """As in ISO 8601: `2026`, `2026-01`, `2026-01-31` and `2026-01-31T23`."""
    times = numbers.cast(pa.int64()).fill_null(0).to_numpy().view(PERIODS[period])
    missing = numbers.is_null().to_numpy(zero_copy_only=False)
    return pa.array(np.datetime_as_string(times), pa.string(), mask=missing)


def _typed_quantiles(exact: Column, stored: pa.DataType, q: Decimal) -> Column | list[Any]:
    """Of one type whatever the values, unless integers have too many digits for floats."""
    if pa.types.is_floating(stored) or exact.null_count == len(exact):
        return exact
    if pa.types.is_decimal(stored):
        places = stored.scale + max(-int(q.normalize().as_tuple().exponent), 0)
        return with_places(exact, pa.repeat(max(places, 0), len(exact)))
    floats = means(exact, exact.is_valid().cast(pa.int64()))
    if (pc.max(pc.abs(floats)).as_py() or 0) < _KEPT_BY_A_FLOAT:
        return floats
    shortest = with_places(exact, pa.nulls(len(exact)))
    numbers = shortest if isinstance(shortest, list) else to_list(shortest)
    return [n if n is None or abs(n) >= _KEPT_BY_A_FLOAT else float(n) for n in numbers]


def _places(cells: Numerals, size: int) -> Column | None:
    if not cells.scale:
        return None
    places = np.full(size, cells.places, np.int16 if cells.scale < 1 << 15 else np.int32)
    return pa.array(places, mask=cells.missing)


def _present(numbers: Column | list[Any], ones: Column) -> Any:
    if isinstance(numbers, list):
        return [int(number is not None) for number in numbers]
    return numbers.is_valid().cast(pa.int8()) if numbers.null_count else ones
