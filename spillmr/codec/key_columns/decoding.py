"""Keys from their bytes, where those tell them."""

import numpy as np
import pyarrow as pa

from spillmr.codec import buffers, keys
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
    data, offsets = buffers.bytes_of(encoded), buffers.offsets_of(encoded)
    offsets = offsets - offsets[0]
    if buffers.holds_any(encoded, keys.MORE):
        return None
    ends = np.flatnonzero(data == keys.END[0])
    step = len(ends) // len(encoded)
    if not np.array_equal(ends[step - 1 :: step], offsets[1:] - 1):
        return None
    fields, starts = [], offsets[:-1] + 2
    for field in range(step - 1):
        stops = ends[field::step].astype(np.int32)
        lengths = stops - starts
        if 0 < (width := int(lengths[0])) == lengths.min() == lengths.max():
            fields.append(buffers.binary_from_records(buffers.records_at(data, starts, width)))
        else:
            fields.append(buffers.spans(data, starts, stops))
        starts = stops + 2
    return tuple_column([field.view(pa.string()) for field in fields], len(encoded))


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
