"""Checking a result directory against its manifest: files, checksums, counts and order."""

from collections.abc import Iterator

from spillmr.errors import DamagedError
from spillmr.results.generation import Generation, RemoteGeneration
from spillmr.results.manifest import SKIPPED, Manifest, indexed_key, names_on_disk
from spillmr.results.read.columnar import block_pairs
from spillmr.results.read.part import PartReader
from spillmr.results.read.result import Result
from spillmr.results.write.writer import KeyOrder, first_key
from spillmr.shuffle.partition import BY_NAME


def problems(result: Result) -> Iterator[str]:
    """One line for each thing that is wrong."""
    directory, manifest = result.scanning(result.manifest.parts), result.manifest
    expected, found = manifest.file_names(), names_on_disk(directory)
    if expected - found and isinstance(directory, RemoteGeneration):
        directory.check_is_kept()
    yield from (f"{directory.path_of(name)} is missing" for name in sorted(expected - found))
    for name in sorted(found - expected):
        yield f"{directory.path_of(name)} is extra: the manifest does not list it"
    for number, part in enumerate(manifest.parts):
        if {part.name, part.index_name} <= found:
            try:
                yield from _part_problems(directory, manifest, number)
            except DamagedError as error:
                yield str(error)
    ends = {part.index_name: part.index.offset + part.index.size for part in manifest.parts}
    if manifest.skipped:
        ends[SKIPPED] = manifest.skipped.offset + manifest.skipped.size
    for name, end in ends.items():
        if name in found and directory.size_of(name) > end:
            yield f"{directory.path_of(name)} has grown"
    if manifest.skipped and SKIPPED in found:
        try:
            manifest.skipped.read(directory, SKIPPED)
        except DamagedError as error:
            yield str(error)


def _part_problems(directory: Generation, manifest: Manifest, position: int) -> Iterator[str]:
    part, partition = manifest.parts[position], BY_NAME.get(manifest.partitioner)
    reader, order = PartReader(directory, manifest, part), KeyOrder(part.sorted)
    for number, block in enumerate(reader.blocks):
        key_bytes = order.observe(block_pairs(reader, number))
        if part.sorted and not order.sorted:
            yield f"{reader.path} is not sorted by key, though the manifest says so"
            return
        placed = part.placed and key_bytes is not None
        if placed and partition and (partition(key_bytes, len(manifest.parts)) != position).any():
            yield f"{reader.path} has a key that belongs in another part"
            return
        if first_key(key_bytes, 0) != block.first_key:
            yield f"{reader.path}: block {number} does not start with the key in its index"
    if indexed_key(order.last) != reader.index.last_key:
        yield f"{reader.path} does not end with the key in its index"
