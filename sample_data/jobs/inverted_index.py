"""The mapper's `path`, and a combiner that drops repeats.

spillmr run sample_data/jobs/inverted_index.py sample_data/text -o index/
spillmr get index/ the
"""

import os
import re

import spillmr

WORD = re.compile(r"\w+")


class InvertedIndex(spillmr.Job):
    """For each word, the files that it occurs in."""

    columns = ["word", "files"]

    def mapper(self, path, line):
        name = os.path.basename(path)
        for word in WORD.findall(line.lower()):
            yield word, name

    def combiner(self, word, names):
        yield from set(names)

    def reducer(self, word, names):
        yield word, sorted(set(names))
