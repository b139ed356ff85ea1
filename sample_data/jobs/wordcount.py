"""Word count with a hand-written combiner. `--stats` shows how much the combiner saves.

spillmr run sample_data/jobs/wordcount.py sample_data/text --stats
spillmr run sample_data/jobs/wordcount.py sample_data/text --stats --no-combiner
"""

import re

import spillmr

WORD = re.compile(r"\w+")


class WordCount(spillmr.Job):
    """How often each word occurs."""

    def mapper(self, path, line):
        for word in WORD.findall(line.lower()):
            yield word, 1

    # `reducer = spillmr.Sum()` does the work of both these methods, and faster.
    def combiner(self, word, counts):
        yield sum(counts)

    def reducer(self, word, counts):
        yield word, sum(counts)
