"""Sorting, hashing and grouping, as the shuffle does them."""

import decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spillmr.codec import buffers
from spillmr.codec.buffers import Column, Numbers
from spillmr.codec.key_columns import (
    encode_elements,
    encode_keys,
    floor_doubles,
    hash_partitions,
    invert,
    ordered_doubles,
)
from spillmr.codec.keys import ALL_BITS, encode_element
from spillmr.codec.numerals import Numerals, magnitude
from spillmr.codec.user_columns import from_job
from spillmr.columns.binary import as_binary
from spillmr.shuffle.grouping import group_by_hash
from spillmr.shuffle.sort import sort_bytes

_NUMBER_RECORD = np.dtype([("bits", ">u8"), ("rest", "u1")])
_NO_REST = 1
_SAFE_DIGITS = 15
"""Different numbers of up to this many digits are different doubles."""


def sortable(keys: Any, descending: bool = False) -> Column:
    """Bytes in the order of the keys, or of `Numerals`. Several can be joined into one key."""
    if isinstance(keys, Numerals):
        return _number_bytes(keys, descending)
    return encode_elements(from_job(keys), descending)


def sort_order(column: Column) -> Numbers:
    """The rows of a string or binary column in byte order. Equal values keep their order."""
    return sort_bytes(_without_nulls(column))[0]


def hash_buckets(keys: Any, buckets: int) -> Numbers:
    """For each key a number below `buckets`, the same for equal keys in any process."""
    return hash_partitions(encode_keys(from_job(keys))[0], buckets).view(np.intp)


def group_equal(column: Column) -> tuple[Numbers, Numbers]:
    """Each row's group, and each group's first row. Rarely, equal values are left apart."""
    groups = group_by_hash(_without_nulls(column), expected=len(column))
    return groups.ids, groups.firsts


def _without_nulls(column: Column) -> Column:
    if column.null_count:
        raise ValueError("the column has nulls; fill them, or pass it through sortable()")
    return as_binary(column)


def _number_bytes(cells: Numerals, descending: bool) -> Column:
    """Exact order: a double, then how the number differs from it. Empty cells come last."""
    doubles = cells.floats()
    records = np.empty(len(doubles), _NUMBER_RECORD)
    bits = ordered_doubles(doubles.to_numpy(zero_copy_only=False))
    records["bits"], records["rest"] = (~bits, ~_NO_REST & 0xFF) if descending else (bits, _NO_REST)
    if cells.missing is not None:
        records["bits"][cells.missing] = ALL_BITS
    encoded = buffers.binary_from_records(records)
    units = cells.units if cells.plain and cells.scale <= _SAFE_DIGITS else None
    if units is not None and magnitude(units) < 10**_SAFE_DIGITS:
        return encoded
    text, integers = cells.text, cells.integers()
    if cells.plain and buffers.lengths_of(text).max(initial=0) <= _SAFE_DIGITS:
        return encoded
    if integers is None:
        printed = pc.equal(doubles.cast(pa.string()), text)
        unsure = pc.invert(pc.and_(printed, pc.less(pc.abs(doubles), 2.0**53))).fill_null(False)
    else:
        unsure = pa.array(floor_doubles(integers.fill_null(0).to_numpy())[1] > 0)
    rests = pa.array(list(map(_rest, text.filter(unsure).to_pylist())), pa.binary())
    exact = [buffers.drop_last_byte(encoded.filter(unsure)), invert(rests) if descending else rests]
    return pc.replace_with_mask(encoded, unsure, buffers.join(exact))


def _rest(text: str) -> bytes:
    """Orders numbers that round to one double, around the number that the double stands for."""
    number, double = decimal.Decimal(text), float(text)
    usual = decimal.Decimal(repr(double) if abs(double) < 2**53 else double)
    if number == usual:
        return bytes([_NO_REST])
    return (b"\0" if number < usual else b"\2") + encode_element(number)
