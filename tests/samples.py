"""Seeded keys and values of every type, crowded around the places where encodings go wrong."""

import math
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal

import spillmr

LETTERS = "aab bz\0\1\2\t\n\r\\N\",'=é中😀\x7f\uffff"
EDGES = [0, 2**31, 2**53, 2**62, 2**63, 2**64, 2**70, 10**30, 10**400]
FLOATS = [0.0, -0.0, math.inf, -math.inf, math.nan, 5e-324, 1e-5, 1e-4, 0.1, 1e16, 2.0**53, 2.0**63]
DECIMALS = ["0.1", "0.10", "-0", "1E-400", "1E+400", "NaN", "-Infinity", "9007199254740993.5"]


def word(rng):
    return "".join(rng.choices("abc", k=rng.randrange(5)))


def text(rng):
    return "".join(rng.choices(LETTERS, k=rng.choice([0, 1, 1, 2, 2, 3, 8, 9])))


def surrogate_text(rng):
    return word(rng) + rng.choice(["", "\udc80", "\ud800", "\ue000", "😀"])


def url(rng):
    return "https://example.org/" + "path/" * rng.choice([0, 1, 6, 60]) + word(rng)


def binary(rng):
    return bytes(rng.choices(b"ab\0\1\2\t\n\\\xf8\xfe\xff", k=rng.choice([0, 1, 2, 3, 9])))


def small_int(rng):
    return rng.randrange(-40, 40)


def int64(rng):
    near_an_edge = rng.choice([-1, 1]) * rng.choice(EDGES[:5]) + rng.randrange(-3, 4)
    return min(max(near_an_edge, -(2**63)), 2**63 - 1)


def huge_int(rng):
    return rng.choice([-1, 1]) * rng.choice(EDGES) + rng.randrange(-3, 4)


def real(rng):
    choices = [rng.choice(FLOATS), small_int(rng) / 4, rng.random() * 10.0 ** small_int(rng)]
    return rng.choice(choices) * rng.choice([-1, 1])


def decimal(rng):
    return rng.choice([Decimal(rng.choice(DECIMALS)), Decimal(small_int(rng)) / 4])


def boolean(rng):
    return rng.random() < 0.5


def number(rng):
    return rng.choice([small_int, int64, huge_int, real, decimal, boolean])(rng)


def day(rng):
    return rng.choice([date.min, date.max, *[date(1970, 1, 1) + timedelta(small_int(rng))] * 9])


def naive_time(rng):
    moment = datetime(1970, 1, 1) + timedelta(hours=small_int(rng), microseconds=rng.randrange(2))
    return rng.choice([datetime.min, datetime.max, *[moment] * 9])


def aware_time(rng):
    return naive_time(rng).replace(tzinfo=timezone(timedelta(hours=rng.randrange(-2, 3))))


def optional(make):
    return lambda rng: make(rng) if rng.random() < 0.8 else None


def flat_tuple(rng):
    return word(rng), rng.randrange(3)


def ragged_tuple(rng):
    return tuple(scalar(rng) for _ in range(rng.randrange(4)))


def nested_tuple(rng):
    return (text(rng), optional(boolean)(rng)), (), optional(flat_tuple)(rng)


def scalar(rng):
    kinds = [word, text, surrogate_text, binary, number, number, day, naive_time, aware_time]
    return optional(rng.choice(kinds))(rng)


def any_key(rng):
    return rng.choice([scalar, scalar, scalar, flat_tuple, ragged_tuple, nested_tuple])(rng)


def container(rng, depth=2):
    size = rng.randrange(4)
    items = [container(rng, depth - 1) if depth and boolean(rng) else scalar(rng) for _ in "abc"]
    keys = [rng.choice([word, any_key])(rng) for _ in range(size)]
    by_key = dict(zip(keys, items, strict=False))
    return rng.choice([items[:size], tuple(items[:size]), by_key, set(keys), frozenset(keys)])


def any_value(rng):
    return rng.choice([any_key, container])(rng)


KEYS = {
    **{
        make.__name__: make
        for make in (
            *(word, text, surrogate_text, url, binary),
            *(small_int, int64, huge_int, real, decimal, boolean, number),
            *(day, naive_time, aware_time, flat_tuple, ragged_tuple, nested_tuple, any_key),
        )
    },
    "optional_text": optional(text),
    "optional_int": optional(int64),
    "optional_real": optional(real),
    "text_or_bytes": lambda rng: rng.choice([text, binary])(rng),
    "none": lambda rng: None,
}
VALUES = KEYS | {"container": container, "any_value": any_value}


def in_stretches(rng, makers, count):
    """Stretches of one type each, so that batches are typed but differ from their neighbours."""
    made = []
    while len(made) < count:
        make = rng.choice(list(makers))
        made += [make(rng) for _ in range(rng.randrange(1, 40))]
    return made[:count]


def run_pairs(pairs, members=None, **options):
    """Run a job whose mapper yields `pairs`, in several map tasks. `members` completes the job."""

    def mapper(self, path, line):
        yield pairs[int(line)]

    members = members or {}
    mapping = {} if "map_batch" in members else {"mapper": mapper}
    with open("positions.txt", "w") as file:
        file.writelines(f"{position:015}\n" for position in range(len(pairs)))
    job = type("Replay", (spillmr.Job,), mapping | members)
    defaults = {"scheduler": "sequential", "split_size": "1K", "reducers": 2}
    return spillmr.run(job, "positions.txt", **defaults | options)
