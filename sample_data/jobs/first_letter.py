"""A partitioner: one result file for each letter, so part-00000.tsv has the words from "a".

spillmr run sample_data/jobs/first_letter.py sample_data/text -o letters/
"""

import re

import spillmr

WORD = re.compile(r"\w+")


class FirstLetter(spillmr.Job):
    """Word counts in 26 parts, a to z, and a 27th if any word starts otherwise."""

    partitioner = "first-letter"
    reducer = spillmr.Sum()

    def mapper(self, path, line):
        for word in WORD.findall(line.lower()):
            yield word, 1
