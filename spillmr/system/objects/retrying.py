"""Trying again after a `ConnectionResetError`, which here stands for any failure that may pass."""

import functools
import random
import time
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from spillmr.system import tuning

P = ParamSpec("P")
T = TypeVar("T")

_RANDOM = random.SystemRandom()  # A job may have seeded the shared one.


def retried(function: Callable[P, T]) -> Callable[P, T]:
    @functools.wraps(function)
    def call(*arguments: P.args, **named: P.kwargs) -> T:
        for attempt in range(tuning.REQUEST_RETRIES):
            try:
                return function(*arguments, **named)
            except ConnectionResetError:
                time.sleep(_RANDOM.uniform(0, tuning.FIRST_BACKOFF_SECONDS * 2**attempt))
        return function(*arguments, **named)

    return call
