"""Which kept extents today's files hold. Each file is asked, as cheaply as will do:

    its stamp          the same version of the same file             nothing is read
    its stored bytes   a compressed or Parquet file, moved or copied  nothing is decoded
    its head           finds yesterday's files that began alike       16 KiB is read
    its records        confirm each extent of those files, in its old place

An object's ETag stands for its stored bytes, where it is a hash of them. Reading an object costs as
much as mapping it, so only a large one that has been replaced is asked for its head and records.

Records come from the reader that tasks use, so an extent is confirmed only if it still begins and
ends with a record. A file that cannot be read has no extents: its task will say what is wrong.
"""

import os
import threading
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from functools import cache, cached_property
from itertools import chain
from typing import Literal, Protocol, TypeAlias, cast

from msgspec.structs import replace
from xxhash import xxh3_128, xxh3_128_intdigest

from spillmr.errors import InputError, MemoryLimitError
from spillmr.inputs.changes import is_as_listed
from spillmr.inputs.chunks import cut_at, look_at_start
from spillmr.inputs.reading import ROOTS, InputFile, ObjectFile, changed_reading
from spillmr.inputs.splits import Limits, Split, Text, read_split
from spillmr.job.names import fold_name
from spillmr.reuse.extents import (
    LONGEST_HEAD,
    PLACE_MASK,
    Extent,
    Label,
    Tally,
    Tap,
    depends_on_its_start,
    heads_of,
    is_opaque,
    no_records,
)
from spillmr.system import tuning

_Range: TypeAlias = tuple[int, int]
_Found: TypeAlias = "Sequence[Extent] | list[Future[Sequence[Extent]]]"


def _digest(text: str) -> int:
    return xxh3_128_intdigest(text.encode(errors="surrogatepass"))


Sees: TypeAlias = Literal["records", "path", "file"]
"""What a mapper may know of an input: its records, their path too, or anything about the file."""


def labels_of(files: Iterable[InputFile], sees: Callable[[str], Sees]) -> list[Label]:
    """`sees` is asked of an input's name. A pipe is never the same twice."""
    readings: dict[int, tuple[int, int, Sees]] = {}
    labels, reading, sees = [], None, cache(sees)
    for file in files:
        if file.reading is not reading:
            if id(reading := file.reading) not in readings:
                anywhere = _digest(repr(replace(reading, directory="")))
                readings[id(reading)] = anywhere, _digest(repr(reading)), sees(reading.input_name)
            # The working directory matters only to relative paths.
            anywhere, here, seen = readings[id(reading)]
        place = _digest(path := file.path) ^ (anywhere if path.startswith(ROOTS) else here)
        version = os.urandom(16) if file.kind == "pipe" else b"%x" % file.version
        stamp = place ^ xxh3_128_intdigest(version) & ~PLACE_MASK
        known_by = anywhere if seen == "records" else place if seen == "path" else stamp
        labels.append(Label(known_by, stamp))
    return labels


class KeptTask(Protocol):
    labels: list[Label]
    extents: list[Extent]


class Finder:
    """Its indexes hold the kept objects themselves, since there may be a million files."""

    def __init__(
        self,
        kept: Iterable[KeptTask],
        record_limit: int,
        hashes_files: bool,
        is_indivisible: Callable[[InputFile], bool],
    ) -> None:
        """If it `hashes_files`, each new one that is packed is read once more, for later runs.

        A file that `is_indivisible` has no extents unless a former file had all its records.
        """
        self._tasks, self._hashes_files = list(kept), hashes_files
        self._is_indivisible = is_indivisible
        self._limits = Limits(tuning.STREAM_STEP, record_limit)
        self._by_stamp: dict[int, tuple[Extent, ...]] = {}
        self._stored: dict[int, int] = {}
        self._by_stored: dict[int, list[Extent]] = defaultdict(list)
        for label, extent in self._kept():
            self._by_stamp[label.stamp] = *self._by_stamp.get(label.stamp, ()), extent
            if label.stored:
                self._stored[label.stamp] = label.stored
                self._by_stored[label.stored] += [] if extent.is_tied else [extent]
        self._is_abandoned = threading.Event()

    def _kept(self) -> Iterator[tuple[Label, Extent]]:
        return chain.from_iterable(zip(t.labels, t.extents, strict=True) for t in self._tasks)

    def extents_of(
        self, files: Sequence[InputFile], labels: list[Label], threads: int
    ) -> list[Sequence[Extent]]:
        """For each file, in order and without overlap. The labels learn their `stored`."""
        if not (self._tasks or any(_is_packed(f) or isinstance(f, ObjectFile) for f in files)):
            return [()] * len(files)
        with ThreadPoolExecutor(threads) as self._pool:
            try:
                begun = list(map(self._begin, files, labels))
                return list(map(self._finish, files, labels, begun))
            finally:
                self._is_abandoned.set()
                self._pool.shutdown(cancel_futures=True)

    def _begin(self, file: InputFile, label: Label) -> _Found:
        """Its extents, or for a large file the threads' work that will give them."""
        if known := self._by_stamp.get(label.stamp):
            label.stored = self._stored.get(label.stamp, 0)
            return known if len(known) == 1 else _without_overlap(known)
        form = file.reading.format
        if file.kind != "file" or form == "paths":
            return ()
        is_large = file.size >= tuning.FILE_WORTH_A_THREAD
        if isinstance(file, ObjectFile):
            if found := self._by_etag(file, label):
                return self._chosen(file, label, found)
            if not (is_large and label.place in self._places):
                return ()
        if self._hashes_files and _is_packed(file) and not isinstance(file, ObjectFile):
            look = self._by_stored_bytes
        elif not self._by_stamp or form == "parquet":
            return ()
        elif is_large and file.can_be_cut:
            return self._in_ranges(file, label)
        else:
            look = self._by_records
        if is_large:
            return [self._pool.submit(_or_nothing, look, file, label)]
        return self._chosen(file, label, _or_nothing(look, file, label))

    def _finish(self, file: InputFile, label: Label, begun: _Found) -> Sequence[Extent]:
        if not (begun and isinstance(begun[0], Future)):
            return cast(Sequence[Extent], begun)
        futures = cast(list[Future[Sequence[Extent]]], begun)
        return self._chosen(file, label, [each for one in futures for each in one.result()])

    def _chosen(self, file: InputFile, label: Label, held: Sequence[Extent]) -> Sequence[Extent]:
        """The kept extents that are among those which the file holds."""
        today = {extent.digest: extent for extent in held}
        is_indivisible = self._is_indivisible(file)
        if is_indivisible or depends_on_its_start(file):
            ends = (each for each in held if each.is_last or not is_indivisible)
            kept = self._former_file(label, ends, today)
        else:
            kept = _without_overlap(filter(None, map(self._by_digest.get, today)))
        return tuple(_as_in(today[extent.digest], extent) for extent in kept)

    def _former_file(
        self, label: Label, ends: Iterable[Extent], held: Container[int]
    ) -> list[Extent]:
        """All the extents of the longest file that ended with one of these, if all are held."""
        for last in sorted(ends, key=lambda each: -each.end):
            stamp = self._by_ending.get(label.reading ^ last.digest, 0)
            former = _without_overlap(self._by_stamp.get(stamp, ()))
            starts, reached = [e.start for e in former], [0, *(e.end for e in former[:-1])]
            if starts == reached and all(extent.digest in held for extent in former):
                return former
        return []

    @cached_property
    def _by_ending(self) -> dict[int, int]:
        """Stamps, by how the file was read and its last extent."""
        return {label.reading ^ e.digest: label.stamp for label, e in self._kept() if e.is_last}

    @cached_property
    def _by_digest(self) -> dict[int, Extent]:
        return {extent.digest: extent for _, extent in self._kept()}

    @cached_property
    def _alike(self) -> dict[int, tuple[int, ...]]:
        """Stamps, under each of their `_likenesses`."""
        index: dict[int, tuple[int, ...]] = {}
        for label, extent in self._kept():
            if extent.head:
                size = max(each.end for each in self._by_stamp[label.stamp])
                for key in _likenesses(label, extent.head, size):
                    index[key] = label.stamp, *index.get(key, ())[: tuning.MOST_ALIKE_FILES - 1]
        return index

    @cached_property
    def _places(self) -> set[int]:
        return {label.place for label, _ in self._kept()}

    def _by_etag(self, file: ObjectFile, label: Label) -> list[Extent]:
        if not (self._hashes_files and file.listed.is_known_by_its_etag):
            return []
        label.stored = _digest(ascii((label.reading, file.compression, file.version)))
        return self._by_stored.get(label.stored, [])

    def _by_stored_bytes(self, file: InputFile, label: Label) -> list[Extent]:
        # Where a file lies may decide its prologue, as when spillmr wrote it.
        prologue = None if is_opaque(file) else look_at_start(file, 0)[0]
        hasher = xxh3_128(ascii((label.reading, file.compression, prologue)).encode())
        with file.open() as opened:
            for offset in range(0, file.size, step := self._limits.block):
                if self._is_abandoned.is_set():
                    return []
                hasher.update(opened.read_at(offset, min(step, file.size - offset)))
        found = self._by_stored.get(stored := hasher.intdigest(), [])
        if not found and self._by_stamp and not is_opaque(file):
            found = self._by_records(file, label)
        if not is_as_listed(file):
            return []
        label.stored = stored
        return found

    def _texts(self, split: Split) -> Iterator[Text]:
        if split.file.reading.partition:
            split = replace(split, file=_without_folder_columns(split.file))
        with closing(read_split(split, self._limits)) as texts:  # type: ignore[type-var]
            for text in texts:
                if self._is_abandoned.is_set():
                    raise InputError("the run has ended")
                yield text

    def _ranges(self, file: InputFile, label: Label, opening: list[Text]) -> set[_Range]:
        """Where the files that began as this one does had their extents."""
        data = b"".join(text.data[:LONGEST_HEAD] for text in opening)
        heads = heads_of(opening[0].prologue, data)
        keys = (key for head in heads for key in _likenesses(label, head, file.size))
        stamps = {stamp for key in keys for stamp in self._alike.get(key, ())}
        ranges = {(each.start, each.end) for stamp in stamps for each in self._by_stamp[stamp]}
        return {each for each in ranges if each[1] <= file.size or not file.can_be_cut}

    def _by_records(self, file: InputFile, label: Label) -> list[Extent]:
        """In one pass from the start."""
        texts = self._texts(Split(file, 0, file.size))
        if not (opening := _opening(texts)):
            return [no_records(file)]
        if sum(len(text.data) for text in opening) < LONGEST_HEAD:
            tally = Tally(opening[0].prologue.size, opening[0])
            for text in opening:
                tally.add(text)
            if (whole := tally.extent(is_last=True)).digest in self._by_digest:
                return [whole]
        return _extents_in(chain(opening, texts), self._ranges(file, label, opening))

    def _in_ranges(self, file: InputFile, label: Label) -> _Found:
        """Each on a thread, since the file can be read from the middle."""
        try:
            opening = _opening(self._texts(Split(file, 0, file.size)))
        except _UNREADABLE:
            return ()
        if not opening:
            return self._chosen(file, label, [no_records(file)])
        splits = (Split(file, *each) for each in sorted(self._ranges(file, label, opening)))
        return [self._pool.submit(_or_nothing, self._extent_in, each) for each in splits]

    def _extent_in(self, split: Split) -> list[Extent]:
        for text in (tap := Tap(split))(self._texts(split)):
            del text
        return [tap.extent] if tap.extent else []


def _is_packed(file: InputFile) -> bool:
    """Whether its stored bytes are the quickest way, or the only one, to tell it."""
    is_compressed = file.compression is not None and file.size >= tuning.FILE_WORTH_A_THREAD
    return is_compressed or file.reading.format == "parquet"


def _likenesses(label: Label, head: int, size: int) -> list[int]:
    """Many files may begin alike, as with a licence. A short one is looked up whole instead."""
    sized = [hash((label.reading, head, size))] if size >= LONGEST_HEAD else []
    return [hash((label.reading, head)), hash((label.place, head)), *sized]


_UNREADABLE = (InputError, MemoryLimitError, OSError)


def _or_nothing(look: Callable[..., list[Extent]], *arguments: object) -> Sequence[Extent]:
    try:
        return look(*arguments)
    except _UNREADABLE:
        return ()


def _without_overlap(extents: Iterable[Extent]) -> list[Extent]:
    """In order, with the longest of those that start together."""
    chosen: list[Extent] = []
    for extent in sorted(extents, key=lambda each: (each.start, -each.end)):
        if not chosen or (extent.start and extent.start >= chosen[-1].end):
            chosen.append(extent)
    return chosen


def _as_in(today: Extent, kept: Extent) -> Extent:
    """A kept extent, with what depends on the records around it."""
    if (kept.is_last, kept.lines_before) == (today.is_last, today.lines_before):
        return kept
    return replace(kept, is_last=today.is_last, lines_before=today.lines_before)


def _without_folder_columns(file: InputFile) -> InputFile:
    """Its header need not have those."""
    reading = file.reading
    folders = {fold_name(name) for name, _ in reading.partition}
    columns = reading.columns and tuple(n for n in reading.columns if fold_name(n) not in folders)
    return replace(file, reading=changed_reading(reading, columns=columns))


def _opening(texts: Iterator[Text]) -> list[Text]:
    """Enough for a head, or else all."""
    held: list[Text] = []
    size = 0
    while size < LONGEST_HEAD and (text := next(texts, None)):
        held.append(text)
        size += len(text.data)
    return held


def _extents_in(texts: Iterable[Text], ranges: set[_Range]) -> list[Extent]:
    """Of a file's texts from its start, for each range that begins and ends with a record."""
    ends: dict[int, list[int]] = defaultdict(list)
    for start, end in ranges:
        ends[start].append(end)
    edges = sorted(set(chain.from_iterable(ranges)))
    found: list[Extent] = []
    tallies: list[tuple[int, Tally]] = []
    reached = 0
    for at, text in cut_at(texts, edges, are_known=False):
        if not edges or at >= edges[-1]:
            return found
        tallies += [(end, Tally(at, text)) for end in ends.get(reached, ())]
        reached = at + len(text.data)
        for _, tally in tallies:
            tally.add(text)
        found += [tally.extent() for end, tally in tallies if end == reached]
        tallies = [(end, tally) for end, tally in tallies if end > reached]
    for extent in found:
        extent.is_last = extent.end == reached
    return found
