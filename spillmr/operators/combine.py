"""How a job's map output is combined before it is spilled."""

from collections.abc import Iterator
from functools import partial
from itertools import count
from typing import Any

import numpy as np

from spillmr.codec import buffers
from spillmr.codec.columns import to_column
from spillmr.codec.concat import concat
from spillmr.errors import JobError, brief
from spillmr.job.aggregates import is_declared
from spillmr.job.calls import as_generator, running
from spillmr.operators.collect import Collector
from spillmr.operators.folds import Fold, fold_of
from spillmr.operators.groups import SLICE_ROWS, GroupBatch, slices_of
from spillmr.shuffle.rows import Rows, SortedRows
from spillmr.shuffle.spiller import Combining
from spillmr.system.budget import Budget


def map_side_fold(combiner: Any) -> Fold | None:
    """The fold whose states, not the mapper's values, go through the shuffle."""
    return fold_of(combiner) if is_declared(combiner) else None


def combining_of(combiner: Any, widens: bool, budget: Budget) -> Combining:
    if fold := map_side_fold(combiner):
        may_fold = partial(fold.stays_within, size=budget.long_list)
        return Combining(fold=fold.merge, may_fold=may_fold, widen=widens)
    if combiner is None:
        return Combining()
    generator = as_generator(combiner, "combiner")
    return Combining(rewrite=partial(_rewrite, generator, budget.python_batch))


def _rewrite(combiner: Any, slice_bytes: int, batch: SortedRows) -> Rows:
    """Call a hand-written combiner for each key that has several rows.

    It gets at most a slice of values at a time, so a value that it builds cannot grow unbounded.
    """
    heads, values = batch.heads(), batch.values()
    sizes = np.diff(batch.starts, append=len(batch))
    several, single = np.flatnonzero(sizes > 1), np.flatnonzero(sizes == 1)
    groups = GroupBatch(
        buffers.take(heads.decoded_keys(), several),
        values.filter(np.repeat(sizes > 1, sizes)),
        np.cumsum(sizes[several]) - sizes[several],
        continues=False,
    )
    owners = [single]
    columns = [buffers.take(values, batch.starts[single])] if len(single) else []
    del values
    collector = Collector("combiner", slice_bytes, SLICE_ROWS)
    for batches in (collector.drain(_outputs(combiner, groups, slice_bytes)), collector.rest()):
        for numbers, combined in batches:
            owners.append(several[numbers])
            columns.append(to_column(combined))
    if not columns:
        return heads.slice(0, 0)
    owner = np.concatenate(owners)
    order = np.argsort(owner, kind="stable")
    return heads.take(owner[order], buffers.take(concat(columns), order))


def _outputs(combiner: Any, groups: GroupBatch, slice_bytes: int) -> Iterator[tuple[int, Any]]:
    key = None
    with running(lambda: f"the combiner failed on key {brief(key)}"):
        for piece in slices_of(groups, slice_bytes):
            for number, key, values in zip(count(piece.first_group), piece.keys, piece.values):
                for value in combiner(key, iter(values)):
                    if type(value) is tuple and type(values[0]) is not tuple:
                        _refuse_pair(key, value)
                    yield number, value


def _refuse_pair(key: Any, value: tuple[Any, ...]) -> None:
    """Other tools' combiners yield pairs. A small number may be the key by chance; text is not."""
    if len(value) == 2 and value[0] is key and isinstance(key, str | tuple):
        raise JobError("the combiner yielded (key, value); it must yield only the value")
