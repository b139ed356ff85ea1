"""Finding a key's rows through the index, without numpy or pyarrow."""

import contextlib
import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

from spillmr.codec.cells import JSON_VALUE, Shape, is_utf8, unescape_tsv
from spillmr.codec.keys import LETTER_OF_BYTE, KeyTypeError, encode_key, hash_partition
from spillmr.errors import JobError
from spillmr.results.manifest import Manifest, indexed_key
from spillmr.results.read.part import UNPARSABLE, PartReader, shapes_of
from spillmr.results.read.restoring import as_text_shape, parse_cells

_MAY_BE_ESCAPED = re.compile(rb'[\\"\0-\x1f]')
_UNENCODED = {"base64": "bytes", "base64-str": "str", "escaped": "str"}
"""What JSON Lines and Parquet store encoded, TSV shows as it is."""


class Found(NamedTuple):
    """Rows of one block."""

    reader: PartReader
    block: int
    rows: Sequence[int]
    keys: list[Any]
    values: list[Any]

    def lines(self) -> bytes:
        lines = self.reader.data(self.block).split(b"\n")
        return b"".join(lines[row] + b"\n" for row in self.rows)


def find(manifest: Manifest, readers: list[PartReader], key: Any) -> Iterator[Found]:
    """The rows whose key is in `key`'s group. Where there are no keys, the first column's is."""
    wanted = encode_key(key)
    home = _home(manifest.partitioner, wanted, len(readers))
    has_json = any(JSON_VALUE in shapes for shapes in manifest.key_types)  # With any escapes.
    is_hidden = manifest.output_format == "parquet" or manifest.partition_by or manifest.values_only
    verbatim = b"" if is_hidden or has_json else _as_written(key)
    name = manifest.columns[0] if manifest.has_dicts else None
    for number, reader in enumerate(readers):
        if reader.part.placed and home is not None and number != home:
            continue
        for block in _blocks_that_can_hold(reader, wanted):
            if not verbatim or verbatim in reader.data(block):
                keys, values = reader.pairs(block)
                with reader.parsing():
                    found = keys if reader.has_keys else [cell_of(v, 0, name) for v in values]
                    rows = _matching(found, wanted, reader.part.sorted)
                if rows:
                    keys, values = [keys[row] for row in rows], [values[row] for row in rows]
                    yield Found(reader, block, rows, keys, values)


def cell_of(row: Any, position: int, name: str | None) -> Any:
    """With a `name`, a dict is the row and not its one cell."""
    if name is not None and isinstance(row, dict):
        return row.get(name)
    cells = row if isinstance(row, tuple) else (row,)
    return cells[position] if position < len(cells) else None


def _home(partitioner: str, key: bytes, parts: int) -> int | None:
    if partitioner == "first-letter":
        return LETTER_OF_BYTE[key[0] if key else 0]
    return hash_partition(key, parts) if partitioner == "hash" else None


def _as_written(key: Any) -> bytes:
    """Bytes that every row with this key holds, so that a scan can pass over blocks unparsed."""
    if isinstance(key, tuple):
        return max(map(_as_written, key), key=len, default=b"")
    if isinstance(key, int) and 1 < abs(key) < 10**15:  # An equal float or Decimal has its digits.
        return b"%d" % key
    text = encode_key(key) if isinstance(key, str) else key if isinstance(key, bytes) else b""
    return max(_MAY_BE_ESCAPED.split(text), key=len) if is_utf8(text) else b""


def _blocks_that_can_hold(reader: PartReader, key: bytes) -> range:
    if not (reader.part.sorted and reader.part.records):
        return range(len(reader.blocks) if reader.part.records else 0)
    if not reader.bounds[0] <= (start := indexed_key(key)) <= reader.bounds[1]:
        return range(0)
    first_keys = [block.first_key for block in reader.blocks]
    return range(max(bisect_left(first_keys, start) - 1, 0), bisect_right(first_keys, start))


def _matching(keys: list[Any], wanted: bytes, in_order: bool) -> Sequence[int]:
    if in_order:
        return range(*(edge(keys, wanted, key=encode_key) for edge in (bisect_left, bisect_right)))
    return [row for row, key in enumerate(keys) if bytes_if_a_key(key) == wanted]


def bytes_if_a_key(key: Any) -> bytes | None:
    try:
        return encode_key(key)
    except KeyTypeError:
        return None


def keys_named(manifest: Manifest, readers: list[PartReader], arguments: list[bytes]) -> list[Any]:
    """The keys that command-line arguments may mean: each by itself, or several as one tuple."""
    if manifest.values_only:
        firsts = _shapes_in(readers, lambda _, value: shapes_of(value)[:1])
        readings = [[*firsts, *(_UNENCODED[s] for s in firsts if s in _UNENCODED)]]
        return _distinct(key for each in arguments for key in _keys_spelt(readings, [each]))
    width = len(manifest.key_types)
    is_nested = any("json" in stored for stored in manifest.key_types)
    looks_nested = any(b"[" in argument for argument in arguments)
    containers = _shapes_in(readers, _container_shapes) if is_nested and looks_nested else []
    shapes = [
        [*stored, *(_UNENCODED[shape] for shape in stored if shape in _UNENCODED), *containers]
        for stored in manifest.key_types
    ]
    variants = [[argument] for argument in arguments]
    variants += [argument.split(b"\t") for argument in arguments if b"\t" in argument]
    if width > 1 and len(arguments) > 1:
        variants += [arguments[at : at + width] for at in range(0, len(arguments), width)]
    return _distinct(key for cells in variants for key in _keys_spelt(shapes, cells))


def _distinct(keys: Iterable[Any]) -> list[Any]:
    """One of each group, less what cannot be a key."""
    groups = {bytes_if_a_key(key): key for key in keys}
    return [key for encoded, key in groups.items() if encoded is not None]


def _container_shapes(key_type: Any, _: Any) -> list[Shape]:
    """The shapes of nested keys. JSON alone cannot tell a date in one from text."""
    return [shape for shape in shapes_of(key_type) if not isinstance(shape, str)]


def _shapes_in(readers: list[PartReader], chosen: Callable[[Any, Any], list[Shape]]) -> list[Shape]:
    """Those that are `chosen` from any row's key type and value type."""
    found: dict[str, Shape] = {}
    for reader in readers:
        for block in range(len(reader.blocks)):
            with reader.parsing():
                for pair in reader.types(block).types:
                    found |= {repr(s): as_text_shape(s) for s in chosen(*pair) if s}
    return list(found.values())


def _keys_spelt(shapes: list[list[Shape]], cells: list[bytes]) -> list[Any]:
    """The keys of this result's types that these cells, as typed or as `cat` shows them, name."""
    if len(cells) > len(shapes):
        return []
    choices = [_readings(*each) for each in zip(cells, shapes, strict=False)]
    return [*(choices[0] if len(cells) == 1 else []), *product(*choices)]


def _readings(cell: bytes, shapes: list[Shape]) -> list[Any]:
    readings: list[Any] = []
    for text in dict.fromkeys([cell, unescape_tsv(cell)]):
        if text is None:
            readings.append(None)
            continue
        for shape in shapes:
            with contextlib.suppress(*UNPARSABLE, JobError):
                readings.append(_as_tuples(parse_cells([text], shape)[0]))
    return _distinct(readings)


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if isinstance(value, list) else value
