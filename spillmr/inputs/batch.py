"""A batch of input records, as a mapper or a batch mapper wants them."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import msgspec
import pyarrow as pa

from spillmr.codec.buffers import Column
from spillmr.codec.cells import spell_cell
from spillmr.codec.columns import Values, to_column, to_python
from spillmr.codec.user_columns import for_job
from spillmr.inputs.places import Place, Reject
from spillmr.inputs.splits import Limits
from spillmr.job.lookups import Paths


class Batch(msgspec.Struct):
    path: str
    count: int
    records: Any
    """An Arrow record batch, or an iterable of Python records."""
    place: Callable[[int], Place]
    keys: list[Any] | None = None
    """Where the input is pairs, what the mapper gets in place of the path."""
    progress: float = 1.0
    names: Callable[[int], Sequence[str]] | None = None
    """The columns that a record has in its file, for when a mapper asks for another."""


class ReadRequest(msgspec.Struct):
    """What a task asks of the readers, and what they note for it."""

    columnar: bool
    limits: Limits
    reject: Reject
    fields_seen: dict[str, set[str]] = {}
    """JSON fields by input. Only after every task is a wanted one known to be nowhere."""
    share: int = 0
    """The memory of the task's worker, of which a reader may take a part; 0 outside a task."""
    scratch: str = ""
    """Where a reader may keep files while the task runs."""
    paths: Paths | None = None
    """All that a mapper can look up in a row: names, each with those inside its value."""
    inputs_read: set[str] = set()
    """Those that had records which `Input.where` left out. Such an input is not empty."""

    @property
    def looked_up(self) -> frozenset[str] | None:
        """The only names that a mapper's dicts need hold."""
        return None if self.paths is None else frozenset(path[0] for path in self.paths)


def record_batch(columns: Sequence[Column], names: Sequence[str], size: int) -> pa.RecordBatch:
    if not columns:
        return pa.RecordBatch.from_arrays([pa.nulls(size)], [""]).select([])
    return pa.RecordBatch.from_arrays(list(columns), list(names))


def pair_batch(
    path: str, keys: Values, values: Values, place: Callable[[int], Place], columnar: bool
) -> Batch:
    if columnar:
        columns = [for_job(to_column(keys)), for_job(to_column(values))]
        return Batch(path, len(keys), record_batch(columns, ["key", "value"], len(keys)), place)
    return Batch(path, len(keys), to_python(values), place, to_python(keys))


def spelt_column(values: Iterable[Any]) -> Column:
    """Each value's text. Bytes that are not UTF-8 become lone surrogates, as in file names."""
    decoded = (v.decode(errors="surrogateescape") if type(v) is bytes else v for v in values)
    cells = [spell_cell(value, True)[0] for value in decoded]
    return pa.array(cells, pa.binary()).view(pa.string())
