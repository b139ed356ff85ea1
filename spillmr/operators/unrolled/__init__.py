"""A loop written for one shape of pair, since most jobs yield only one.

It checks each item's exact type and puts it straight in its column's list, so nothing has to be
copied, scanned or transposed later, and a job may change a value once it has yielded it. For
`yield key, (7, "text")` it is, in short:

    for pair in pairs:
        key, value = pair
        if type(value) is not tuple: return again(...)
        try: value_0, value_1 = value
        except ValueError: return again(...)
        if type(value_0) is not int or type(value_1) is not str: return again(...)
        if len(value_1) > 32: size += len(value_1)
        keys.append(key); value_0s.append(value_0); value_1s.append(value_1)
        if size > limit: break
"""

from spillmr.operators.unrolled.held import HeldPairs
from spillmr.operators.unrolled.snapshots import rough_size, snapshot

__all__ = ["HeldPairs", "rough_size", "snapshot"]
