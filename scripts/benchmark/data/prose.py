"""Text with the statistics of prose: Zipfian words, short when common, in 60-byte lines."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from benchmark.data.columns import concatenated, zipf_table

VOCABULARY = 300_000
LINE_BYTES = 60
WORDS_PER_CHUNK = 500_000


@dataclass(frozen=True)
class Language:
    letters: str  # most frequent first
    length: float = 1.0  # of words, relative to English
    space: str = " "
    marks: tuple[str, ...] = (",", ".", ";", "?", "!", ":")
    clitics: tuple[str, ...] = ()


LATIN = "etaoinshrdlcumwfgypbvkjxqz"
LANGUAGES = {
    "english": Language(LATIN, clitics=("'s", "n't", "'ll")),
    "russian": Language("оеаинтсрвлкмдпуяыьгзбчйхжшюцщэфъё", length=1.2),
    "accented": Language("esaitnréulodcmpèvàqfbêghçjxôüyñz", clitics=("’s",)),
    "chinese": Language(
        "".join(map(chr, range(0x4E00, 0x4E00 + 3000))),
        length=0.35,
        space="",
        marks=("，", "。", "；", "？", "！", "："),
    ),
    "long-words": Language(LATIN, length=20),
}
MARK_SHARES = (0.065, 0.05, 0.005, 0.004, 0.003, 0.003)


def vocabulary(rng: np.random.Generator, language: Language) -> list[str]:
    """Distinct words by rank. In English the first have 2 or 3 letters and the last about 8."""
    typical = 1.0 + 0.52 * np.log(np.arange(VOCABULARY) + 2)
    lengths = typical * language.length * rng.lognormal(0, 0.25, VOCABULARY)
    ends = np.maximum(lengths.round(), 1).astype(int).cumsum().tolist()
    weights = 1 / (np.arange(len(language.letters)) + 3) ** 1.2
    points = np.array([ord(letter) for letter in language.letters], "<u4")
    letters = rng.choice(points, ends[-1], p=weights / weights.sum()).tobytes().decode("utf-32-le")
    words = [letters[start:end] for start, end in zip([0, *ends], ends, strict=False)]
    if language.clitics:
        for rank in np.flatnonzero(rng.random(VOCABULARY) < 0.03)[2:]:
            words[rank] += language.clitics[rank % len(language.clitics)]
    return list(dict.fromkeys(words))


def prose(rng: np.random.Generator, language: Language) -> Iterator[bytes]:
    """Endless chunks of whole lines. Sentences start with a capital, as do a few other words."""
    words = vocabulary(rng, language)
    spellings = pa.array(words + [word.capitalize() for word in words])
    ranks = zipf_table(len(words), exponent=1.05, offset=2.7)
    marks = pa.array(["", *language.marks])
    gaps = pa.array([language.space, "\n"])
    shares = [1 - sum(MARK_SHARES), *MARK_SHARES]
    while True:
        mark = rng.choice(len(marks), WORDS_PER_CHUNK, p=shares)
        capital = np.isin(np.roll(mark, 1), (2, 4, 5)) | (rng.random(WORDS_PER_CHUNK) < 0.04)
        spelling = rng.choice(ranks, WORDS_PER_CHUNK) + capital * len(words)
        tokens = pc.binary_join_element_wise(spellings.take(spelling), marks.take(mark), "")
        widths = pc.binary_length(tokens).to_numpy() + len(language.space)
        ends_line = np.diff(widths.cumsum() // LINE_BYTES, append=-1) != 0
        yield concatenated(tokens, gaps.take(ends_line.astype(np.int8)))
