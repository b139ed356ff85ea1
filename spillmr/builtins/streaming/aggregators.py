"""Hadoop's `aggregate` reducer. A key is `AGGREGATOR:ID`, and its values arrive sorted."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from decimal import Decimal
from itertools import accumulate, chain, groupby, islice, repeat
from operator import itemgetter

from spillmr import JobError

Values = Iterator[bytes]

_LINES_AT_A_TIME = 2048


def _double(number: float) -> bytes:
    """As Java prints it."""
    if not math.isfinite(number):
        return repr(number).replace("inf", "Infinity").replace("nan", "NaN").encode()
    if number == 0 or 1e-3 <= abs(number) < 1e7:
        return repr(number).encode()
    digits, _, exponent = f"{Decimal(repr(number)).normalize():E}".partition("E")
    return f"{digits if '.' in digits else digits + '.0'}E{int(exponent)}".encode()


def _histogram(values: Values) -> bytes:
    """How many values differ; and the least, median, greatest, mean and spread of their counts."""
    counted = (v.rpartition(b"\t")[::2] if b"\t" in v else (v, b"1") for v in values)
    totals = (sum(int(n) for _, n in same) for _, same in groupby(counted, itemgetter(0)))
    counts, times = zip(*sorted(Counter(totals).items()), strict=True)
    distinct = sum(times)
    median = next(c for c, n in zip(counts, accumulate(times), strict=True) if n > distinct // 2)
    mean = sum(map(int.__mul__, counts, times)) / distinct
    squares = sum(n * (count - mean) ** 2 for count, n in zip(counts, times, strict=True))
    spread = _double(math.sqrt(squares / distinct))
    whole = b"%d\t%d\t%d\t%d" % (distinct, counts[0], median, counts[-1])
    return b"\t".join([whole, _double(mean), spread])


_AGGREGATORS: dict[bytes, Callable[[Values], bytes]] = {
    b"LongValueSum": lambda values: b"%d" % sum(map(int, values)),
    b"LongValueMin": lambda values: b"%d" % min(map(int, values)),
    b"LongValueMax": lambda values: b"%d" % max(map(int, values)),
    b"DoubleValueSum": lambda values: _double(math.fsum(map(float, values))),
    b"StringValueMin": min,
    b"StringValueMax": max,
    b"UniqValueCount": lambda values: b"%d" % sum(1 for _ in groupby(values)),
    b"ValueHistogram": _histogram,
}


def aggregated(chunks: Iterator[bytes], separator: bytes) -> Iterator[bytes]:
    lines = chain.from_iterable(data.split(b"\n")[:-1] for data in chunks)
    groups = groupby(map(bytes.partition, lines, repeat(separator)), itemgetter(0))
    results = (_result(key, map(itemgetter(2), rows)) for key, rows in groups)
    while data := b"".join(islice(results, _LINES_AT_A_TIME)):
        yield data


def _result(key: bytes, values: Values) -> bytes:
    name, colon, own = key.partition(b":")
    shown = key[:80].decode(errors="replace")
    if not colon or name not in _AGGREGATORS:
        known = b", ".join(_AGGREGATORS).decode()
        raise JobError(f"the key {shown!r} does not start with one of {known}, and a colon")
    try:
        return b"%b\t%b\n" % (own, _AGGREGATORS[name](values))
    except ValueError as error:
        raise JobError(f"a value of the key {shown!r} is not a number: {error}") from None
    except OverflowError:
        raise JobError(f"the values of the key {shown!r} are too large for a double") from None
