"""The pairs of one batch, in the lists that the loop for their shape fills."""

from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from types import SimpleNamespace
from typing import Any

from spillmr.codec.columns import Values
from spillmr.codec.frozen import Pickled, thaw
from spillmr.operators.unrolled.fitting import as_key, merged, shape_of_all
from spillmr.operators.unrolled.sealed import Sealed
from spillmr.operators.unrolled.shapes import (
    ANYTHING,
    SCALARS,
    Body,
    Constant,
    Scalar,
    Shape,
    Unchecked,
)
from spillmr.operators.unrolled.snapshots import SMALL, TEXT, fixed_size, snapshot
from spillmr.system import tuning

_ANY_KEY = Unchecked()


def _again(pair: Any, *unpacked: Any) -> list[Any]:
    """The pair, for another loop to unpack. One that is an iterator has been used up."""
    return [iter(unpacked) if isinstance(pair, Iterator) else pair]


def _loop(key: Shape, value: Shape) -> Callable[..., list[Any] | None]:
    body = Body(["try: key, value = pair", "except (TypeError, ValueError): return again(pair)"])
    body.measures = False
    key.write("key", body)
    body.measures = True
    value.write("value", body)
    is_measured = any("size +=" in line for line in body.lines)
    body.lines += [f"{name}s.append({name})" for name in body.kept]
    body.lines += ["if size > limit: break"] * is_measured
    arguments = [
        *(f"constant{at}" for at in range(len(body.constants))),
        *(f"{name}s" for name in body.kept),
    ]
    source = [
        f"def loop({', '.join(arguments)}, pairs, tally, limit):",
        " size = tally.size",
        " try:",
        "  for pair in pairs:",
        *(f"   {line}" for line in body.lines),
        " finally: tally.size = size",
    ]
    return partial(_compiled("\n".join(source)), *body.constants)


@lru_cache(64)
def _compiled(source: str) -> Any:
    made: dict[str, Any] = {
        "again": _again,
        "small": SMALL,
        "text": TEXT,
        "snapshot": snapshot,
        "fixed_size": fixed_size,
    }
    exec(compile(source, "<spillmr>", "exec"), made)
    return made["loop"]


class HeldPairs:
    """One batch of pairs of one shape."""

    def __init__(self, key: Shape = _ANY_KEY, value: Shape = ANYTHING, loop: Any = None) -> None:
        self._key, self._value, self._loop = key, value, loop or _loop(key, value)
        self.is_unrolled = value != ANYTHING
        self.key_lists: list[list[Any]] = [[] for _ in range(key.leaves())]
        self._value_lists: list[list[Any]] = [[] for _ in range(value.leaves())]
        self.lists = self.key_lists + self._value_lists
        self.fill = partial(self._loop, *self.lists)
        """`fill(pairs, tally, limit)` adds the values' bytes to `tally.size`, up to the limit.
        If it stops at something of another shape, it returns a list of that."""
        self.sealed = Sealed(key, value)
        """Pairs that came before those in the lists. Take them first."""
        self._left_at: tuple[int, Shape, Shape] | None = None
        """The first pair that another loop could not take, and that loop's shapes."""

    def __len__(self) -> int:
        return len(self.key_lists[0])

    def rolled_up(self) -> "HeldPairs":
        """The same pairs, in a batch that takes any shape."""
        if not self.is_unrolled:
            return self
        general, count = HeldPairs(), len(self)
        keys, values = general.lists
        keys += self._key.objects(iter(self.key_lists), count)
        values += self._value.objects(iter(self._value_lists), count)
        general.sealed, self.sealed.takes_more = self.sealed, False
        general._left_at = count, self._key, self._value
        return general

    def take(self, splits_keys: bool, limit: int) -> tuple[Any, Any, "HeldPairs"]:
        """The keys, the values, and an empty batch for the pairs that are likely to follow."""
        count = len(self)
        keys = self._key.column(iter(self.key_lists), count)
        values = self._value.column(iter(self._value_lists), count)
        if self.is_unrolled:
            return keys, values, HeldPairs(self._key, self._value, self._loop)
        step = count // 8 + 1
        value = self._shape_of_values(values, step)
        if value in (ANYTHING, SCALARS):
            return keys, values, HeldPairs()
        key = self._shape_of_keys(keys, step) if splits_keys else _ANY_KEY
        if Pickled in map(type, values) and _are_short(values):
            values = _taken_apart(values, value, limit)
        return keys, values, HeldPairs(key, value)

    def _shape_of_keys(self, keys: list[Any], step: int) -> Shape:
        at, earlier, _ = self._left_at or (0, None, None)
        shape = shape_of_all(keys[::step] + keys[at : at + 1])
        return as_key(merged(earlier, shape) if earlier else shape)

    def _shape_of_values(self, values: list[Any], step: int) -> Shape:
        at, _, earlier = self._left_at or (0, None, None)
        sample = values[::step] + values[at : at + 1]
        if not _are_short(sample):
            return ANYTHING
        shape = shape_of_all(thaw(sample))
        if shape == Scalar(int) and not earlier and all(each is sample[0] for each in sample):
            return Constant(sample[0])  # Counting yields only ones.
        # What was rare once, such as a None in some field, will come again.
        return merged(earlier, shape) if earlier else shape


def _are_short(values: list[Any]) -> bool:
    return all(
        len(each) <= tuning.LONGEST_SAMPLED_PICKLE for each in values if type(each) is Pickled
    )


def _taken_apart(values: list[Any], shape: Shape, limit: int) -> Values:
    """Pickles as the column that later batches will be, if they fit its shape and the limit."""
    held, tally = HeldPairs(value=shape), SimpleNamespace(size=0)
    misfit = held.fill(((None, *thaw([value])) for value in values), tally, limit)
    return values if misfit or tally.size > limit else held.take(False, limit)[1]
