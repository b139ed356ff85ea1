"""A first job.

spillmr run sample_data/jobs/longest.py sample_data/text --min-length 3
"""

import spillmr


class Longest(spillmr.Job):
    """The longest word for each first letter."""

    min_length: int = 1

    def mapper(self, path, line):
        for word in line.split():
            if len(word) >= self.min_length:
                yield word[0].lower(), word

    def reducer(self, letter, words):
        yield letter, max(words, key=len)
