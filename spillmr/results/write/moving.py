"""Bringing parts that tasks left in an object store to where the result is being staged."""

import os
from collections.abc import Iterator
from itertools import islice

import msgspec

from spillmr.errors import DamagedError
from spillmr.results import remote
from spillmr.results.manifest import INDEX
from spillmr.results.write.folders import Tree
from spillmr.results.write.writer import WrittenPart
from spillmr.system import fs, tuning
from spillmr.system.objects import store
from spillmr.system.objects.urls import is_url

_Copy = tuple[str, str, int]
"""From where, to where, and how many bytes."""


def fetched(written: list[WrittenPart], directory: str, flushes: bool) -> list[WrittenPart]:
    """From scratch to a local directory, as if the tasks had written there."""
    brought, copies = [], list[_Copy]()
    for old in written:
        if not is_url(old.path):  # A resumed run may have had another scheduler.
            brought.append(old)
            continue
        brought.append(new := WrittenPart(f"{directory}/{os.path.basename(old.path)}", old.parts))
        if old.parts[0].name:
            tree = Tree(new.path)
            for part in old.parts:
                tree.make_room_for(part.name)
        copies += _copies(old, new)
    _copy(copies, flushes)
    return brought


def adopted(written: list[WrittenPart], generation: str, note: str) -> list[WrittenPart]:
    """Copy any part that an earlier run finished: that run may yet write in its own generation."""
    brought, copies = [], list[_Copy]()
    for number, old in enumerate(written):
        if (new := old).generation != generation:
            name = f"part-{number:05d}.{os.path.basename(old.path).partition('.')[2]}"
            path = f"{generation}/{remote.signed(generation, name)}"
            index = remote.signed(generation, f"{INDEX}/part-{number:05d}.idx")
            new = msgspec.structs.replace(old, path=path, generation=generation, index_name=index)
            copies += _copies(old, new)
        brought.append(new)
    _copy(copies, False, note)
    return brought


def _copies(old: WrittenPart, new: WrittenPart) -> Iterator[_Copy]:
    yield from ((old.path_of(part), new.path_of(part), part.bytes) for part in old.parts)
    yield old.index_path, new.index_path, max(p.index.offset + p.index.size for p in old.parts)


def _copy(copies: list[_Copy], flushes: bool, note: str = "") -> None:
    """The reads run ahead, from one object into the next."""
    step = tuning.RESULT_PAGE[1]
    reads = (
        store.start_read(url, at, step) for url, _, size in copies for at in range(0, size, step)
    )
    pages = store.in_turn(reads, tuning.REQUESTS_IN_FLIGHT)
    for url, target, size in copies:
        with fs.NewFile(target, flushes, note) as file:
            with fs.reading(url):
                for data in islice(pages, -(-size // step)):
                    file.write(data)
            if file.size != size:
                raise DamagedError(f"{url} has changed since it was written")
