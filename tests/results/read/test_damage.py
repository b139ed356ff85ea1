"""A damaged result gives a clear error: never a crash, and never a wrong answer."""

import os
import random
import re
import shutil
from pathlib import Path

import msgspec
import pytest

import spillmr
from spillmr.cli import inspection
from spillmr.codec.columns import to_python
from spillmr.results.generation import Generation
from spillmr.results.manifest import Index, Span, decode, read_manifest, write_manifest
from spillmr.results.read import columnar, lookup
from spillmr.results.read.verify import problems
from tests import samples
from tests.oracle import exact
from tests.running import run, write
from tests.samples import run_pairs

FORMATS = ["tsv", "jsonl", "parquet", "text"]
ROUNDS = int(os.environ.get("SPILLMR_FUZZ_ROUNDS", "20"))
TOKENS = [
    *(b"\t", b"\n", b"\\", b"\\N", b'"', b"[", b"]", b"{}", b"[]", b",", b"-", b"\xff", b"\0"),
    *(b"null", b"0", b"1e999999999", b"9" * 30, b"[" * 2000, b"\\ud800", b"NaN", b"sNaN"),
    *(b'"cells"', b'"int"', b'"str"', b'"none"', b'"json"', b'"dict"', b'"set"', b'"decimal"'),
]
ODD_VALUES = [None, 0, 1, -1, 2**62, 1.5, "", "int", "cells", "json", [], {}, [[]], ["cells"], True]


def sample_result(output_format, mixed=True):
    rng = random.Random(1)
    pairs = [((f"k{n:02}", n), (n / 2, "x")) for n in range(30)]
    if mixed and output_format == "text":
        pairs += [(n, [None, "a\tb", [n]][n % 3]) for n in range(20)]
    elif mixed:
        pairs += [(samples.any_key(rng), samples.any_value(rng)) for _ in range(20)]
    return run_pairs(pairs, output="out", output_format=output_format)


def rewrite_part(change_block=None, change_types=None, change_index=None):
    """Change the first part and mend every checksum, as a faulty writer would have left it."""
    manifest = read_manifest(out := Generation("out"))
    part = manifest.parts[0]
    part_path, index_path = Path("out", part.name), Path("out", part.index_name)
    index = decode(part.index.read(out, part.index_name), Index, "")
    data = lines = b""
    for block in index.blocks:
        rows = (change_block or bytes)(block.data.read(out, part.name))
        types = (change_types or bytes)(block.types.read(out, part.index_name))
        block.data, block.types = Span.of(rows, len(data)), Span.of(types, len(lines))
        data, lines = data + rows, lines + types
    if index.footer:
        footer = (change_block or bytes)(index.footer.read(out, part.name))
        index.footer, data = Span.of(footer, len(data)), data + footer
    last_line = (change_index or bytes)(msgspec.json.encode(index))
    part.index, part.bytes = Span.of(last_line, len(lines)), len(data)
    part_path.write_bytes(data)
    index_path.write_bytes(lines + last_line)
    rewrite_manifest(manifest)


def rewrite_manifest(manifest):
    for name in ("_manifest.json", "_SUCCESS"):
        os.remove(Path("out", name))
    write_manifest("out", manifest, durable=False)


def faults():
    return "\n".join(problems(spillmr.open_result("out")))


@pytest.mark.parametrize("output_format", FORMATS)
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (Path.unlink, "part-00001.* is missing"),
        (lambda part: shutil.copy(part, "out/part-00007.tsv"), "part-00007.tsv is extra"),
        (lambda part: os.truncate(part, 10), "part-00001.* is truncated"),
        (lambda part: part.write_bytes(part.read_bytes() + b"\n"), "part-00001.* has grown"),
        (lambda part: part.write_bytes(part.read_bytes().swapcase()), "mismatch in .*part-00001"),
        (lambda part: shutil.rmtree("out/_index"), "_index is missing"),
    ],
    ids=["missing", "extra", "truncated", "grown", "edited", "no_index"],
)
def test_verify_names_the_fault(output_format, damage, message):
    result = sample_result(output_format, mixed=False)
    assert faults() == ""
    damage(result.parts[1])
    assert re.search(message, faults())


def test_verify_finds_lines_added_to_the_skipped_records():
    run("wordcount", write("in.txt", b"a\n\xff\n"), output="out", max_errors=1)
    assert faults() == ""
    with open("out/_skipped.jsonl", "a") as file:
        file.write("{}\n")
    assert faults() == "out/_skipped.jsonl has grown"


def test_verify_finds_an_unsorted_part_whose_checksums_are_right():
    sample_result("tsv", mixed=False)
    rewrite_part()
    assert faults() == ""
    rewrite_part(lambda block: b"".join(block.splitlines(keepends=True)[::-1]))
    assert "part-00000.tsv is not sorted by key" in faults()


def test_verify_finds_a_dropped_row_whose_checksums_are_right():
    sample_result("tsv", mixed=False)
    rewrite_part(lambda block: block.partition(b"\n")[2])
    assert re.search(r"block 0 has \d+ rows, not \d+", faults())


def test_verify_finds_keys_in_a_part_where_get_would_not_look():
    sample_result("tsv", mixed=False)
    manifest = read_manifest("out")
    manifest.parts.reverse()
    rewrite_manifest(manifest)
    assert "belongs in another part" in faults()


def test_text_that_is_not_utf8_under_right_checksums_is_a_clear_error():
    sample_result("tsv", mixed=False)
    rewrite_part(lambda block: block.replace(b"k1", b"\xf51"))
    with pytest.raises(spillmr.DamagedError, match="does not match its index"):
        spillmr.open_result("out").top(by="key")


def test_rows_wider_than_the_manifest_says_are_a_clear_error():
    sample_result("tsv", mixed=False)
    rewrite_manifest(msgspec.structs.replace(read_manifest("out"), columns=["key", "value"]))
    with pytest.raises(spillmr.DamagedError, match="more cells"):
        list(spillmr.open_result("out").render("csv"))


def test_a_success_file_that_lost_its_last_byte_is_noticed():
    sample_result("tsv")
    os.truncate("out/_SUCCESS", 16)
    with pytest.raises(spillmr.DamagedError, match="_SUCCESS was changed"):
        spillmr.open_result("out")


def test_a_later_format_version_asks_for_an_upgrade():
    sample_result("tsv")
    Path("out/_manifest.json").write_text('{"format_version": 4}')
    with pytest.raises(spillmr.InputError, match="upgrade spillmr"):
        spillmr.open_result("out")


def mutated(rng, data):
    at = rng.randrange(len(data) + 1)
    end = at + rng.choice([0, 1, 1, 5, len(data)])
    return data[:at] + rng.choice([b"", rng.randbytes(1), rng.choice(TOKENS)]) + data[end:]


def mutated_tree(rng, value):
    """JSON-like data with one member replaced, dropped or doubled."""
    if not isinstance(value, list | dict) or not value or rng.random() < 0.1:
        return rng.choice(ODD_VALUES)
    if isinstance(value, dict):
        name = rng.choice(list(value))
        return value | {name: mutated_tree(rng, value[name])}
    at = rng.randrange(len(value))
    middle = rng.choice([[], [value[at]] * 2, *[[mutated_tree(rng, value[at])]] * 4])
    return value[:at] + middle + value[at + 1 :]


def get_typed(result):
    keys = lookup.keys_named(result.manifest, result.readers(), [b"k07", b"7", b"[[1]]"])
    return [result.get(key) for key in keys]


READINGS = [
    list,
    get_typed,
    lambda result: result.top(3, by="key"),
    lambda result: b"".join(result.render()),
    lambda result: b"".join(result.render("csv")),
    lambda result: b"".join(result.render("jsonl", part=0)),
    lambda result: [to_python(batch.values) for batch in columnar.merged_parts(result.readers())],
    lambda result: inspection.stats.callback("out", as_json=False, history=False),
    lambda result: list(problems(result)),
]


def answers():
    """What each way of reading gives, or None for a clear error. The last is `verify`."""
    found = []
    for read in READINGS:
        try:
            found.append(exact(read(spillmr.open_result("out"))))
        except spillmr.SpillmrError:
            found.append(None)
    return found


def rounds():
    """Each round starts with the intact result. Yields its seeded generator."""
    intact = {path: path.read_bytes() for path in Path("out").rglob("*") if path.is_file()}
    for seed in range(ROUNDS):
        print("round", seed)
        yield random.Random(seed)
        for path, data in intact.items():
            path.write_bytes(data)


@pytest.mark.parametrize("output_format", FORMATS)
def test_any_change_to_any_file_is_noticed_and_never_misread(output_format):
    sample_result(output_format)
    files, right = sorted(path for path in Path("out").rglob("*") if path.is_file()), answers()
    assert None not in right
    for rng in rounds():
        path = rng.choice(files)
        before = path.read_bytes()
        path.write_bytes(mutated(rng, before))
        *read, verified = answers()
        assert all(found in (None, wanted) for found, wanted in zip(read, right, strict=False))
        assert (verified == right[-1]) == (path.read_bytes() == before)


def write_nonsense(rng):
    def change_json(data):
        return msgspec.json.encode(mutated_tree(rng, msgspec.json.decode(data)))

    match rng.randrange(5):
        case 0 | 1:
            rewrite_part(change_block=lambda data: mutated(rng, data))
        case 2:
            rewrite_part(change_types=change_json)
        case 3:
            rewrite_part(change_index=change_json)
        case 4:
            rewrite_manifest(mutated_tree(rng, msgspec.to_builtins(read_manifest("out"))))


@pytest.mark.parametrize("mixed", [False, True])
@pytest.mark.parametrize("output_format", FORMATS)
def test_nonsense_under_right_checksums_raises_only_clear_errors(output_format, mixed):
    sample_result(output_format, mixed)
    refused = 0
    for rng in rounds():
        write_nonsense(rng)
        refused += None in answers()
    assert refused > ROUNDS // 4
