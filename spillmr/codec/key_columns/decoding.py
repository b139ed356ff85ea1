"""Keys from their bytes, where those tell them."""

from itertools import pairwise

import numpy as np
import pyarrow as pa

from spillmr.codec import bitmaps, buffers, keys
from spillmr.codec.buffers import Column, Numbers
from spillmr.codec.columns import to_column, tuple_column


def decode_keys(encoded: Column, originals: Column | None) -> Column:
    """The keys that `encode_keys` was given."""
    if originals is not None:
        return originals
    data = buffers.bytes_of(encoded)
    if data[:1].max(initial=0) < keys.BYTES[0] and data.max(initial=0) < keys.BYTES[0]:
        return encoded.view(pa.string())
    tags = first_bytes(encoded)
    if (tags < keys.BYTES[0]).all():
        return encoded.view(pa.string())
    if (tags == keys.BYTES[0]).all():
        return buffers.drop_first_byte(encoded)
    tuples = _decode_tuples(encoded) if (tags == keys.TUPLE[0]).all() else None
    return to_column(list(map(_decode, encoded.to_pylist()))) if tuples is None else tuples


def _decode_tuples(encoded: Column) -> Column | None:
    """Tuples of text, unless their lengths differ or any holds an escape."""
    data, (origins, sizes) = buffers.bytes_of(encoded), buffers.starts_and_lengths(encoded)
    ends, escapes = bitmaps.where_equal(data, keys.END + keys.MORE)
    if escapes.max() or (stops := _ends_within(ends, origins.astype(np.intp), sizes)) is None:
        return None
    fields, starts = [], origins + 2
    for start, stop in pairwise([np.zeros(1, np.uint8), *stops[:-1]]):
        lengths = stop - start - 2
        if 0 < (width := int(lengths[0])) == lengths.min() == lengths.max():
            fields.append(
                buffers.binary_from_records(buffers.records_at(data, starts + start, width))
            )
        else:
            fields.append(buffers.spans(data, starts + start, origins + stop))
    return tuple_column([field.view(pa.string()) for field in fields], len(encoded))


def _ends_within(ends: Numbers, origins: Numbers, sizes: Numbers) -> list[Numbers] | None:
    """How far into each key its first END is, its second and so on, if all have as many."""
    count, left_over = divmod(bitmaps.count(ends), len(origins))
    if left_over:
        return None
    if sizes.max() > 64:
        found = list(bitmaps.positions(ends.view(np.uint8)).reshape(-1, count).T - origins)
    else:
        found, ahead = [], bitmaps.windows(ends, origins)
        for _ in range(count):
            borrowed = ahead - 1  # Clears the lowest bit, and sets those below it.
            found.append(np.bitwise_count(borrowed & ~ahead))
            ahead &= borrowed
    return found if np.array_equal(found[-1], sizes - 1) else None


def _decode(key: bytes) -> str | bytes | tuple[str, ...]:
    if key[:1] == keys.BYTES:
        return key[1:]
    if key[:1] != keys.TUPLE:
        return key.decode("utf-8", "surrogatepass")
    fields = [field[1:] for field in key[1:].split(keys.END)[:-2]]
    for plain, escaped in reversed(keys.ESCAPES):
        fields = [field.replace(escaped, plain) for field in fields]
    return tuple(field.decode("utf-8", "surrogatepass") for field in fields)


def first_bytes(encoded: Column) -> Numbers:
    """Each value's first byte, or 0 if it is empty."""
    data, offsets = buffers.bytes_of(encoded), buffers.offsets_of(encoded)
    if not len(data):
        return np.zeros(len(encoded), np.uint8)
    starts = np.subtract(offsets[:-1], offsets[0], dtype=np.intp)
    return data.take(starts, mode="clip") * (offsets[1:] > offsets[:-1])
