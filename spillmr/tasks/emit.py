"""Where a map task's pairs go: through a table of states if they fold, and then to its outlet."""

from collections.abc import Callable, Iterable
from typing import Any

import pyarrow as pa

from spillmr.codec.buffers import Column
from spillmr.codec.columns import Values, cut_by_size, to_column, to_python
from spillmr.codec.key_columns import encode_keys
from spillmr.codec.keys import KeyTypeError
from spillmr.codec.user_columns import from_job
from spillmr.errors import JobError, MemoryLimitError, RecordTooLargeError
from spillmr.inputs.places import Place, stretch
from spillmr.job.aggregates import is_declared
from spillmr.operators.folds import FoldTable, fold_of, keys_from_job
from spillmr.operators.selecting import order_bytes
from spillmr.results.write.writer import Pairs
from spillmr.shuffle.rows import Rows
from spillmr.shuffle.runs import Spill
from spillmr.shuffle.spiller import Spiller
from spillmr.system.budget import Budget
from spillmr.system.process import release_freed_memory
from spillmr.system.units import MIB, format_size
from spillmr.tasks.sampling import Sampling
from spillmr.tasks.task import Report, Work
from spillmr.tasks.write import Unshuffled


class Emitter:
    """Takes batches of pairs in input order."""

    def __init__(
        self,
        work: Work,
        task_name: str,
        outlet: Spiller | Unshuffled,
        sampling: Sampling | None,
        spill_limit: int | None,
    ) -> None:
        self._stage, self._budget, self._task_name = work.stage, work.budget, task_name
        self._outlet, self._sampling, self._spill_limit = outlet, sampling, spill_limit
        combiner = work.stage.combiner
        self._fold = fold_of(combiner, work.budget) if is_declared(combiner) else None
        self._table = None
        self.keys_from: Callable[[Any], Values] = from_job
        if self._fold and self._fold.simple_folds() and not sampling:
            widens, limit = work.stage.reducer.widens, work.budget.largest_table
            self._table = FoldTable(self._fold, widens, limit, self._send_states, self._send_pairs)
            self.keys_from = keys_from_job
        self.sources: list[Place] = []
        """The first and the last record that the pairs at hand may have come from, if known."""

    def add(self, keys: Values, values: Values) -> None:
        """What a `mapper` yielded. Between its calls, the table would have left the cache."""
        self._empty_table()
        self._send_pairs(keys, values)

    def add_all(self, batches: Iterable[Pairs]) -> None:
        for pairs in batches:
            self.add(pairs.keys, pairs.values)
            del pairs  # Or it would be held while the next is made.

    def fold_all(self, batches: Iterable[Pairs]) -> None:
        """What a batch method yields, with `keys_from` for its keys."""
        add = self._table.add if self._table else self._send_pairs
        for pairs in batches:
            add(pairs.keys, pairs.values)
            del pairs  # Or it would be held while the job makes the next.

    def add_states(self, keys: Values, states: Column) -> None:
        """For pairs that have been folded already."""
        self._empty_table()
        self._send_states(keys, states)

    def make_room(self, size: int) -> None:
        """A bulky record's copies need all of the share."""
        if size > self._budget.bulky:
            self._spill()
            release_freed_memory()

    def finish(self, report: Report) -> None:
        self._spill()
        report.rows_in += self._outlet.rows_in + (self._table.merged if self._table else 0)
        report.bulkiest = max(report.bulkiest, _bulkiest_pair(self._outlet.spills, self._budget))
        self._check_spills()

    def _empty_table(self) -> None:
        if self._table:
            self._table.empty()

    def _spill(self) -> None:
        self._empty_table()
        self._outlet.spill()

    def _send_states(self, keys: Values, states: Column) -> None:
        encoded, originals = encode_keys(keys)
        assert isinstance(self._outlet, Spiller)  # Nothing is folded for a map-only job.
        self._outlet.add_folded(Rows.of(encoded, states, originals))
        self._check_spills()

    def _send_pairs(self, keys: Values, values: Values) -> None:
        column = to_column(values)
        if self._sampling:
            self._sampling.show(list(zip(to_python(keys), to_python(column), strict=True)))
        if self._stage.partitioning is None:
            rows = Rows.of(pa.repeat(b"", len(keys)), column, to_column(keys))
            self._check_pair(rows.size // max(len(rows), 1))
        else:
            rows = self._shuffled(keys, values, column)
        if _holds_a_row_over(self._budget.bulky, rows):
            self._outlet.spill()
            release_freed_memory()
            self._outlet.add(rows)
            self._outlet.spill()
        else:
            self._outlet.add(rows)
        self._check_spills()

    def _shuffled(self, keys: Values, values: Values, column: Column) -> Rows:
        try:
            encoded, originals = encode_keys(keys)
        except (KeyTypeError, RecursionError) as error:
            where = stretch(*self.sources) if self.sources else self._task_name
            raise JobError(f"the mapper yielded a bad key in {where}: {error}") from None
        by = self._stage.order
        order = order_bytes(values, column, by) if by else None
        states = self._fold.start(column) if self._fold else column
        return Rows.of(encoded, states, originals, order)

    def _check_spills(self) -> None:
        spills = self._outlet.spills
        self._check_pair(spills[-1].heaviest_block if spills else 0)
        if self._spill_limit is not None:
            check_fits_in_memory(sum(spill.size for spill in spills), self._spill_limit)

    def _check_pair(self, size: int) -> None:
        if size > 2 * self._budget.record + MIB:
            raise RecordTooLargeError(
                f"the mapper yielded a pair of {format_size(size)} in {self._task_name}, "
                "more than this --memory allows; raise it"
            )


def _holds_a_row_over(size: int, rows: Rows) -> bool:
    pieces = cut_by_size(rows.batch, size // 2, len(rows)) if rows.size > size else []
    return any(stop - start == 1 and rows.slice(start, stop).size > size for start, stop in pieces)


def _bulkiest_pair(spills: list[Spill], budget: Budget) -> tuple[int, str]:
    """For `Report.bulkiest`. A block of rows is that heavy only if it is a single pair."""
    heaviest = max((spill.heaviest_block for spill in spills), default=0)
    if heaviest <= budget.record // 2:
        return 0, ""
    return heaviest * budget.share // budget.record, f"a pair of {format_size(heaviest)}"


def check_fits_in_memory(spilled: int, limit: int) -> None:
    if spilled > limit:
        raise MemoryLimitError(
            "the runs no longer fit in --memory; use the local_disk store, or raise --memory"
        )
