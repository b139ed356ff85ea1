"""A pipeline: each file's most telling words, by TF-IDF.

spillmr run sample_data/jobs/tfidf.py sample_data/text --param Best.n=3
"""

import math
import os
import re
from collections import Counter
from heapq import nlargest

import spillmr

WORD = re.compile(r"\w+")


class Weigh(spillmr.Job):
    """Each word's weight in each file: its share of the file, times its rarity among files."""

    input_format = "files"

    def prepare(self, files, options):
        self.file_count = len(files)

    def mapper(self, path, text):
        words = WORD.findall(text.lower())
        for word, count in Counter(words).items():
            yield word, (os.path.basename(path), count / len(words))

    def reducer(self, word, values):
        shares = list(values)
        rarity = math.log(self.file_count / len(shares))
        for name, share in shares:
            yield name, (round(share * rarity, 6), word)


class Best(spillmr.Job):
    """The `n` heaviest words of each file. With no mapper, it groups the pairs as they are."""

    n: int = 5

    columns = ["file", "word", "weight"]

    def reducer(self, name, weighed):
        for weight, word in nlargest(self.n, weighed):
            yield name, (word, weight)


tfidf = spillmr.Pipeline(Weigh(), Best())
