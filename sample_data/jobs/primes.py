"""A source: input that does not come from files.

spillmr run sample_data/jobs/primes.py --below 100
"""

from math import isqrt

import spillmr


class Primes(spillmr.Job):
    """The primes below a limit, listed by the range that they are in."""

    below: int = 1000
    width: int = 50

    def source(self):
        for start in range(0, self.below, self.width):
            yield start, min(start + self.width, self.below)

    def mapper(self, start, stop):
        for number in range(max(start, 2), stop):
            if all(number % divisor for divisor in range(2, isqrt(number) + 1)):
                yield start, number

    def reducer(self, start, primes):
        yield start, list(primes)
