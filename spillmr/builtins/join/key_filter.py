"""Dropping, before the shuffle, rows of a large table that have no partner in a small one."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from spillmr.codec.buffers import Numbers
from spillmr.codec.key_columns import encode_keys, hash_partitions
from spillmr.codec.user_columns import from_job
from spillmr.errors import BadRecord, SpillmrError
from spillmr.inputs.batch import ReadRequest
from spillmr.inputs.reading import InputFile
from spillmr.inputs.records import read_batches
from spillmr.inputs.splits import Limits, Split
from spillmr.system.units import MIB

_BITS = 1 << 25
_SMALL_SIDE = 128 * MIB
_LARGE_SIDE = 16 * MIB
_PAYS_BELOW = 0.7
_BATCHES_BETWEEN_TRIALS = 32


def is_worth_filtering(large: list[InputFile], small: list[InputFile], workers: int) -> bool:
    """The main process reads the small side by itself, so that must be a small part of the work."""
    if not all(file.kind != "pipe" and file.can_be_cut for file in small):
        return False
    small_size, large_size = (sum(file.size for file in side) for side in (small, large))
    return large_size > max(_LARGE_SIDE, 2 * workers * small_size) and small_size < _SMALL_SIDE


class KeyFilter:
    """One bit for each hash of the small side's keys. A key whose bit is clear has no partner."""

    def __init__(self) -> None:
        self._bits = np.zeros(_BITS // 8, np.uint8)
        self._batches_until_trial = 0

    @classmethod
    def of(
        cls, files: list[InputFile], keys: list[str], keys_of: Callable[[str, pa.RecordBatch], Any]
    ) -> "KeyFilter | None":
        """None if the files cannot be read: their own tasks will say why."""
        made = cls()
        wanted = ReadRequest(True, Limits(MIB, 4 * MIB), lambda place, cause: None)
        try:
            for file in files:
                if file.reading.format == "parquet" and file.kind == "file":
                    file = replace(file, reading=replace(file.reading, columns=tuple(keys)))
                for batch, _ in read_batches([Split(file, 0, file.size)], wanted):
                    made._set(*_positions(keys_of(batch.path, batch.records)))
        except (SpillmrError, BadRecord):
            return None
        return made

    def _set(self, bytes_at: Numbers, masks: Numbers) -> None:
        """`np.bitwise_or.at` is slow. Of two writes to one byte only one lands, so repeat."""
        while len(masks):
            self._bits[bytes_at] |= masks
            unset = (self._bits.take(bytes_at) & masks) == 0
            bytes_at, masks = bytes_at[unset], masks[unset]

    def survivors(self, keys: Any) -> Numbers | None:
        """The rows that may have a partner, or None if most do and all should be kept."""
        if self._batches_until_trial:
            self._batches_until_trial -= 1
            return None
        bytes_at, masks = _positions(keys)
        rows = np.flatnonzero((self._bits.take(bytes_at) & masks) != 0)
        if len(rows) < _PAYS_BELOW * len(masks):
            return rows
        self._batches_until_trial = _BATCHES_BETWEEN_TRIALS
        return None


def _positions(keys: Any) -> tuple[Numbers, Numbers]:
    bits = hash_partitions(encode_keys(from_job(keys))[0], _BITS).view(np.intp)
    return bits >> 3, np.uint8(1) << (bits.astype(np.uint8) & 7)
