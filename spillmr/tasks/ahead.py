"""Asking for a task's objects before it comes to them. A local file needs none of this."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, TypeAlias

from spillmr.inputs.formats.result import is_a_remote_part, scanning
from spillmr.inputs.reading import InputFile, ObjectFile
from spillmr.inputs.splits import Split
from spillmr.system import tuning
from spillmr.system.units import KIB

if TYPE_CHECKING:
    from spillmr.system.objects.fetching import Range
    from spillmr.system.objects.web import Address

Addresses: TypeAlias = "list[tuple[Address, str]]"
"""Whole URLs, for workers that were not forked. They may hold secrets, so they are never saved."""

_PROLOGUE = 128 * KIB
_LAST_RECORD = _FOOTER = 64 * KIB


def addresses_of(files: Iterable[InputFile]) -> Addresses:
    found = (file.listed.address for file in files if isinstance(file, ObjectFile))
    return [(address, address.whole) for address in found if address]


def whole_location(file: InputFile) -> str:
    """With any password or query, so never to be shown."""
    return next((whole for _, whole in addresses_of([file])), file.location)


@contextlib.contextmanager
def reading_ahead(splits: list[Split], room: int, addresses: Addresses) -> Iterator[None]:
    """The splits will be read meanwhile, in this order and by this thread."""
    for address, whole in addresses:
        address.whole = whole
    room = min(room, tuning.MOST_READ_AHEAD)
    objects = [each for each in splits if isinstance(each.file, ObjectFile) and not each.chunk]
    parts = [each for each in splits if is_a_remote_part(each.file)]
    with contextlib.ExitStack() as stack:
        if parts:
            room //= 2 if objects else 1
            stack.enter_context(scanning(parts, room))
        if objects:
            from spillmr.system.objects.fetching import Plan, reading_from

            plan = Plan((each for split in objects for each in _ranges(split, room)), room)
            stack.callback(plan.close)
            stack.enter_context(reading_from(plan))
        yield


def _ranges(split: Split, room: int) -> Iterator["Range"]:
    from spillmr.system.objects.fetching import in_requests, request_size

    file = split.file
    assert isinstance(file, ObjectFile)
    listed, start, form = file.listed, split.start, file.reading.format
    if form == "parquet":  # Its reader says which columns it wants, once it has the footer.
        is_small = file.size <= request_size(room)
        yield listed, 0 if is_small else file.size - _FOOTER, file.size
    elif form != "paths":
        if start:
            behind = start - (_LAST_RECORD if form in ("csv", "tsv") else 1)
            if behind > _PROLOGUE:
                yield listed, 0, _PROLOGUE
            start += _LAST_RECORD
            yield listed, behind if behind > _PROLOGUE else 0, start
        yield from in_requests(listed, start, min(split.end + _LAST_RECORD, file.size), room)
