"""`wordcount` against its rule, applied one character at a time."""

import re
import unicodedata
from collections import Counter

import pytest

from spillmr.builtins import WordCount
from tests.running import rows_of, write

ASCII = [*"abAZz'' \t\n,.-_0@[`{\0\x7f", "\r\n", "the", "Seven77", "eighteen", "L" * 9, "long" * 9]
OTHERS = [
    *"éÉßİıΣσςЖж中文ǅ\u2019\u2018\u201c\u2014\u00a0\u2028\u0085²½\u0663\U0001f600\U00010400",
    *("e\u0301", "\u0301", "\u0338", "=", "हिन्दी", "\u1112\u1161\u11ab", "\u212a", "ΟΔΟΣ"),
]


def slow_words(text, keep_case):
    word = ""
    for character in unicodedata.normalize("NFC", text).replace("\u2019", "'") + " ":
        kind = unicodedata.category(character)[0]
        if kind == "L" or (word and (kind == "M" or character == "'")):
            word += character
        elif word:
            yield word if keep_case else unicodedata.normalize("NFC", word.lower())
            word = ""


@pytest.mark.parametrize("keep_case", [False, True])
@pytest.mark.parametrize("pieces", [ASCII, ASCII + OTHERS], ids=["ascii", "unicode"])
def test_counts_follow_the_unicode_rule(pieces, keep_case, rng, buffers):
    texts = ["".join(rng.choices(pieces, k=size)) for size in (3000, 5, 40, 0)]
    paths = [write(f"{at}.txt", text) for at, text in enumerate(texts)]
    found = rows_of(WordCount(keep_case=keep_case), paths, split_size=rng.choice(["1K", "1M"]))
    assert found == sorted(Counter(slow_words(" ".join(texts), keep_case)).items())


@pytest.mark.parametrize("pattern", [r"\w+", r"(a|b)+z?", r"^\S*"])
def test_a_pattern_counts_its_whole_matches_in_each_line(pattern, rng, buffers):
    text = "".join(rng.choices(ASCII + OTHERS, k=1500))
    lines = re.split("\r?\n", text)
    matches = [match[0].lower() for line in lines for match in re.finditer(pattern, line)]
    found = rows_of(WordCount(pattern=pattern), write("t.txt", text), split_size="1K")
    assert found == sorted(Counter(filter(None, matches)).items())
