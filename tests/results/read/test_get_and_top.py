import random
from decimal import Decimal

import pytest

import spillmr
from spillmr.results.manifest import Span
from tests import samples
from tests.oracle import assert_same, map_reduce, rank
from tests.samples import KEYS, run_pairs

WORDS = [f"{letter}{n:03}" for letter in "ahz7" for n in range(0, 200, 2)]


@pytest.fixture
def blocks_read(monkeypatch):
    """The (part, offset) of every span read from a part, less Parquet footers."""
    seen, read = set(), Span.read

    def noting(span, directory, name):
        data, path = read(span, directory, name), directory.path_of(name)
        if "_index" not in path and not data.endswith(b"PAR1"):
            seen.add((path, span.offset))
        return data

    monkeypatch.setattr(Span, "read", noting)
    return seen


def key_ranges(result):
    return {
        (reader.path, block.data.offset): (keys[0], keys[-1])
        for reader in result.readers()
        for number, block in enumerate(reader.blocks)
        for keys in [reader.pairs(number)[0]]
    }


@pytest.mark.parametrize("output_format", ["tsv", "jsonl", "parquet", "text"])
@pytest.mark.parametrize("partitioner", ["hash", "range", "first-letter", "custom"])
def test_get_reads_only_blocks_that_can_hold_the_key(
    tiny_buffers, blocks_read, partitioner, output_format
):
    def by_letter(self, key, reducers):
        return "ahz7".index(key[0])

    result = run_pairs(
        [(word, word * 40) for word in WORDS],
        {"partitioner": by_letter if partitioner == "custom" else partitioner},
        reducers=None if partitioner == "first-letter" else 4,
        output_format=output_format,
    )
    ranges = key_ranges(result)
    assert len(ranges) >= (4 if output_format == "parquet" else 40)
    for key in [*WORDS[::37], "", "a001", "h199", "zz", "é"]:
        blocks_read.clear()
        assert result.get(key) == ([key * 40] if key in WORDS else [])
        assert len({path for path, _ in blocks_read}) <= 1
        # A key that starts a block may also end the one before it.
        assert len(blocks_read) <= 1 + any(first == key for first, _ in ranges.values())


@pytest.mark.parametrize("prefix", ["", "https://example.org/" * 10])
def test_get_finds_all_rows_of_a_key_that_spans_blocks(tiny_buffers, prefix):
    pairs = [(f"{prefix}{n % 5}", n) for n in range(400)]
    result = run_pairs(pairs)
    for n in range(5):
        assert result.get(f"{prefix}{n}") == list(range(n, 400, 5))


@pytest.mark.parametrize("output_format", ["tsv", "jsonl"])
def test_a_scan_of_unsorted_parts_misses_no_spelling_of_a_key(tiny_buffers, output_format):
    rng = random.Random(1)
    keys = [samples.any_key(rng) for _ in range(80)] + [200, 200.0, Decimal("2E+2"), 1, True]
    rng.shuffle(keys)
    pairs = [(key, f"{position}{' ' * 200}") for position, key in enumerate(keys)]
    result = run_pairs(pairs, reducers=0, output_format=output_format, split_size="1M")
    for key in keys:
        assert result.get(key) == [value for other, value in pairs if rank(other) == rank(key)]


def test_get_takes_any_spelling_of_a_group():
    result = run_pairs([(1, "one"), ("1", "text"), ((2.0, None), "pair")], reducers=5)
    assert [result.get(key) for key in (1.0, True, Decimal(1))] == [["one"]] * 3
    assert result.get((2, None)) == ["pair"]
    assert result.get(b"1") == []


@pytest.mark.parametrize("output_format", ["tsv", "parquet"])
@pytest.mark.parametrize("kind", ["optional_int", "huge_int", "real", "number", "word", "day"])
def test_top_is_the_head_of_a_full_sort(tiny_buffers, kind, output_format):
    rng = random.Random(kind)
    pairs = [(samples.any_key(rng), KEYS[kind](rng)) for _ in range(120)]
    result = run_pairs(pairs, output_format=output_format)
    ranked = [pair for pair in map_reduce(pairs) if pair[1] is not None]
    ranked.sort(key=lambda pair: rank(pair[1]), reverse=True)
    for n in (0, 1, 30, 500):
        assert list(map(rank, result.top(n))) == list(map(rank, ranked[:n]))


def test_top_ranks_by_a_named_column_of_the_key_or_the_value():
    pairs = [(("a", 3), (1, 9.5)), (("b", 1), (2, None)), (("c", 2), (0, 10.0))]
    result = run_pairs(pairs, {"columns": ["shop", "till", "Count", "total"]})
    assert result.top(1) == [pairs[1]]
    assert result.top(5, by="TOTAL") == [pairs[2], pairs[0]]
    assert result.top(1, by="till") == [pairs[0]]
    with pytest.raises(spillmr.SpillmrError, match=r"shop.*till.*Count.*total"):
        result.top(by="price")


def test_top_ranks_text_that_spells_numbers_as_numbers():
    pairs = [("a", "9"), ("b", "10"), ("c", "9.5"), ("d", "n/a"), ("e", "-20")]
    assert [key for key, _ in run_pairs(pairs).top()] == ["b", "c", "a", "e", "d"]


def test_top_refuses_a_column_of_lists():
    with pytest.raises(spillmr.UsageError, match="cannot rank"):
        run_pairs([("a", [1])]).top()


@pytest.mark.parametrize(("output_format", "reducers"), [("tsv", 210), ("parquet", 20)])
def test_hundreds_of_parts_merge_in_passes(monkeypatch, output_format, reducers):
    pairs = [(n * 7919 % 1500, str(n)) for n in range(1500)]
    result = run_pairs(pairs, reducers=reducers, output_format=output_format, split_size="1M")
    expected = "".join(f"{key}\t{value}\n" for key, value in sorted(pairs)).encode()
    assert b"".join(result.render()) == expected
    monkeypatch.setattr("spillmr.system.tuning.PARSED_PARQUET_BLOCK", 4096)
    monkeypatch.setattr("spillmr.system.tuning.PARSED_LINES_BLOCK", 1024)
    monkeypatch.setattr("spillmr.system.tuning.RESULT_MERGE_BYTES", 16_384)
    assert b"".join(result.render()) == expected
    assert_same(result, sorted(pairs))
    assert result.get(700) == [dict(pairs)[700]]
