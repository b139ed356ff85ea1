"""The jobs of the shapes suite: counting keys of each type, and variants of the word count."""

from collections.abc import Iterator

import spillmr


class TextKeys(spillmr.Job):
    def mapper(self, path: str, line: str) -> Iterator[tuple[object, int]]:
        yield line, 1

    reducer = spillmr.Sum()


class IntKeys(TextKeys):
    def mapper(self, path: str, line: str) -> Iterator[tuple[object, int]]:
        yield int(line), 1


class FloatKeys(TextKeys):
    def mapper(self, path: str, line: str) -> Iterator[tuple[object, int]]:
        yield float(line), 1


class TupleKeys(TextKeys):
    def mapper(self, path: str, line: str) -> Iterator[tuple[object, int]]:
        name, number = line.split()
        yield (name, int(number)), 1


class MixedKeys(TextKeys):
    def mapper(self, path: str, line: str) -> Iterator[tuple[object, int]]:
        number = int(line)
        yield (number, line, number + 0.5, (number, "x"))[number % 4], 1


class Words(spillmr.Job):
    def mapper(self, path: str, line: str) -> Iterator[tuple[str, int]]:
        for word in line.lower().split():
            yield word, 1

    reducer = spillmr.Sum()


class OwnCombiner(spillmr.Job):
    mapper = Words.mapper

    def combiner(self, word: str, counts: Iterator[int]) -> Iterator[int]:
        yield sum(counts)

    def reducer(self, word: str, counts: Iterator[int]) -> Iterator[tuple[str, int]]:
        yield word, sum(counts)


class WordsByCount(spillmr.Job):
    def mapper(self, word: str, count: int) -> Iterator[tuple[int, int]]:
        yield count, 1

    reducer = spillmr.Sum()


pipeline = spillmr.Pipeline(Words(), WordsByCount())
